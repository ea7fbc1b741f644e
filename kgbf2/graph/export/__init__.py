"""Export the graph in formats that other tools read. Polars formats the rows in batches."""
