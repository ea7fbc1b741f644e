"""Utilities for files, checksums, settings, threads, progress bars and interruption."""
