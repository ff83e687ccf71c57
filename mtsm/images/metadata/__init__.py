"""The description and the keywords in a photo, or in its XMP sidecar."""
