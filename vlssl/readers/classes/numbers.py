"""Labels that are numbers or ids, and stand for names in the list of classes."""

import re
from collections.abc import Collection, Mapping

from vlssl.data.collection import some
from vlssl.readers.classes.lists import ListedClasses
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.records import Records
from vlssl.runtime.errors import VlsslError

NamesById = Mapping[str, str | None]  # None is for the id of unlabelled images

_UNLABELLED_ID = "-1"
_NUMBER = re.compile(r"(-1|[0-9]{1,9})(\.0+)?")  # pandas writes 1.0 in a column with a missing value
_ID_AND_NAME = re.compile(r"([0-9]{1,9}|n[0-9]{8})(?:[.)]? |[,:;=] ?)(?:- )?(.*[^\W\d].*)")


def _as_id(label: str) -> str:
    """`007` and `7.0` both become `7`."""
    number = _NUMBER.fullmatch(label)
    return str(int(number[1])) if number else label


def with_ids_apart(listed: ListedClasses, labels: Collection[str]) -> ListedClasses:
    """Read the entry `0 cat` as the class `cat` with the id 0, if the `labels` say `0` or `cat`.

    So too `{"0": "cat"}`, if the labels say `cat`. A list whose entries the labels match whole is unchanged.
    """
    whole_entries = ClassList(listed.names)
    if any(label in whole_entries for label in labels):
        return listed
    names_by_id, descriptions = {}, {}
    for entry in listed.names:
        description = listed.descriptions.get(entry)
        if match := _ID_AND_NAME.fullmatch(entry):
            names_by_id[_as_id(match[1])] = match[2]
            if description:
                descriptions[match[2]] = description
        elif entry.isdecimal() and description:
            names_by_id[_as_id(entry)] = description
    if len(set(names_by_id.values())) < len(listed.names):
        return listed
    bare_names = ClassList(names_by_id.values())
    if not any(_as_id(label) in names_by_id or label in bare_names for label in labels):
        return listed
    in_order = sorted(names_by_id, key=lambda identifier: (len(identifier), identifier))
    return ListedClasses([names_by_id[identifier] for identifier in in_order], descriptions, names_by_id)


def decode_ids(labels: Collection[str], listed: ListedClasses, where: str) -> NamesById:
    """The name for each id, if the labels are all ids, or else nothing.

    In a list without ids, the classes count from 0 or from 1, whichever fits.
    """
    ids = {_as_id(label) for label in labels} - {_UNLABELLED_ID}
    classes = ClassList(listed.names)
    if not ids or any(label in classes for label in labels):
        return {}
    readings = [{_as_id(identifier): name for identifier, name in listed.names_by_id.items()}]
    if not ids <= readings[0].keys():
        readings = [_counted_from(0, listed.names), _counted_from(1, listed.names)]
    fitting = [reading for reading in readings if ids <= reading.keys()]
    if len(fitting) > 1:
        raise VlsslError(
            f"{where} has the labels {some(sorted(ids, key=int))}, which could count from 0 or from 1. "
            f"Number the lines of the --classes file, as in '1 {listed.names[0]}'."
        )
    return {**fitting[0], _UNLABELLED_ID: None} if fitting else {}


def _counted_from(start: int, names: list[str]) -> dict[str, str]:
    return {str(number): name for number, name in enumerate(names, start)}


def with_names(records: Records, names_by_id: NamesById) -> Records:
    return records.renamed(lambda label: names_by_id.get(_as_id(label), label)) if names_by_id else records


def describe_ids(names_by_id: NamesById) -> str:
    identifier, name = next(iter(names_by_id.items()))
    return f"Read the labels as positions in the list of classes, so {identifier} is {name!r}."
