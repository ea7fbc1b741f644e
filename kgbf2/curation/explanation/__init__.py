"""Explanations of a link: its graph neighborhood, the literature and the scores of the models."""
