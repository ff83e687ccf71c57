"""Which split an image is in."""
