"""A project that is open for labelling."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from vlssl.data.collection import NONE_OF_THESE, Data, counted
from vlssl.options.fit import FitOptions
from vlssl.project.applying import apply_log, current_classes, labelled_records, note_absent_images
from vlssl.project.class_history import follow_renames
from vlssl.project.lines import Line
from vlssl.project.log import LabelLog, Stamp
from vlssl.project.record import ProjectRecord, is_project, read_project_record
from vlssl.project.source_images import SourceImages
from vlssl.project.state import Answer, Sender, State
from vlssl.project.update import ProjectUpdate
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.names import label_text
from vlssl.readers.classes.none_of_these import meaning_none
from vlssl.readers.common.text import checked_text, tidy
from vlssl.readers.resolve.advice import advise
from vlssl.readers.resolve.finish import finish
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.storage.files import Place, as_path

LONGEST_NAME = 200  # characters, of a class


class _CheckedData(NamedTuple):
    """The result of the reader's last checks, which are too slow to repeat for every answer."""

    depends_on: tuple[Any, ...]
    data: Data  # without the reader's advice, which any answer may outdate
    rows: np.ndarray  # the index in the source of each of its training images


class Project:
    """Any number of threads and processes may use one project at once, beside a `fit`.

    A method that changes something returns once that is on disk. To fit and save, call `vlssl.fit(folder)`.
    """

    def __init__(self, folder: Place) -> None:
        """Open the folder of a fit of any release, or one that `create` made."""
        self.folder = as_path(folder)
        if not is_project(self.folder):
            raise VlsslError(f"{self.folder} is not a project. Give the images, and a folder with -o.")
        self._log = LabelLog(self.folder)
        self._lock = threading.RLock()  # guards the four below
        self._images: SourceImages | None = None
        self._table_times: dict[str, float | None] = {}
        self._folders_reread: set[str] = set()
        self._checked: _CheckedData | None = None

    @classmethod
    def create(cls, folder: Place, source: Place, **options: Any) -> Self:
        """Start a project, which needs no classes and no fit, or change the options of an existing one."""
        update = ProjectUpdate(source, FitOptions.of(output=folder, **options))
        update.read(allow_no_classes=True)
        return cls.saved_from(update)

    @classmethod
    def saved_from(cls, update: ProjectUpdate) -> Self:
        """Save an update that has been read, and open its project without reading the images again."""
        assert update.folder is not None
        update.save()
        project = cls(update.folder)
        project._use(update.images)
        return project

    @cached_property
    def remembered(self) -> ProjectRecord:
        return read_project_record(self.folder)

    @cached_property
    def options(self) -> FitOptions:
        return FitOptions.of(**self.remembered.options)

    def other_class(self) -> str | None:
        """Today's name of the class that --other names, if that option was given."""
        other = self.options.other
        return other and self.remembered.present_name_of_other(other, self.state())

    def stamp(self) -> Stamp:
        """A value that changes whenever anybody changes a label or a class. It costs one `stat`."""
        return self._log.stamp()

    def state(self) -> State:
        return self._log.state()

    def read(self, *, allow_no_classes: bool = False) -> Data:
        """Read the source afresh, exactly as the next `fit` will. This writes nothing."""
        return ProjectUpdate(self.folder, FitOptions()).read(allow_no_classes=allow_no_classes)

    def data(self) -> Data:
        """The images, with the classes and the labels as they are now. There may be no classes.

        Only the first call reads the source, so a later one takes milliseconds. NONE_OF_THESE is among the
        classes once an image has it.
        """
        with self._lock:
            images = self._source_images()
            state = self.state()
            records = labelled_records(images, state)
            classes = current_classes(images, state, records)
            depends_on = images, classes, state.classes.renames, images.outside.intersection(state.labels)
            if self._checked is None or self._checked.depends_on != depends_on:
                self._checked = _CheckedData(depends_on, *self._check(images, state))
            _, data, rows = self._checked
        positions = {name: position for position, name in enumerate(classes)}
        labelled = records.subset(rows).to_images(positions.get, len(classes))
        train = replace(data.train, labels=labelled.labels, class_mask=labelled.class_mask)
        data = replace(data, train=train)
        return replace(data, notes=[*data.notes, *advise(data).texts()])

    def classes(self) -> list[str]:
        """Those of `data`, without NONE_OF_THESE."""
        return _classes(self._source_images(), self.state())

    def record(self, answers: Iterable[Answer], batch: str = "", given_at: datetime | None = None) -> None:
        """Save answers. None is saved if one names an unknown class.

        Args:
            answers: The label of an absent image is kept until the image returns.
            batch: A name for these answers, which `undo` takes. If they are sent again, they are passed over.
            given_at: When the person gave them, if they have waited. Whatever was done since then stays.
        """
        answers = list(answers)
        digests = [answer.digest for answer in answers]
        self._reread_if_changed(digests)
        facts = self._source_images().facts(digests, self.state())  # slow, so not while others wait
        with self._turn() as (images, state):
            now = datetime.now(UTC)
            time = given_at or now
            renames = state.classes.renames_after(given_at) if given_at else []
            known = {*_classes(images, state), *state.classes.retired_names, NONE_OF_THESE}
            lines = []
            for answer in answers:
                picture = state.picture(answer.digest)
                if batch and Sender("", batch) in picture.statements:
                    continue
                fields = facts.get(answer.digest) or {"path": "" if picture.path else answer.path}
                # A time in the future comes from a clock that was wrong, and must not outrank this answer.
                is_late = any(decision.time and time < decision.time <= now for decision in picture.decisions)
                fields = fields | {"digest": answer.digest, "batch": batch, "time": time, "late": is_late}
                if answer.action == "skip":
                    lines.append(Line.of("skip", **fields))
                elif answer.action == "clear":
                    lines.append(Line.of("label", label=None, **fields))
                else:
                    name = _existing(follow_renames(answer.label or "", renames), known)
                    lines.append(Line.of("label", label=state.classes.meant_by_label(name), **fields))
            self._log.append(lines)

    def undo(self, batch: str) -> set[str]:
        """Take back a batch of answers. Gives the digests of the images whose answer that changed."""
        with self._log.turn() as before:
            keys = set()
            for key, picture in before.pictures.items():
                if batch and any(decision.batch == batch for decision in picture.decisions):
                    keys.add(key)
            self._log.append([Line.of("forget", digest=key, only=batch) for key in sorted(keys)])
            after = self.state()

        def outcome(state: State, digest: str) -> tuple[Any, ...]:
            return digest in state.labels, state.labels.get(digest), digest in state.skipped

        digests = [digest for digest, key in before.keys.items() if key in keys]
        return {digest for digest in digests if outcome(before, digest) != outcome(after, digest)}

    def add_classes(self, names: Sequence[str]) -> list[str]:
        """Add those that are new. Gives each name as the project spells it."""
        reuses_a_name = not self.state().classes.retired_names.keys().isdisjoint(names)
        with self._turn(reread=reuses_a_name) as (images, state):
            classes = ClassList(_classes(images, state))
            source_classes = _source_classes_by_name(images, state)
            new_names: dict[str, str] = {}  # by their spelling without case
            lines, spelt = [], []
            for name in map(_checked_name, names):
                if name not in classes and name.casefold() not in new_names:
                    new_names[name.casefold()] = name
                    lines.append(Line.of("add class", label=name, source_classes=source_classes[name]))
                spelt.append(new_names.get(name.casefold()) or classes.spelling(name))
            if lines:
                images.draft.context.check_class_limit([*classes.names, *new_names], "Adding these names")
            self._log.append(lines)
        return spelt

    def rename_class(self, old: str, new: str) -> str:
        """Labels from the source's folders and the test images follow too. No file of the user's changes."""
        with self._turn(reread=True) as (images, state):
            classes = _classes(images, state)
            _existing(old, classes)
            new = _checked_name(new)
            others = ClassList(name for name in classes if name != old)
            if new in others:
                raise VlsslError(
                    f"There is a class {others.spelling(new)!r} already. "
                    "Choose another name, or merge the two."
                )
            self._rename(images, state, old, new)
        return new

    def merge_classes(self, old: str, into: str) -> None:
        """The class `old` goes, and its images join `into`, which may be NONE_OF_THESE."""
        with self._turn(reread=True) as (images, state):
            classes = _classes(images, state)
            _existing(old, classes)
            _existing(into, [*classes, NONE_OF_THESE])
            if into not in (old, NONE_OF_THESE) and old in meaning_none(classes, self.other_class()):
                raise VlsslError(f"--other names {old!r} as none of the classes. Give --forget other first.")
            self._rename(images, state, old, into)

    def remove_class(self, name: str) -> None:
        """Remove a class that no image has, whether that image is present or absent."""
        with self._turn(reread=True) as (images, state):
            _existing(name, _classes(images, state))
            present_keys = state.present_keys(images.copies)
            absent = [picture for key, picture in state.pictures.items() if key not in present_keys]
            n_absent = sum(name in (picture.labels or ()) for picture in absent)
            n_present = labelled_records(images, state).class_sizes()[name]
            if n_present or name in state.classes_in_use:
                of_absent = f", {n_absent:,} of them for images that are absent now" if n_absent else ""
                count = counted(max(1, n_present + n_absent), "label")
                raise VlsslError(f"{name!r} has {count}{of_absent}. Merge it into another class.")
            self._log.append([Line.of("rename class", label=name)])

    def _rename(self, images: SourceImages, state: State, old: str, new: str) -> None:
        if old != new:
            source_classes = _source_classes_by_name(images, state)
            in_source = list(dict.fromkeys([*source_classes[old], *source_classes[new]]))
            self._log.append([Line.of("rename class", label=old, to=new, source_classes=in_source)])

    @contextmanager
    def _turn(self, reread: bool = False) -> Iterator[tuple[SourceImages, State]]:
        """Keep other writers out. Give `reread` for a change that depends on which folders have images."""
        if reread:
            self._try_to_reread()
        images = self._source_images()  # which may be slow, so not while other writers wait
        with self._log.turn() as state:
            yield images, state

    def _check(self, images: SourceImages, state: State) -> tuple[Data, np.ndarray]:
        draft = apply_log(images, state, allow_unnamed_classes=True)
        draft = replace(draft, notes=draft.notes.plus(note_absent_images(images, state, str(self._log.path))))
        data = finish(draft, allow_no_classes=True)
        advice = advise(data).texts()
        data = replace(data, notes=[note for note in data.notes if note not in advice])
        indices = {images.images.name(index): index for index in range(len(images.draft.train))}
        return data, np.array([indices[data.train.name(row)] for row in range(len(data.train))], int)

    def _source_images(self) -> SourceImages:
        with self._lock:
            if self._images is None:
                return self._reread()
            # The reader takes a folder that --classes omits for unlabelled, until the project has its class.
            if ignored := self._images.draft.ignored_classes - self._folders_reread:
                history = self.state().classes
                renamed_to = filter(None, history.original_names.values())
                classes = ClassList(dict.fromkeys([*history.added, *renamed_to]))
                if now_classes := {name for name in ignored if name in classes}:
                    self._folders_reread |= now_classes
                    self._try_to_reread()
            return self._images

    def _reread_if_changed(self, digests: Sequence[str]) -> None:
        """An answer records what the source says of its image, so a move or an edited table must be seen."""
        with self._lock:
            images = self._source_images()
            files = [
                images.images.path(index) for digest in digests for index in images.copies.get(digest, ())
            ]
            if _table_times(images) != self._table_times or not all(file.exists() for file in files if file):
                self._try_to_reread()

    def _try_to_reread(self) -> None:
        with self._lock, suppress(VlsslError):  # answers must still be saved, and the next fit names a fault
            self._reread()

    def _reread(self) -> SourceImages:
        update = ProjectUpdate(self.folder, FitOptions())
        update.read(allow_no_classes=True)
        update.save()
        self._use(update.images)
        return update.images

    def _use(self, images: SourceImages) -> None:
        self._images, self._table_times = images, _table_times(images)


def _table_times(images: SourceImages) -> dict[str, float | None]:
    """When each table of the source was last changed."""
    layout = images.draft.layout
    paths = [layout.name, *(located.table.name for located in layout.tables)]
    return {path: os.path.getmtime(path) if os.path.isfile(path) else None for path in paths}


def _classes(images: SourceImages, state: State) -> list[str]:
    classes = current_classes(images, state, labelled_records(images, state))
    return [name for name in classes if name != NONE_OF_THESE]


def _source_classes_by_name(images: SourceImages, state: State) -> defaultdict[str, list[str]]:
    """For any name, the source's classes with images whose meaning a change to that class could alter."""
    by_name = defaultdict(list)
    for source_class in images.classes_with_images:
        if source_class not in state.classes.source_names:
            for name in {source_class, state.classes.meant_by_source(source_class)}:
                by_name[name].append(source_class)
    return by_name


def _existing(name: str, classes: Iterable[str]) -> str:
    if name not in classes:
        raise VlsslError(f"There is no class {name!r}. {did_you_mean(name, classes)}")
    return name


def _checked_name(name: str) -> str:
    """A new class's name, without stray spaces."""
    has_control_code = any(letter < " " and not letter.isspace() for letter in name)
    name = tidy(checked_text(name, "The name"))
    if not name or len(name) > LONGEST_NAME or has_control_code:
        raise VlsslError(f"A class needs a name of 1 to {LONGEST_NAME} printable characters.")
    if name.casefold() == NONE_OF_THESE or label_text(name) is None:
        raise VlsslError(f"{name!r} stands for images of no class. Choose another name.")
    return name
