"""Graph storage: a local workspace or a Neo4j server, behind the `GraphStore` protocol."""
