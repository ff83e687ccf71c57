"""The networks that describe regions, one file each."""
