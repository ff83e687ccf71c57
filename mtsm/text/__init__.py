"""The tokenizers: their interface, and the word vocabulary."""
