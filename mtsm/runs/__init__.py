"""The run folder: its manifest and checkpoints, saving and loading."""
