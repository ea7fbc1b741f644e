"""Curation of predictions: explaining links, auditing the graph, recording decisions, building patches."""
