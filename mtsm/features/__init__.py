"""Extraction, the feature store, and the batches read from it."""
