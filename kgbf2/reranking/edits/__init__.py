"""The reranker for ontologies: gradient-boosted trees over label and hierarchy features of a link."""
