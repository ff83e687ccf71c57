"""The workload and the two sides of `benchmarks/speed.py`."""
