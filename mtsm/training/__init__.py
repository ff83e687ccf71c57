"""Schedules, checkpoints and the cross-entropy stage."""
