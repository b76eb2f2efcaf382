"""A project, for a program that labels: the labelling page, or a test."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from vlssl.data.collection import NONE_OF_THESE, Data
from vlssl.project import options as stored
from vlssl.project.applying import ProjectData, apply, overlay, read_project_data
from vlssl.project.labels_file import LabelsFile, Stamp
from vlssl.project.state import Answer, State
from vlssl.readers.classes import ClassList
from vlssl.readers.classes.names import label_text
from vlssl.readers.common.text import checked_text, tidy
from vlssl.readers.records import Records
from vlssl.readers.resolve.draft import Draft
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.storage.run_folder import claim

LONGEST_NAME = 200


class Change(NamedTuple):
    """An answer, and the one that it replaced."""

    before: Answer | None
    after: Answer | None


def require_options(folder: Path) -> dict[str, Any]:
    if not (options := stored.read_options(folder)):
        raise VlsslError(f"{folder} does not record where its images are. Give fit its source again.")
    return options


class Project:
    """Any number of threads and processes may use one folder at once, beside a `fit`.

    A method that changes something returns once that is on disk. To fit and save, call `vlssl.fit(folder)`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        """Open the folder of a fit of any release, or one that `create` made."""
        self.folder = Path(folder).expanduser()
        if not stored.is_project(self.folder):
            raise VlsslError(f"{self.folder} is no project. Give the images, and a folder with -o.")
        self._file, self._reading = LabelsFile(self.folder), threading.Lock()
        self._base: tuple[State, ProjectData] | None = None

    @classmethod
    def create(cls, folder: str | os.PathLike[str], source: str | os.PathLike[str], **options: Any) -> Self:
        """Start a project, which needs no classes and no fit. `options` are `fit`'s, and None is not given.

        If `folder` is a project of this source already, it is opened, and `options` override its own. So
        it is if its source is gone, since the images may have moved. The images are first read by `data`.
        """
        folder = Path(folder).expanduser()
        if not (given := stored.storable({"source": source, **options})):
            raise VlsslError("A project needs its images in files. Give a folder, a table or a data set.")
        old = (stored.read_options(folder) if stored.is_project(folder) else None) or {}
        sources = [old.get("source", given["source"]), given["source"]]
        if len(set(map(os.path.realpath, sources))) > 1 and os.path.exists(sources[0]):
            raise VlsslError(f"{folder} is the project of {sources[0]}. Choose another folder with -o.")
        if given.get("labels"):
            given["labels"] = list(dict.fromkeys([*old.get("labels", ()), *given["labels"]]))
        if (new := stored.overridden(old, given)) != old:
            with claim(folder, "fit", "Choose another folder with -o."):
                stored.write_options(folder, new)
        return cls(folder)

    @property
    def options(self) -> dict[str, Any]:
        """`fit`'s arguments as they were last given, `source` among them. The rest have their defaults."""
        return require_options(self.folder)

    def stamp(self) -> Stamp:
        """Changes whenever anybody changes a label or a class. It costs one `stat`."""
        return self._file.stamp()

    def state(self) -> State:
        """The answers and the skipped images. The file is read again only if somebody else has changed it."""
        return self._file.state()

    def read(self, *, allow_no_classes: bool = False) -> Data:
        """Read the source afresh, exactly as the next `fit` will."""
        return self._read(self.state(), allow_no_classes, answers=True).data

    def apply(self, draft: Draft) -> Draft:
        """What the reader found, with this project's renames, classes and labels."""
        return apply(draft, self.state(), str(self._file.path))

    def data(self) -> Data:
        """The images, the classes and the labels as they are now. There may be no classes.

        Only the first call reads the source, and the first after a rename or a fit's --labels. Any other
        takes milliseconds. A name that is NONE_OF_THESE is among the classes once an image has it.
        """
        state = self.state()
        base, classes = self._classes(state)
        records = overlay(Records.from_images(base.train, base.classes), state.labels)
        positions = {name: position for position, name in enumerate(classes)}
        return replace(base, classes=classes, train=records.to_images(positions.get, len(classes)))

    def classes(self) -> list[str]:
        """Those of `data`, without NONE_OF_THESE."""
        return [name for name in self._classes(self.state())[1] if name != NONE_OF_THESE]

    def _read(self, state: State, allow_no_classes: bool, *, answers: bool) -> ProjectData:
        options = self.options
        files = stored.label_files_now(self.folder, options["source"])
        return read_project_data(
            options, state, self._file.path, files, with_answers=answers, allow_no_classes=allow_no_classes
        )

    @staticmethod
    def _with_added(classes: list[str], state: State) -> list[str]:
        used = sorted({answer.label for answer in state.answers.values() if answer.label})
        return list(dict.fromkeys([*classes, *state.added, *used]))

    def _classes(self, state: State) -> tuple[Data, list[str]]:
        """The data before any answer, and today's classes, which begin with its own."""
        with self._reading:
            if self._base:
                then, base = self._base
                classes = self._with_added(base.data.classes, state)
                same = (then.renames, then.given, then.outside) == (state.renames, state.given, state.outside)
                new_classes = ClassList(classes[len(base.data.classes) :])
                # A new class may give held-out images, or a folder that was no class, their labels.
                wakes_a_folder = any(name in new_classes for name in base.ignored_classes)
                if same and not (base.has_held_out and new_classes.names) and not wakes_a_folder:
                    return base.data, classes
            base = self._read(state, True, answers=False)
            self._base = state, base
            return base.data, list(base.data.classes)

    @contextmanager
    def _turn(self) -> Iterator[State]:
        self._classes(self.state())  # which may be slow, so not while others wait
        with self._file.turn() as state:
            yield state

    def record(self, answers: Iterable[Answer]) -> list[Change]:
        """Save a batch, and give what `undo` needs to take it back. A class's former name is followed."""
        answers = list(answers)
        with self._turn() as before:
            known = [*self._classes(before)[1], NONE_OF_THESE]
            for position, answer in enumerate(answers):
                if answer.action == "label" and answer.label not in known:
                    now = before.renamed.get(answer.label or "") or answer.label
                    answers[position] = replace(answer, label=self._existing(now, known))
            self._file.append([answer.line() for answer in answers])
            after = self.state()
        digests = dict.fromkeys(answer.digest for answer in answers)
        return [Change(before.answers.get(digest), after.answers.get(digest)) for digest in digests]

    def undo(self, changes: Sequence[Change]) -> list[str]:
        """Take back what `record` did, except where somebody has answered since. Gives the digests undone."""
        with self._turn() as state:
            known, lines = self._classes(state)[1], []

            def now(answer: Answer | None) -> Answer | None:
                if not answer or not answer.label or answer.label in known:
                    return answer
                label = state.renamed.get(answer.label, answer.label)
                return replace(answer, action="label" if label else "clear", label=label)

            undone = []
            for before, after in changes:
                image = after or before
                if image and before != after and state.answers.get(image.digest) == now(after):
                    undone.append(image.digest)
                    lines += [Answer(image.digest, image.path, "forget"), *filter(None, [now(before)])]
            self._file.append([answer.line() for answer in lines])
        return undone

    def add_class(self, name: str) -> str:
        """Gives the name as it is kept, without stray spaces."""
        with self._turn():
            name = self._new_name(name, self.classes())
            self._file.append([{"do": "add class", "label": name}])
        return name

    def rename_class(self, old: str, new: str) -> str:
        """Labels from the source's folders and the test images follow too. No file of the user's changes."""
        with self._turn():
            self._existing(old, classes := self.classes())
            new = self._new_name(new, [name for name in classes if name != old])
            self._file.append([{"do": "rename class", "label": old, "to": new}] * (old != new))
        return new

    def merge_classes(self, old: str, into: str | None) -> None:
        """`old` goes, and its images join `into`. That may be NONE_OF_THESE, or None for no label."""
        with self._turn():
            self._existing(old, classes := self.classes())
            if into is not None:
                self._existing(into, [*classes, NONE_OF_THESE])
            self._file.append([{"do": "rename class", "label": old, "to": into}] * (old != into))

    @staticmethod
    def _existing(name: str | None, classes: list[str]) -> str:
        if name is None or name not in classes:
            raise VlsslError(f"There is no class {name!r}. {did_you_mean(name or '', classes)}")
        return name

    @staticmethod
    def _new_name(name: str, others: list[str]) -> str:
        name = tidy(checked_text(name, "The name"))
        if not name or len(name) > LONGEST_NAME or any(ord(letter) < 32 for letter in name):
            raise VlsslError(f"A class needs a name of 1 to {LONGEST_NAME} printable characters.")
        if name.casefold() == NONE_OF_THESE or label_text(name) is None:
            raise VlsslError(f"{name!r} stands for images of no class. Choose another name.")
        if twin := next((other for other in others if other.casefold() == name.casefold()), None):
            raise VlsslError(f"There is a class {twin!r} already. Choose another name, or merge the two.")
        return name
