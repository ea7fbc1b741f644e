"""The protocol for link prediction models, the bf2 family, and the registry of stored models."""
