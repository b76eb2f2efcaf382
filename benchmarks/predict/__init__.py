"""Benchmarks of `vlssl predict` and of what it shares with `serve`."""
