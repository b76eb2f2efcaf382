"""The one table reader.

A file in `formats/` turns a table's file into a `Sheet` of cells under headings. `table.py` then finds the
columns of paths, labels, splits and groups, and gives a `Table` of rows. `writing.py` writes vlssl's tables.
"""

from vlssl.readers.tables.writing import write_csv, write_rows

__all__ = ["write_csv", "write_rows"]
