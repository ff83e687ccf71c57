"""Cross-entropy, and self-critical sequence training."""
