"""Turning sources of labels into lines of the log: --labels, and corrections in pool.csv."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from vlssl.data.collection import NONE_OF_THESE, counted, some
from vlssl.options.data import DataOptions
from vlssl.project.applying import apply_log
from vlssl.project.class_history import follow_all, follow_renames
from vlssl.project.lines import Line
from vlssl.project.pool_table import (
    POOL,
    edited_pool_version,
    hashes_as_written,
    picture_hashes,
    unanswered_paths,
)
from vlssl.project.source_images import SourceImages
from vlssl.project.state import Picture, Sender, State, Statement
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.common.sources import Source, is_path
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.reading import read_labels
from vlssl.readers.records import Labels
from vlssl.readers.resolve.added_labels import AddedLabels, Correction, LabelRecord, describe_changes
from vlssl.readers.tables.table import is_table
from vlssl.runtime.quoting import shell_words


@dataclass(frozen=True)
class LabelSource:
    """A source of labels, and how the project takes it.

    Attributes:
        source: Anything that --labels takes.
        time: When a person gave these labels.
        accept_guesses: Whether a model's unconfirmed guesses in it count.
        is_late: Whether the log may hold labels and renames from after `time`.
        version: Tells apart the tables that have had this file's name, if vlssl wrote them.
        ignored_paths: Images whose rows are known to hold no label of a person's.
        hashes: By path, the perceptual hash of the picture that a row was written for, if that is known.
        may_name_missing_images: Whether a row whose image is gone is passed over, and not refused.
        uses_original_names: Whether a name in it means the first class that had that name.
    """

    source: Source
    time: datetime
    accept_guesses: bool = False
    is_late: bool = False
    version: str = ""
    ignored_paths: Collection[str] = ()
    hashes: Mapping[str, str] = field(default_factory=dict)
    may_name_missing_images: bool = False
    uses_original_names: bool = False

    @property
    def origin(self) -> str:
        """What the log calls it. Labels from memory have no name."""
        return os.path.abspath(os.path.expanduser(self.source)) if is_path(self.source) else ""


class Imported(NamedTuple):
    """What one source of labels adds to a project."""

    images: SourceImages  # with any that came with their labels
    lines: list[Line]
    added: AddedLabels  # its notes say what changed


def pool_corrections(folder: Path, options: DataOptions) -> list[LabelSource]:
    """The project's pool.csv, if somebody has edited it."""
    version = edited_pool_version(folder)
    if version is None:
        return []
    saved = datetime.fromtimestamp((folder / POOL).stat().st_mtime, UTC)
    time = min(saved, datetime.now(UTC))
    ignored = unanswered_paths(folder, options)
    return [
        LabelSource(
            folder / POOL,
            time,
            is_late=True,
            version=version,
            ignored_paths=ignored,
            hashes=hashes_as_written(folder, options),
            may_name_missing_images=True,
        )
    ]


def import_labels(given: LabelSource, images: SourceImages, state: State) -> Imported:
    """Read one source of labels, and give the lines for all that it says anew."""
    draft = apply_log(images, state)
    name_today = _namer(given, state, ClassList(draft.classes))
    added = read_labels(
        given.source,
        draft,
        name_today,
        accept_guesses=given.accept_guesses,
        skip_missing=given.may_name_missing_images,
    )

    present_keys = state.present_keys(images.copies)
    is_absent = [state.keys.get(record.digest) not in present_keys for record in added]
    images = images.with_outside(added.records.images.subset(is_absent))

    replaced = _replaced_pictures(given, added, state, name_today)
    records = [
        record
        for record in added
        if record.image not in given.ignored_paths and record.digest not in replaced
    ]
    facts = images.facts([record.digest for record in records], state)
    lines = _new_classes(given, added, draft.classes, state)
    repeats = 0
    for record in records:
        stated = facts.get(record.digest, {}) | {"digest": record.digest, "time": given.time}
        if _is_repeat(record, _earlier_statement(state.picture(record.digest), given), state, name_today):
            repeats += 1
            if stated.get("outside") and stated["path"] != state.picture(record.digest).outside_path:
                lines.append(Line.of("found", **stated))
            continue
        label = list(record.labels) if draft.context.options.multi_label else record.labels[0]
        provenance = {"origin": given.origin, "batch": given.version, "late": given.is_late}
        lines.append(Line.of("label", label=label, **stated, **provenance))
    lines += _new_groups(added, images, state.after(lines))

    after = state.after(lines)
    before = {record.digest: draft.train.labels(rows[0]) for record, rows in _with_copies(added)}
    notes = Notes(added.notes).plus(_describe(added.origin, records, before, after, repeats))
    if replaced:
        cure = f"give --forget {shell_words(given.origin)} with --labels {shell_words(given.origin)}"
        notes.add(
            Topic.LABELS,
            f"Took no label for {some(list(replaced.values()))} from {added.origin}, whose rows were written "
            f"for other pictures with those names. If they hold for the new ones, "
            f"{'label those again' if given.version else cure}.",
        )
    return Imported(images, lines, replace(added, notes=notes))


def _namer(given: LabelSource, state: State, classes: ClassList) -> Callable[[str], str]:
    """A function from a class's name in the source of labels to its name today."""

    def name_today(name: str) -> str:
        if given.uses_original_names:
            return state.classes.original_names.get(name) or name
        if given.is_late:
            name = follow_renames(name, state.classes.renames_after(given.time))
        return name if name in classes else state.classes.meant_by_label(name)

    return name_today


def _replaced_pictures(
    given: LabelSource, added: AddedLabels, state: State, name_today: Callable[[str], str]
) -> dict[str, str]:
    """By digest, the path of each picture that has taken the name of the one that its row is about."""
    if not is_table(given.source):  # in a folder, the picture itself carries the label
        return {}
    statements = [(key, _earlier_statement(picture, given)) for key, picture in state.pictures.items()]
    made = [(key, statement) for key, statement in statements if statement]
    made.sort(key=lambda pair: pair[1].line_number)
    last_at_path = {statement.path: (key, statement) for key, statement in made}

    files = added.records.images
    hashes_now = picture_hashes(files) if given.hashes else {}
    replaced = {}
    for index, record in enumerate(added):
        path = files.name(index)
        key, earlier = last_at_path.get(path, (None, None))
        repeats_another = key != state.keys.get(record.digest) and _is_repeat(
            record, earlier, state, name_today
        )
        if repeats_another or (path in given.hashes and given.hashes[path] != hashes_now[path]):
            replaced[record.digest] = path
    return replaced


def _is_repeat(
    record: LabelRecord, earlier: Statement | None, state: State, name_today: Callable[[str], str]
) -> bool:
    """Whether this row says what the same file said before, in the names of then or of today."""
    if earlier is None or earlier.labels is None:
        return False
    if_unedited = tuple(sorted(set(map(name_today, earlier.labels))))
    if_updated = follow_all(earlier.labels, state.classes.renames[earlier.n_earlier_renames :])
    return record.labels in (if_unedited, if_updated)


def _earlier_statement(picture: Picture, given: LabelSource) -> Statement | None:
    """What this file last said of a picture, at its present path or at one that it has moved from."""
    same_path = picture.statements.get(Sender(given.origin, given.version))
    if same_path:
        return same_path
    for sender, statement in reversed(list(picture.statements.items())):
        if sender.batch == given.version and may_have_moved(sender.origin, given.origin):
            return statement
    return None


def may_have_moved(old_path: str, new_path: str) -> bool:
    """Whether these may be one file: they have one base name, and the old one is gone."""
    has_same_name = bool(old_path) and os.path.basename(old_path) == os.path.basename(new_path)
    return has_same_name and not os.path.exists(old_path)


def _new_classes(given: LabelSource, added: AddedLabels, known: list[str], state: State) -> list[Line]:
    """A class that was removed, and "none of these", come with a label that has them and need no line."""
    lines = []
    for name in added.classes[len(known) :]:
        if name not in state.classes.retired_names and name.casefold() != NONE_OF_THESE:
            lines.append(Line.of("add class", label=name, origin=given.origin, time=given.time))
    return lines


def _new_groups(added: AddedLabels, images: SourceImages, state: State) -> list[Line]:
    groups = {record.digest: record.group for record in added if record.group}
    for index in range(len(images.images)) if added.groups else ():
        if group := added.groups.get(images.images.name(index)):
            groups[images.images.digest(index)] = group
    changed = {digest: group for digest, group in groups.items() if group != state.picture(digest).group}
    facts = images.facts(changed, state)
    return [Line.of("found", digest=digest, group=changed[digest], **facts[digest]) for digest in facts]


def _with_copies(added: AddedLabels) -> list[tuple[LabelRecord, list[int]]]:
    return [(record, rows) for record, rows in zip(added, added.copies, strict=True) if rows]


def _describe(
    origin: str, records: list[LabelRecord], before: dict[str, Labels | None], after: State, repeats: int
) -> Notes:
    """`before` has the earlier labels of those images that the project had."""
    labelled, new_images, corrections = 0, 0, []
    for record in records:
        if after.labels.get(record.digest) != record.labels:  # the log has a later label
            continue
        if record.digest not in before:
            new_images += 1
        elif before[record.digest] is None:
            labelled += 1
        elif before[record.digest] != record.labels:
            corrections.append(Correction(record.image, before[record.digest], record.labels))
    notes = describe_changes(origin, labelled, new_images, corrections)
    if repeats:
        notes.add(Topic.LABELS, f"The project had already taken {counted(repeats, 'label')} of {origin}.")
    return notes
