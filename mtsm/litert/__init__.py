"""Converting traced functions for LiteRT, and running them without TensorFlow."""
