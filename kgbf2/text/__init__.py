"""Edges from text. A corpus is tokenized once, then linked and counted whenever the graph's names change."""
