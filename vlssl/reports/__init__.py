"""What a model learnt, as figures and as one page."""
