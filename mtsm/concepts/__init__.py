"""From an image's SigLIP 2 embedding to calibrated concepts, in NumPy alone."""
