"""Mappings between the terms of two vocabularies, found without seeds or a trained model."""
