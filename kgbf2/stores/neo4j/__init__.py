"""The store that keeps a graph in a Neo4j server, where several users can share it."""
