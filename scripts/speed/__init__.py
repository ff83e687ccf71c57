"""The workload and the two sides of `scripts/benchmark.py`."""
