"""Scoring a split; inspecting a data set, and fitting a preset to it."""
