"""Brings what earlier releases stored up to today's format, in memory, as it is loaded.

There is one module for each kind of stored thing. No code outside this package knows an earlier format.
"""
