"""Class names as text: making them fit for a prompt, and finding those that look alike."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

from vlssl.readers.common.split_names import split_role
from vlssl.readers.common.text import simplified, tidy

SIMILAR = 0.75  # names whose `SequenceMatcher` ratio reaches this look alike

_LEADING_NUMBER = re.compile(r"^(\d+[.)] ?|0\d+[-_ ]|n\d{8}[-_ ])(?=[^\W\d])")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_HYPHEN_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d]{2})-(?=[^\W\d])")
_MEANINGLESS = re.compile(
    r"(class|label|category|cluster|group|type|cls|id|folder)( ?[^\W\d])?"
    r"|n ?a|nan|none|null|true|false|[a-z]?"
)
# What people and labelling tools call the images that nobody has labelled, as `simplified` spells it.
_NOT_LABELLED = re.compile(
    r"\?+|(nolabels?|notlabell?ed|unlabel|unlabell?ed|unannotated|untagged|uncategori[sz]ed|todo|tbd"
    r"|unsorted|unclassified|unreviewed|not(yet)?(sorted|classified|reviewed)|notyetlabell?ed"
    r"|tosort|tolabel|toreview|tobesorted|tobelabell?ed|needs?(labels?|labell?ing|sorting|review))"
    r"(images?|photos|pictures)?\d*"
)
# These are usually notes that an image has no label yet, but any of them could be a class.
_PERHAPS_NOT_LABELLED = re.compile(r"inbox|incoming|unsure|notsure|dontknow|idk|skip|skipped")
_STAGES_AFTER_TODO = ("doing", "done", "inprogress")
# What R, pandas, spreadsheets and people write in a cell that has no value.
_MISSING_VALUE = re.compile(
    r"na|n/a|n\.a\.?|#n/a|<na>|nan|null|[-\u2013\u2014]+|-1|-1\.0|#(value|ref|num|null|div/0)!|#name\?"
)


def means_not_labelled(name: str) -> bool:
    """Whether a label or a folder's name is a placeholder such as `unsorted` or `?`."""
    return _NOT_LABELLED.fullmatch(simplified(name)) is not None


def may_mean_not_labelled(name: str) -> bool:
    """Whether a name such as `unsure` or `inbox` could as well be a placeholder as a class."""
    return _PERHAPS_NOT_LABELLED.fullmatch(simplified(name)) is not None


def is_missing_value(cell: str) -> bool:
    return _MISSING_VALUE.fullmatch(cell.lower()) is not None


def fits_among(placeholder: str, classes: Sequence[str]) -> bool:
    """Whether the classes are of a placeholder's kind, as `EU` and `SA` are for `NA`, or `+` for `-`."""
    if simplified(placeholder) == "todo":
        return any(simplified(name) in _STAGES_AFTER_TODO for name in classes)
    if placeholder == "NA":
        return bool(classes) and all(re.fullmatch("[A-Z]{2}", name) for name in classes)
    if not placeholder.strip("-"):
        return any(not name.strip("+-/") for name in classes)
    if placeholder in ("-1", "-1.0"):  # beside 0, 1, 2 and so on, it is the usual mark for no label
        has_signs = any(re.fullmatch(r"[-+]\d+(\.0)?", name) for name in classes)
        return has_signs or {name.removesuffix(".0") for name in classes} in ({"1"}, {"0", "1"})
    return False


def label_text(value: object) -> str | None:
    """A cell of any type as a class name. None, NaN, the number -1 and `unlabelled` are no label."""
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return None
        value = int(value) if float(value).is_integer() else value
    if value is None or (isinstance(value, int | np.integer) and value == -1):
        return None
    text = tidy(str(value))
    return text if text and split_role(text) != "unlabelled" else None


def clean_name(name: str) -> str:
    """`017.Red_winged_Blackbird` becomes `red winged blackbird`, and `SeaLake` becomes `sea lake`."""
    text = _LEADING_NUMBER.sub("", tidy(name))
    if " " not in text:  # a name with spaces has its words already, as in `McLaren MP4-12C`
        text = _CAMEL_CASE_BOUNDARY.sub(" ", text)
        text = _HYPHEN_BETWEEN_WORDS.sub(" ", text)
    return tidy(text.replace("_", " ")).lower() or name


def clean_names(classes: Sequence[str]) -> list[str]:
    """Names ready for a prompt. Those that cleaning would make equal are left as they are."""
    names = [clean_name(name) for name in classes]
    while True:  # a restored name may equal another cleaned one
        counts = Counter(names)
        restored = [raw if counts[name] > 1 else name for raw, name in zip(classes, names, strict=True)]
        if restored == names:
            return names
        names = restored


def names_can_guide(classes: Sequence[str]) -> bool:
    """Whether most names hold words that a text model could know, and not all the same words."""
    words = [" ".join(re.findall(r"[^\W\d_]+", clean_name(name))) for name in classes]
    meaningful = [text for text in words if not _MEANINGLESS.fullmatch(text)]
    are_distinct = len(set(meaningful)) > 1 or len(meaningful) == 1
    return 2 * len(meaningful) > len(classes) and are_distinct


def near_twins(classes: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs of names that differ only in punctuation, accents, a plural, a doubled letter or a vowel."""
    by_outline = defaultdict(list)
    for name in classes:
        letters = re.sub(r"[^\w+#]|_|[\u02bc]", "", unicodedata.normalize("NFKD", name.casefold()))
        if len(re.findall(r"[^\W\d]", letters)) > 2:
            by_outline[_outline(letters)].append((letters, name))
    pairs = []
    for similar in by_outline.values():
        for (first_letters, first), (second_letters, second) in pairwise(sorted(similar)):
            if SequenceMatcher(None, first_letters, second_letters).ratio() >= SIMILAR:
                pairs.append((first, second))
    return pairs


def _outline(letters: str) -> str:
    """The letters without a plural, with all vowels alike and no doubled letter."""
    singular = letters.removesuffix("s").replace("z", "s")
    with_one_vowel = re.sub(r"(?<=.)[aeiouy]+", "a", singular)
    return re.sub(r"(\D)\1", r"\1", with_one_vowel)
