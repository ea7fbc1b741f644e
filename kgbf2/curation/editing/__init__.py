"""Applies the accepted changes to the file that a source was read from."""
