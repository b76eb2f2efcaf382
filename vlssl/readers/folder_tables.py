"""Whether a folder's tables or its class folders give the labels and the splits, and the two together."""

import os
from collections import defaultdict
from dataclasses import replace

from vlssl.data.collection import counted, some
from vlssl.readers.classes import ClassList
from vlssl.readers.folders import Listing
from vlssl.readers.parts import Found, Options
from vlssl.readers.splits import HELD_OUT
from vlssl.readers.table_search import Place, TableSearch, is_by_rule
from vlssl.readers.tables import Table, as_parts
from vlssl.runtime.errors import VlsslError

_MAX_DOUBTS = 3


def with_tables(
    found: Found, listing: Listing, options: Options, *, look_above: bool
) -> tuple[Found, set[str]]:
    """The folder as its tables and its class folders together describe it, and the tables that were used."""
    names = {name for part in found.splits.values() for name in part.used_names()}
    known = ClassList(options.classes)
    is_listed = any(known.index(name) is not None for name in names)
    has_classes = len(names) > 1 or is_listed
    search = TableSearch(found, listing, replace(options, required=False), has_classes)
    tables = search.read_inside()
    if not has_classes and look_above and options.seek_tables and not any(map(_has_labels, tables)):
        tables += search.read_above()
    above = search.read_above() if options.group and look_above and has_classes else []
    grouping = [table for table in above + tables if options.group and table.groups]
    found.groups = {file: name for table in grouping for file, name in table.groups.items()} or None
    found.columns = list(dict.fromkeys(column for table in above + tables for column in table.columns))
    found.notes += search.doubts[:_MAX_DOUBTS]  # the others are among the ignored files
    if not tables:
        return found, set()
    labelling = [t for t in tables if not has_classes or _outranks_folders(search, t, is_listed)]
    labelling = [t for t in labelling if _has_labels(t) or is_by_rule(t.where)]
    labelling = [t for t in labelling if is_by_rule(t.where) and _has_labels(t)] or labelling
    splitting = [t for t in tables if t.named_split or any(row.split for row in t.rows)]
    if not labelling and (any(map(found.names_for, HELD_OUT)) or not _sets_apart(search, splitting)):
        splitting = []
    wanted = {*labelling, *splitting}
    used = [table for table in tables if table in wanted]
    found.notes += [note for t in tables if t not in wanted for note in t.notes if "--group-column" in note]
    found = _merged(search, used, set(labelling)) if used else found
    return found, {table.where for table in used + grouping}


def _has_labels(table: Table) -> bool:
    return any(row.label for row in table.rows)


def _outranks_folders(search: TableSearch, table: Table, is_listed: bool) -> bool:
    """Whether a table's labels stand although there are class folders."""
    rows = [(row.label, search.places[file]) for row, file in search.rows(table) if row.label]
    if search.options.multi_label:
        return bool(rows)
    if all(place.label is None and search.found.role(place.split) in HELD_OUT for _, place in rows):
        return bool(rows)
    folders = ClassList(sorted({place.label for _, place in rows if place.label}))
    homes = defaultdict(set)
    for label, place in rows:
        homes[label].add(place.label)
    unrelated = folders.names and all(folders.index(label) is None for label in homes)
    agrees = len(folders.names) > (len(homes) > 1) and all(len(places) == 1 for places in homes.values())
    are_numbers = agrees and all(label.isdecimal() for label in homes)
    if unrelated and table.is_sure and not is_listed and not are_numbers:
        if is_by_rule(table.where) or search.options.label:
            return True
        if not agrees:
            raise VlsslError(
                f"The folders of {search.found.where} ({some(folders.names, 3)}) and {table.where} "
                f"({some(sorted(homes), 3)}) give different classes. Give the table as the source, "
                "or name the folders in --classes."
            )
    same = all(p.label and folders.index(label) == folders.index(p.label) for label, p in set(rows))
    if not same and not are_numbers:
        search.found.notes.append(
            f"The labels come from the folders, and not from {table.where}, which has others. "
            "To use it, give it as the source or with --labels."
        )
    return False


def _sets_apart(search: TableSearch, tables: list[Table]) -> bool:
    """Whether these lists make one division into training and held-out images."""
    held: set[str] = set()
    trained: set[str] = set()
    for table in tables:
        for row, file in search.rows(table):
            (held if (row.split or table.named_split) in HELD_OUT else trained).add(file)
    if held & trained:
        names = some([os.path.basename(table.where) for table in tables])
        search.found.notes.append(f"Did not use the splits in {names}, which overlap. Keep one division.")
    return bool(held) and not held & trained and len(held) < len(search.places)


def _merged(search: TableSearch, tables: list[Table], labelling: set[Table]) -> Found:
    """The tables' rows in order, and then the images that no table lists."""
    labels: dict[str, tuple[str, str]] = {}
    splits: dict[str, list[str]] = {}
    for table in tables:
        if table in labelling:
            table.require_files()
        named = table.named_split
        for row, file in (
            zip(table.rows, table.files, strict=True) if table in labelling else search.rows(table)
        ):
            said = splits.setdefault(file, [])
            if (split := row.split or named) and split not in said:
                said.append(split)
            if row.label and table in labelling:
                first, where = labels.setdefault(file, (row.label, table.where))
                if first.casefold() != row.label.casefold():
                    raise VlsslError(
                        f"{file} is {first!r} in {where} and {row.label!r} in {table.where}. "
                        "Give the table that you mean as the source."
                    )
    found, places, nowhere = search.found, search.places, Place("train", None)
    folders_stand = all(places.get(f, nowhere).label in (None, label) for f, (label, _) in labels.items())
    entries = []
    for file in {**splits, **places}:
        place = places.get(file, nowhere)
        label = labels[file][0] if file in labels else place.label if folders_stand else None
        # A list called train.csv does not make a training image of one that lies in test/.
        said = [s for s in splits.get(file, []) if s != "train" or found.role(place.split) not in HELD_OUT]
        entries += [(file, place.split if s == found.role(place.split) else s, label) for s in said]
        entries += [] if said else [(file, place.split, label)]
    classes = [name for table in tables if table in labelling for name in table.classes]
    if folders_stand and not search.options.multi_label:
        classes += [name for split in found.names_for("train") for name in found.splits[split].names]
    names = some([os.path.relpath(table.where, search.listing.root) for table in tables])
    notes = [note for note in found.notes if folders_stand or not note.startswith(("Took", "The classes"))]
    notes += [f"Took the {'labels' if labelling else 'splits'} from {names}."]
    notes += dict.fromkeys(note for table in tables for note in table.notes)
    unlisted = sum(
        not label and file not in splits and found.role(s) == "train" for file, s, label in entries
    )
    if labelling and unlisted:
        notes.append(f"Took {counted(unlisted, 'image')} in no table as unlabelled.")
    return replace(
        found,
        splits=as_parts(entries, classes),
        notes=notes,
        skipped=[entry for entry in found.skipped if entry.path not in labels],
        is_folder=not labelling,
        layout=f"a folder and {tables[0].layout}",
    )
