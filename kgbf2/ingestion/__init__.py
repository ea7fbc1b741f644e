"""Add, replace and remove the sources of a graph."""
