"""Metrics, folds, intervals and calibration, and the summary that holds a model's figures."""
