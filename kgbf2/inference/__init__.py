"""Applying a trained model: link prediction, term placement, and inspection of what it learned."""
