"""Data splits, metrics, and the evaluation of trained models."""
