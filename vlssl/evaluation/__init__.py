"""Metrics, cross-validated estimates and intervals, and the summary that holds them."""
