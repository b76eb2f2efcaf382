"""The one feature extractor, its cache, and the choice of encoders for a probe."""
