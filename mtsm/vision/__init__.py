"""The pretrained networks that turn an image into regions."""
