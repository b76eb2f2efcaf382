"""Stage 3: from the records of each source to one collection.

`paths.py` matches a table's paths to images, `class_names.py` matches the classes, and `precedence.py`
settles conflicts. The result is a `Draft`, which `added_labels.py` or a caller may still relabel, and which
`finish.py` checks and turns into `Data`.
"""
