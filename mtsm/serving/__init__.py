"""The export for TF Serving, and its REST client."""
