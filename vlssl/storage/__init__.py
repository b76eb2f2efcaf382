"""Atomic writes, run folders and the versions of stored formats."""
