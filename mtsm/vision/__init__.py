"""The frozen networks that turn an image into regions."""
