"""Atomic files, signals, progress bars and iteration."""
