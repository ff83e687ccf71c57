"""Normalisation of captions, and the vocabulary."""
