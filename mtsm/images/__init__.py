"""Loading users' images, and drawing on them."""

from mtsm.moved import forward

__getattr__ = forward(__name__)
