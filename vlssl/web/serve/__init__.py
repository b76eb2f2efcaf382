"""`vlssl serve`: a model that stays loaded, behind HTTP."""
