"""The `FeatureProvider` protocol and the built-in providers of reranker features."""
