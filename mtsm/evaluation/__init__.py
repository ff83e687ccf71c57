"""Scoring a split; inspecting a data set, and fitting a preset to it."""

from mtsm.moved import forward

__getattr__ = forward(__name__)
