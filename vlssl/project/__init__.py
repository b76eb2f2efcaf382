"""A project: the folder of a fit, with its source, its options and every label that was added.

Every image keeps the label that a person last gave it, and nothing else is a label. These rules say what
that means, for the command line, Python and the labelling page alike.

Labels
    1. The source (its folders and tables) labels an image, unless the log holds a label for it.
    2. In the log the latest label wins, whether it came from the page, from --labels or from a correction
       in pool.csv. An answer that waited offline counts from when it was given, and a correction in
       pool.csv from when that file was saved. Clearing a label counts as a label.
    3. If the source starts to give the image another class, as when it is moved to another class's folder,
       that is the later act and wins. Taking it out of the class folders withdraws only the folder's label,
       and neither renaming a class's folder nor agreeing with the log changes a label in the log. Nor does
       reading the source with other options, or a guess that --accept-guesses takes from it.
    4. Giving a file to --labels again takes only the rows that have changed since it was last given. A
       file is known by its path, or by its name once the earlier path is gone.
    5. Undo takes back one batch of answers, and --forget the labels of one file. Whatever lay beneath
       counts again, and whatever came later stays.
    6. Skipping an image never changes its label, and a model's unconfirmed guess is no label.

Images
    7. A label follows the picture and not its name. It stays with a file that is moved or renamed, or whose
       metadata is edited. A file with other pixels is another picture, even under the same name.
    8. The label of an absent image is kept, and counts again when the image returns.

Classes
    9. A rename or a merge applies to every label that was given before it. The source's folder or table
       keeps meaning the renamed class, even if a new class then takes its name. So do --shares and --other.
    10. A new label uses today's names. A former name that no class has now means the class it became.
    11. Removing a class removes no label. It is refused while any image, present or absent, has that class,
        and the class returns if an image gets it again.

Options
    12. Both `fit PROJECT` and `fit SOURCE -o PROJECT` remember every option until it is given again or
        named with --forget. A source of other images is refused.

`log.py` stores the lines, and `state.py` is the pure fold over them, with `class_history.py` for the
classes. `tracking.py`, `importing.py` and `forgetting.py` work out new lines, from the images, from files of
labels and from --forget. `applying.py` lays a state over the source. `update.py` runs all of that for one
command, and `project.py` for a program that labels. The options are declared in `vlssl.options.fit`.
"""
