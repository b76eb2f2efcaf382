"""The one table reader.

A file in `formats/` turns a table's file into a `Sheet` of cells under headings. `table.py` then finds the
columns of paths, labels, splits and groups, and gives a `Table` of rows.
"""
