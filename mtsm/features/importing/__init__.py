"""Precomputed features: one reader per format, and the import into a store."""
