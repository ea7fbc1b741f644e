"""Cypher parsing, and the ArcadeDB process that answers queries on the local store."""
