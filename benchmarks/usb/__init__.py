"""Comparisons with USB, the Unified Semi-supervised learning Benchmark, whose package is semilearn."""
