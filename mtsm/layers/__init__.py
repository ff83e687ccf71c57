"""The captioner's Keras layers, written in `keras.ops`."""
