"""`Captioner`, an encoder and a decoder from regions to tokens; `ImageCaptioner`, from images."""
