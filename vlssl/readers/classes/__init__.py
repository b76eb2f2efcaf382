"""Class names: reading lists of them, matching their spellings, and what some names and numbers mean."""

from vlssl.readers.classes.matching import ClassList

__all__ = ["ClassList"]
