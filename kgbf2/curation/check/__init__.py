"""Checks of the changes between two versions of an ontology file, for pull requests."""
