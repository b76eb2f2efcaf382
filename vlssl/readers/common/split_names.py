"""The names of splits, in folders, files, sheets and cells.

A split's role is `train`, `val`, `test` or `unlabelled`. Sources spell those in many ways.
"""

import re
from collections.abc import Collection
from functools import lru_cache

HELD_OUT = ("val", "test")

_USUAL_NAMES = {
    "train": re.compile(r"train(ing)?([_ -]?(set|data))?", re.IGNORECASE),
    "val": re.compile(r"(val|valid|validation|dev)([_ -]?(set|data))?", re.IGNORECASE),
    "test": re.compile(r"test(ing)?([_ -]?(set|data))?", re.IGNORECASE),
    "unlabelled": re.compile(
        r"_?unlabell?ed([_ -]?(set|data|pool|images?|imgs?|photos|pictures|files))?", re.IGNORECASE
    ),
}
# These words could as well be a class, so they name a split only beside other splits.
_AMBIGUOUS_WORDS = {
    **dict.fromkeys(("validate", "eval", "evaluation"), "val"),
    **dict.fromkeys(("tests", "holdout", "heldout"), "test"),
    **dict.fromkeys(("pred", "preds", "predict", "prediction", "predictions", "inference"), "unlabelled"),
}
_FILLER_WORD = re.compile(r"\d+|v|set|data|dataset|split|images?|imgs?|photos|pictures|files")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")


@lru_cache(maxsize=4096)
def split_role(name: str) -> str | None:
    """The role if the whole name is a usual one for a split, such as `Training_Set`."""
    for role, pattern in _USUAL_NAMES.items():
        if pattern.fullmatch(name):
            return role
    return None


def mentioned_role(name: str) -> str | None:
    """The role if the name mentions exactly one among other words, as `seg_train2` does."""
    return _role_and_other_words(name)[0]


def bare_role(name: str) -> str | None:
    """The role if the name says nothing else, as in `test_images` or `holdout2`, but not `test tube`."""
    role, other_words = _role_and_other_words(name)
    return None if other_words else role


def _role_and_other_words(name: str) -> tuple[str | None, str]:
    roles, other_words = set(), []
    for word in _WORD.findall(name):
        if role := split_role(word) or _AMBIGUOUS_WORDS.get(word.lower()):
            roles.add(role)
        elif not _FILLER_WORD.fullmatch(word.lower()):
            other_words.append(word)
    only_role = roles.pop() if len(roles) == 1 else None
    return split_role(name) or only_role, " ".join(other_words)


def split_families(names: Collection[str]) -> dict[str, dict[str, str]]:
    """Find names that differ only in their role, and include `train` and another role.

    `cat_train` and `cat_test` give `{"cat": {"cat_train": "train", "cat_test": "test"}}`.
    """
    families: dict[str, dict[str, str]] = {}
    for name in names:
        role, other_words = _role_and_other_words(name)
        if role:
            families.setdefault(other_words, {})[name] = role
    return {shared: roles for shared, roles in families.items() if {"train"} < set(roles.values())}
