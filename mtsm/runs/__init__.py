"""The run folder: its manifest and checkpoints, saving and loading."""

from mtsm.moved import forward

__getattr__ = forward(__name__)
