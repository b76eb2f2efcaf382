"""Benchmarks of reading data, and scripts that prepare the studies' data."""
