"""Plumbing that every stage uses: text, folders, archives, and the usual names of splits and groups."""
