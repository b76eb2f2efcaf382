"""The trainer: from a recipe to a run folder."""
