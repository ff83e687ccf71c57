"""A frozen language model's layers, and the adapters that are trained on them."""
