"""The figures that a study's tables can hold: their names, titles and units."""

from vlssl.data.corruptions import THIRDS

DIFFERENCES = ("difference", "strong_difference", "axis_difference")
COST = "cost"
SEVERITY = "severity"
FEATURE_SCORES = ("knn_accuracy", "linear_accuracy")
PRECISION_OF = {third: f"{third}_precision" for third in THIRDS}  # a third's own name is that of its recall
BY_THIRD = tuple(name for pair in PRECISION_OF.items() for name in pair)
IN_EVERY_TABLE = ("accuracy", "difference", "selected", "selected_accuracy")
# Shares that are written with their standard deviation.
SCORES = (
    *("accuracy", "balanced_accuracy", *BY_THIRD, *DIFFERENCES),
    *(*FEATURE_SCORES, "student_repeats", "student_overcomes"),
)
PERCENT = (*SCORES, "selected", "selected_accuracy", "selected_outside", "pseudo_label_accuracy")
_TITLES = {
    "accuracy": "accuracy %",
    "balanced_accuracy": "balanced %",
    **{third: f"{third} %" for third in THIRDS},
    **{name: f"{third} precision %" for third, name in PRECISION_OF.items()},
    "selected": "selected %",
    "selected_accuracy": "of them right %",
    "selected_outside": "selected outsiders %",
    "pseudo_label_accuracy": "pseudo-labels right %",
    "knn_accuracy": "k-NN %",
    "linear_accuracy": "linear probe %",
    "student_repeats": "errors repeated %",
    "student_overcomes": "errors overcome %",
}


def metric_title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def scale_of(name: str) -> int:
    """The factor from a stored figure to the one in a table."""
    return 100 if name in PERCENT else 1
