"""The accuracy of the probe's solvers, on features that are computed once."""
