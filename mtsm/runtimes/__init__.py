"""Where the networks run: in Keras, in LiteRT, or behind a TF Serving address."""
