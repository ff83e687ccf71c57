"""Converting networks for LiteRT, and running them without TensorFlow."""
