"""Caption scores, from pycocoevalcap. Nothing here imports TensorFlow."""
