"""Typed, frozen groups of settings, the presets, and the seams' tables. No TensorFlow."""
