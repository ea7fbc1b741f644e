"""Second-stage ranking: candidate generation, features, the reranker, and the bundle that stores them."""
