"""Schedules, checkpoints, and the cross-entropy and self-critical stages."""
