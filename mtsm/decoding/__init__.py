"""Searching for captions, over any function that gives the next word's logits."""
