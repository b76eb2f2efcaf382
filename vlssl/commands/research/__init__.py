"""Recipes and studies as functions, with settings that may be objects of the caller."""
