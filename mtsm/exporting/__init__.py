"""The SavedModel for TF Serving, and the LiteRT export."""
