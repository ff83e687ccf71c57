"""Loading users' images, and drawing on them."""
