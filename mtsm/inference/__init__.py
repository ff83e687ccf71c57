"""From images to captions: the one loop, reranking and the check."""
