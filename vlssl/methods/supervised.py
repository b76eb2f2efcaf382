"""The labels alone."""

from vlssl.methods.base import Method


class Supervised(Method):
    """L = L_s. It draws no unlabelled image."""

    replayable = True
    views = {}
    student_view = None
    gives_pseudo_labels = False
