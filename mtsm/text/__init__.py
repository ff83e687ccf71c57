"""The tokenizers: their interface, the word vocabulary, and a language model's subwords."""
