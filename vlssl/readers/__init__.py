"""From the user's files to a collection of images, in three stages. `reading.py` runs them.

1. `detect/` looks at a source and returns a `Layout`: what kind it is, and what gives its labels, splits
   and groups.
2. `formats/` has one reader for each kind of source. It turns a layout into records of an image, its
   labels, its split and its group.
3. `resolve/` matches paths and class names, settles conflicts by one table of precedence, and makes the
   last checks.

All three use `tables/` (one table reader, with one file for each table format in `tables/formats/`),
`classes/` (class names and lists of them) and `common/` (text, folders and archives).
"""
