"""Labels in the names of the files, as in `cat.0.jpg`."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from vlssl.data.collection import ImageSet
from vlssl.readers.classes.names import clean_name
from vlssl.readers.records import Records

_MOST_WORDS_IN_A_CLASS = 8
_SAMPLE_SIZE = 1000  # of the names that `leading_words` looks at


def labelled_by_file_name(records: Records, classes: Sequence[str]) -> Records:
    """Label records that have no classes, if most of their files are named for exactly one class."""
    if records.class_names():
        return records
    by_letters = {"".join(_words(name)): name for name in classes if re.search(r"[^\W\d]{2}", name)}
    labels = {}
    for index in range(len(records)):
        named = _classes_in(_words(_file_stem(records.images, index)), by_letters)
        if len(named) == 1:
            labels[index] = (named.pop(),)
    return records.with_labels(labels) if 2 * len(labels) > len(records) else records


def _classes_in(words: list[str], by_letters: Mapping[str, str]) -> set[str]:
    """The longest name wins, so `hot_dog` does not name `dog` too."""
    named = set()
    start = 0
    while start < len(words):
        end = min(len(words), start + _MOST_WORDS_IN_A_CLASS)
        while end > start and "".join(words[start:end]) not in by_letters:
            end -= 1
        if end > start:
            named.add(by_letters["".join(words[start:end])])
        start = max(end, start + 1)
    return named


def leading_words(images: ImageSet) -> list[str]:
    """What the files' names start with, if that sorts them into a few kinds that could be classes."""
    sample = range(0, len(images), max(1, len(images) // _SAMPLE_SIZE))
    starts = Counter(re.split(r"[\W_]*\d", _file_stem(images, index))[0] for index in sample)
    return sorted(starts) if "" not in starts and 1 < len(starts) < starts.total() else []


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", clean_name(text))


def _file_stem(images: ImageSet, index: int) -> str:
    return os.path.splitext(os.path.basename(images.name(index)))[0]
