"""Frozen encoders, cached features and a solver: a classifier without a GPU."""
