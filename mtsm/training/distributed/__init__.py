"""Several devices and workers."""
