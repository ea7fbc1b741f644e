"""The editors of each file syntax, which convert changes to text edits."""
