"""The options of the commands, each declared once for Python, the command line and a project.

    data.py      How to read images and labels. `fit`, `label`, `suggest` and `inspect` take these.
    fit.py       `fit` and `label`. A project remembers these, and those of data.py.
    suggest.py, report.py, evaluate.py and predict.py are for the commands of those names.
    base.py      `Options`, `option` and the traits that an option can have.

To add an option, declare a field with `option(...)`, and read it where the command does its work. Its flag,
its help texts and its place in a project's run.json follow from the declaration. The settings of `train` and
`study` are recipes, and are declared in `vlssl.training.recipe`.

Nothing heavy is imported here, so that `--help` stays quick.
"""
