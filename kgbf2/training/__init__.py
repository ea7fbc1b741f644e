"""Training a link prediction model on a graph. Start reading at `pipeline`."""
