"""The graph as Polars tables: its schema, identifiers, merging, integer encoding and reasoning."""
