"""A captioner as a folder of LiteRT files."""
