"""The `.keras` archive, and the migrations of what earlier releases stored."""
