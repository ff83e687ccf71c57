"""`Captioner` and `Ensemble`, from regions to words, and `ImageCaptioner`, from images to text."""
