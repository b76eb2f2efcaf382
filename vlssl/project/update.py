"""What one command takes from a project, and what it leaves there."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.data.collection import Data
from vlssl.project.applying import apply_log, note_absent_images
from vlssl.project.importing import LabelSource, forget_origin, import_labels, pool_corrections
from vlssl.project.lines import Line
from vlssl.project.log import LabelLog
from vlssl.project.options import FitOptions
from vlssl.project.record import (
    IMAGE_OPTIONS,
    KIND,
    ProjectRecord,
    is_gone,
    is_project,
    read_project_record,
    stored_options,
    stored_place,
)
from vlssl.project.source_images import SourceImages
from vlssl.project.state import State, follow_all
from vlssl.project.tracking import track_changes
from vlssl.readers.common.sources import Source, as_sources, is_path
from vlssl.readers.layout import Kind
from vlssl.readers.reading import read_labels, read_source
from vlssl.readers.resolve.added_labels import apply_labels
from vlssl.readers.resolve.draft import Draft
from vlssl.readers.resolve.finish import finish, require_named_columns
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.storage.files import as_path
from vlssl.storage.migrations.projects import BEFORE_ANY_ANSWER
from vlssl.storage.run_folder import SUMMARY, claim, update_record

ANOTHER_FOLDER = "Choose another folder with -o."
SAMPLE_SIZE = 64  # training images by which a project knows its source in another place


class ProjectUpdate:
    """One call of `fit`, `label` or `inspect`. Nothing is written until `save` or `save_labels` is called.

    Args:
        source: A project, or images. For images, `given.output` may name a new project or an existing one.
        given: The options of this call alone.

    Attributes:
        source: The images.
        options: Those that were given, over those that the project remembers.
        folder: Where the result goes, or None if nothing is to be kept.
        state: After `read`, the log with the lines that this call adds.
        images: After `read`, the images as the source has them.
    """

    images: SourceImages

    def __init__(self, source: Source, given: FitOptions) -> None:
        source = list(source) if isinstance(source, Iterator) else source
        names_project = is_project(source)
        if given.moved_to is not None and not names_project:
            raise VlsslError(f"--moved-to needs a project, and {source} is not one. Check the path.")
        self._given = given
        self._home = as_path(source) if names_project else given.output  # the project that is read
        self.folder = given.output or self._home
        self._record = read_project_record(self._home) if self._home else ProjectRecord()

        self.source = given.moved_to if names_project else source
        if self.source is None:
            self.source = self._remembered_source()
        elif self._record.source and is_path(self.source):
            self._record = self._record.following(self._record.source, self.source)
        self.options = given.over(self._record.options)

        self.state = self._state_when_read = State()
        self._new_lines: list[Line] = []
        self._time = datetime.now(UTC)

    def read(self, *, allow_no_classes: bool = False) -> Data:
        """The images, with the project's labels and those of this call."""
        if self._home is None:
            draft = self._read_without_project()
        else:
            draft = self._read_with_project(self._home, allow_no_classes)
        if draft.layout.kind is Kind.FOLDER:  # a remembered column may be that of a file that is gone
            require_named_columns(self._given, draft.columns, draft.layout.name)
        return finish(draft, allow_no_classes=allow_no_classes)

    def save(self) -> None:
        """Save the labels and the options, for a command that writes no model."""
        assert self.folder is not None
        record = self._new_record()
        is_unchanged = replace(record, image_sample=self._record.image_sample) == self._record
        if is_unchanged and is_project(self.folder):  # so a fit that holds the folder is no obstacle
            self.save_labels()
            return
        with claim(self.folder, KIND, ANOTHER_FOLDER):
            update_record(self.folder, project=self.save_labels())

    def save_labels(self) -> dict[str, Any]:
        """Add this call's lines to the log, and give the entry `project` for run.json."""
        assert self._home is not None and self.folder is not None
        log = LabelLog(self.folder)
        if self._is_copy():
            with log.turn():
                log.rewrite(self._lines_to_copy())
        if self._new_lines or not log.is_in_order():
            with log.turn() as state:
                log.append(_rebased(self._new_lines, self._state_when_read, state))
        return self._new_record().entry(self.folder)

    def _remembered_source(self) -> str:
        source = self._record.source
        if source is None:
            raise VlsslError(f"{self._home} does not record where its images are. Name them with --moved-to.")
        if is_gone(source):
            raise VlsslError(
                f"The images of {self._home} were in {source}, which is gone. "
                "If they have moved, name the new place with --moved-to."
            )
        return source

    def _read_without_project(self) -> Draft:
        if self._given.forget:
            raise VlsslError("--forget needs a project. Give its folder, or remove that option.")
        other = [self.options.other] if self.options.other else []
        draft = read_source(self.source, self.options, extra_classes=other)
        for labels in as_sources(self.options.labels):
            draft = apply_labels(draft, read_labels(labels, draft))
        return draft

    def _read_with_project(self, home: Path, allow_no_classes: bool) -> Draft:
        log = LabelLog(home)
        self._time = datetime.now(UTC)
        self.state = self._state_when_read = log.state()
        self._new_lines = []
        self.images = SourceImages(self._read_source(home)).with_outside_of(self.state)
        self._add(track_changes(self.images, self.state))
        if self._given.moved_to is None:
            self._refuse_other_images(home, self._record, self.state)

        imported = []
        for label_source in self._label_sources(home, self._forget()):
            self.images, lines, added = import_labels(label_source, self.images, self.state)
            self._add(lines)
            imported.append(added)
        if self._is_copy():
            assert self.folder is not None
            self._lines_to_copy()
            self._refuse_other_images(self.folder, read_project_record(self.folder), State())

        draft = apply_log(self.images, self.state, allow_unnamed_classes=allow_no_classes)
        notes, skipped, columns = draft.notes, list(draft.skipped), list(draft.columns)
        for added in imported:
            notes = notes.plus(added.notes)
            skipped += added.skipped
            columns += added.columns
        notes = notes.plus(note_absent_images(self.images, self.state, str(log.path)))
        return replace(draft, notes=notes, skipped=skipped, columns=columns)

    def _add(self, lines: list[Line]) -> None:
        self._new_lines += lines
        self.state = self.state.after(lines)

    def _read_source(self, home: Path) -> Draft:
        for name in (*IMAGE_OPTIONS, "classes"):
            place = getattr(self.options, name)
            if name not in self._given.model_fields_set and is_gone(place):
                raise VlsslError(
                    f"{home} remembers --{name} {place}, which is gone. "
                    f"Give --{name} again, or give --forget {name}."
                )
        state = self.state
        class_names = [*state.renamed, *state.renamed.values(), *state.added, *sorted(state.classes_in_use)]
        stated_classes = list(dict.fromkeys(filter(None, [*class_names, self.options.other])))
        # The reader leaves these out of the source, and knows from them that labels come from elsewhere.
        label_sources = [*self._record.label_files, *as_sources(self.options.labels)]
        options = self.options.model_copy(update={"labels": label_sources})
        exclude = [str(home), str(self.folder), *state.origins]
        try:
            return read_source(self.source, options, exclude=exclude, extra_classes=stated_classes)
        except VlsslError as error:
            if self._record.source is None or self._is_source(self._record.source):
                raise
            raise VlsslError(
                f"{error} {home} is the project of {self._record.source}, whose options apply here too. "
                "For other images, choose another folder with -o."
            ) from error

    def _forget(self) -> list[str]:
        """Take back the sources of labels that --forget names. Gives the unread ones that remain."""
        unread = self._record.unread_labels
        for word in self._given.forget:
            if FitOptions.remembered_name(word):
                continue
            lines = forget_origin(word, self.state)
            self._add(lines)
            unread = [file for file in unread if Path(file).name != Path(word).name]
            file_names = [Path(file).name for file in self._record.label_files]
            if not lines and file_names.count(Path(word).name) != 1:
                choices = [*self._record.options, *self._record.label_files]
                hint = did_you_mean(word, choices) if choices else "It remembers neither."
                raise VlsslError(
                    f"--forget names {word!r}, which is not an option or one source of labels that "
                    f"{self._home} remembers. {hint}"
                )
        return unread

    def _label_sources(self, home: Path, unread: list[str]) -> list[LabelSource]:
        """In the order in which a person gave them."""
        accepted = self._record.unread_labels_accept_guesses
        from_older_release = [LabelSource(file, BEFORE_ANY_ANSWER, accepted, is_late=True) for file in unread]
        corrections = pool_corrections(home, self.options.encoding)
        sources = as_sources(self._given.labels)
        given = [LabelSource(source, self._time, self._given.accept_guesses) for source in sources]
        return [*from_older_release, *corrections, *given]

    def _is_source(self, remembered: str) -> bool:
        place = stored_place(self.source)
        return place is not None and os.path.realpath(place) == os.path.realpath(remembered)

    def _refuse_other_images(self, folder: Path, record: ProjectRecord, state: State) -> None:
        """Refuse to replace the model, or to take over the labels, of another source's project."""
        has_work = (folder / SUMMARY).exists() or state.length > 0
        if not has_work or (record.source and self._is_source(record.source)):
            return
        present = self.images.copies.keys() - self.images.outside
        present_keys = {key for digest, key in state.keys.items() if digest in present}
        known = record.image_sample or [key for key, seen in state.pictures.items() if not seen.outside_path]
        found = sum(digest in present or state.keys.get(digest) in present_keys for digest in known)
        if not known or 2 * found < len(known):
            raise VlsslError(
                f"{folder} is the project of {record.source or 'other images'}, whose model and labels would "
                f"be lost. {ANOTHER_FOLDER} If these are the same images, give {folder} in their place, and "
                "name them with --moved-to."
            )

    def _is_copy(self) -> bool:
        """Whether the result goes to another folder than the project's, which then gets a copy of it."""
        return (
            self._home is not None
            and self.folder is not None
            and self._home.resolve() != self.folder.resolve()
        )

    def _lines_to_copy(self) -> list[Line]:
        """The project's lines. They are refused if they would replace anything that the copy alone has."""
        assert self._home is not None and self.folder is not None
        log, copied_log = LabelLog(self._home), LabelLog(self.folder)
        lines = log.lines()
        if not _acts(copied_log.lines()) <= _acts([*lines, *self._new_lines]):
            raise VlsslError(f"{copied_log.path} holds labels that {log.path} lacks. {ANOTHER_FOLDER}")
        return lines

    def _new_record(self) -> ProjectRecord:
        old = self._record
        label_sources = as_sources(self._given.labels)
        names = [name for name in self.options.given() if FitOptions.traits(name).remembered]
        # The earlier value stays for an option that now holds images in memory.
        options = {name: old.options[name] for name in names if name in old.options}
        if label_sources and "accept_guesses" in self._given.model_fields_set:
            names.remove("accept_guesses")  # it was meant for those labels, and not for the source
        label_files = [*old.label_files, *filter(None, map(stored_place, label_sources))]
        digests = self.images.draft.train.images.digests
        digests = np.unique(digests[: len(digests) - len(self.images.outside)])
        return ProjectRecord(
            source=stored_place(self.source) or old.source,
            options=options | stored_options(self.options, names),
            label_files=list(dict.fromkeys(label_files)),
            image_sample=digests[:SAMPLE_SIZE].astype(str).tolist(),
        )


def _acts(lines: Sequence[Line]) -> set[tuple[Any, ...]]:
    """What people did, without what vlssl observed of the source."""
    acts = [line for line in lines if line.do != "found" and (line.do != "forget" or line.only)]
    return {(line.do, line.digest, line.labels, line.to) for line in acts}


def _rebased(lines: Sequence[Line], then: State, now: State) -> list[Line]:
    """Lines that were worked out for the log as it was `then`, for the log as it is `now`.

    Whatever somebody did in between, as on the labelling page during a fit, is the later act and stays.
    """
    if now.length == then.length:
        return list(lines)
    renames = now.renames[len(then.renames) :]
    planned = then.after(lines)
    rebased = []
    for line in lines:
        content = line.as_json()
        if line.labels:
            labels = follow_all(line.labels, renames)
            content["label"] = labels[0] if isinstance(line.label, str) else list(labels)
        digests = (line.digest, planned.keys.get(line.digest, ""))
        if any(now.picture(digest).last_line > then.length for digest in digests):
            content.pop("source", None)  # the later line saw the source more recently
            if line.do == "label":
                content["late"] = True
            elif line.do == "forget" and not line.only:
                continue
        rebased.append(Line.model_validate(content))
    return rebased
