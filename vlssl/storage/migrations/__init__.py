"""Brings what earlier releases stored up to today's format, in memory, as it is loaded.

There is one module for each kind of stored thing, and it works on plain values. Where a migration needs the
readers, the methods or a model, which lie above this package, it only sets a flag or a value in the record.
The code that acts on that stays in its layer: mostly `readers/migration.py` and `training/migration.py`, and
otherwise wherever the entry is read. Each function here lists the entries that it adds.
"""
