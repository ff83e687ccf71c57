"""The writers of captions, and the job that feeds them."""
