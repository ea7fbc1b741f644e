"""Curator decisions: validating and recording them, and computing the changes that they imply."""
