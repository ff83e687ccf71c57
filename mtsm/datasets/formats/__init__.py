"""One small reader for each caption format, and the detection that picks it."""
