"""What one command takes from a project, and what it leaves there."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from vlssl.data.collection import Data, counted
from vlssl.options.fit import FitOptions
from vlssl.project.applying import apply_log, in_project_spelling, note_absent_images
from vlssl.project.forgetting import find_label_source, forget_origin
from vlssl.project.importing import LabelSource, import_labels, pool_corrections
from vlssl.project.label_files import content_stamp, edited_label_sources, note_edit
from vlssl.project.lines import Line
from vlssl.project.log import LabelLog
from vlssl.project.merging import holds_all_acts, rebased
from vlssl.project.pool_table import POOL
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
from vlssl.project.same_source import ANOTHER_FOLDER, image_sample, is_remembered_place, refuse_other_images
from vlssl.project.source_images import SourceImages
from vlssl.project.state import State
from vlssl.project.tracking import note_overruled, track_changes
from vlssl.readers.common.sources import Source, as_sources, is_path
from vlssl.readers.reading import read_data, read_source
from vlssl.readers.resolve.added_labels import AddedLabels
from vlssl.readers.resolve.draft import Draft
from vlssl.readers.resolve.finish import finish, require_columns_of_folder
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.quoting import shell_words
from vlssl.storage.files import as_path
from vlssl.storage.migrations.projects import BEFORE_ANY_ANSWER
from vlssl.storage.run_folder import claim, update_record


class ProjectUpdate:
    """One call of `fit`, `label` or `inspect`. Nothing is written until `save` or `save_labels` is called.

    Args:
        source: A project, or images. For images, `given.output` may name a new project or an existing one.
        given: The options of this call alone.

    Attributes:
        source: The images.
        options: Those that were given, over those that the project remembers. After `read`, `other` has the
            present name of its class.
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
        # The project that is read. It differs from `folder` only in `vlssl fit PROJECT -o COPY`.
        self._read_from = as_path(source) if names_project else given.output
        self.folder = given.output or self._read_from
        record = read_project_record(self._read_from) if self._read_from else ProjectRecord()

        self.source = given.moved_to if names_project else source
        if self.source is None:
            self.source = _remembered_source(record, source)
        elif record.source and is_path(self.source):
            record = record.following(record.source, self.source)
        self._record = record.with_options_given_now(given.model_fields_set)
        self.options = (_for_source(given) if self._read_from else given).over(record.options)

        self.state = self._state_when_read = State()
        self._new_lines: list[Line] = []
        self._label_stamps: dict[str, str] = {}

    def read(self, *, allow_no_classes: bool = False) -> Data:
        """The images, with the project's labels and those of this call."""
        if self._read_from is None:
            if self._given.forget:
                raise VlsslError("--forget needs a project. Give its folder, or remove that option.")
            other = [self.options.other] if self.options.other else []
            return read_data(
                self.source, self.options, allow_no_classes=allow_no_classes, extra_classes=other
            )
        draft = self._read_project(self._read_from, allow_no_classes)
        require_columns_of_folder(
            self._given, draft
        )  # a remembered column may be that of a file that is gone
        return finish(draft, allow_no_classes=allow_no_classes)

    def renamed_shares(self) -> dict[str, str | None]:
        """After `read`, the class that each renamed name in --shares means now."""
        return self._record.renamed_in("shares", self.state)

    def save(self) -> None:
        """Save the labels and the options, for a command that writes no model."""
        assert self.folder is not None
        is_unchanged = self._new_record().settings() == read_project_record(self.folder).settings()
        if is_unchanged and is_project(self.folder):  # then a fit that holds the folder is no obstacle
            self.save_labels()
            return
        with claim(self.folder, KIND, ANOTHER_FOLDER):
            update_record(self.folder, project=self.save_labels())

    def save_labels(self) -> dict[str, Any]:
        """Add this call's lines to the log, and give the entry `project` for run.json."""
        assert self.folder is not None
        log = LabelLog(self.folder)
        if self._is_copy():
            with log.turn():
                log.rewrite(self._lines_to_copy())
        if self._new_lines or not log.is_in_order():
            with log.turn() as state:
                log.append(rebased(self._new_lines, self._state_when_read, state))
        return self._new_record().entry(self.folder)

    def take_late_corrections(self) -> None:
        """Take the corrections that were saved in pool.csv since `read`. Call it before that is replaced."""
        if self._read_from is None or self._is_copy():
            return
        n_earlier_lines = len(self._new_lines)
        try:
            for corrections in pool_corrections(self._read_from, self.options):
                self._import(corrections)
        except VlsslError as error:  # the model is still worth saving, and the edited table is kept too
            warn(f"Could not take the changes that were made to {POOL} during this fit. {error}")
        n_labels = sum(line.do == "label" for line in self._new_lines[n_earlier_lines:])
        if n_labels:
            say(
                f"The project has taken {counted(n_labels, 'label')} that you saved in {POOL} during this "
                "fit. Fit again, so that the model learns from them."
            )

    def _read_project(self, project: Path, allow_no_classes: bool) -> Draft:
        """Read the source, bring the log up to date in memory, and lay it over the source."""
        log, now = LabelLog(project), datetime.now(UTC)
        self.state = self._state_when_read = log.state()
        self._new_lines = []
        self._follow_other_class()
        self._require_remembered_paths(project)
        self.images = SourceImages(self._read_source(project, self.options)).with_outside_of(self.state)

        changes = track_changes(self.images, self.state, self._guess_test(project), self._record.class_sizes)
        overruled = note_overruled(changes, self.state)
        self._add(changes)
        if self._given.moved_to is None:
            refuse_other_images(self.source, self.images, project, self._record, self.state)

        forgotten = self._forget_label_sources(project)
        edited = self._edited_label_sources(project, forgotten)
        imported = [self._import_again(label_source) for label_source in edited]
        label_sources = [
            *_unread_label_sources(project, self._record, forgotten),
            *pool_corrections(project, self.options),
            *(
                LabelSource(source, now, self._given.accept_guesses)
                for source in as_sources(self._given.labels)
            ),
        ]
        imported += [self._import(label_source) for label_source in label_sources]
        if self._is_copy():
            self._check_copy()

        draft = apply_log(self.images, self.state, allow_unnamed_classes=allow_no_classes)
        notes, skipped, columns = draft.notes.plus(overruled), list(draft.skipped), list(draft.columns)
        for added in imported:
            notes = notes.plus(added.notes)
            skipped += added.skipped
            columns += added.columns
        notes = notes.plus(note_absent_images(self.images, self.state, str(log.path)))
        return replace(draft, notes=notes, skipped=skipped, columns=columns)

    def _add(self, lines: list[Line]) -> None:
        self._new_lines += lines
        self.state = self.state.after(lines)

    def _import(self, label_source: LabelSource) -> AddedLabels:
        self.images, lines, added = import_labels(label_source, self.images, self.state)
        self._add(lines)
        return added

    def _edited_label_sources(self, project: Path, forgotten: list[str]) -> list[LabelSource]:
        """The earlier sources of labels that have changed. Each source is stamped before it is read."""
        given = self._given_label_files()
        stamps = {
            path: stamp
            for path, stamp in self._record.label_stamps.items()
            if path not in [*given, *forgotten]
        }
        edited = edited_label_sources(stamps)
        for path in [*(label_source.origin for label_source in edited), *given]:
            is_pool_table = as_path(path).resolve() == (project / POOL).resolve()  # which each fit rewrites
            if not is_pool_table and (stamp := content_stamp(path)):
                stamps[path] = stamp
        self._label_stamps = stamps
        return edited

    def _import_again(self, label_source: LabelSource) -> AddedLabels:
        origin = label_source.origin
        try:
            added = self._import(label_source)
        except VlsslError as error:
            raise VlsslError(
                f"{origin} has changed since the project took its labels, and cannot be read now. {error} "
                "To keep its labels and ignore the change, rename it."
            ) from error
        return replace(added, notes=note_edit(origin, added, self.state).plus(added.notes))

    def _follow_other_class(self) -> None:
        """If the class of --other has been renamed, the option counts as given now, with the new name."""
        other = self.options.other and self._record.present_name_of_other(self.options.other, self.state)
        if other != self.options.other:
            self.options = self.options.model_copy(update={"other": other})
            self._record = self._record.with_options_given_now(["other"])

    def _require_remembered_paths(self, project: Path) -> None:
        for name in (*IMAGE_OPTIONS, "classes"):
            place = getattr(self.options, name)
            if name not in self._given.model_fields_set and is_gone(place):
                raise VlsslError(
                    f"{project} remembers --{name} {place}, which is gone. "
                    f"Give --{name} again, or give --forget {name}."
                )

    def _read_source(self, project: Path, options: FitOptions) -> Draft:
        state = self._state_when_read
        class_names = [*state.classes.all_names(), *sorted(state.classes_in_use), options.other]
        stated_classes = list(dict.fromkeys(filter(None, class_names)))
        # The reader leaves these out of the source, and knows from them that labels come from elsewhere.
        label_sources = [*self._record.label_files, *as_sources(options.labels)]
        options = options.model_copy(update={"labels": label_sources})
        exclude = [str(project), str(self.folder), *state.origins]
        try:
            draft = read_source(self.source, options, exclude=exclude, extra_classes=stated_classes)
        except VlsslError as error:
            if self._record.source is None or is_remembered_place(self.source, self._record):
                raise
            raise VlsslError(
                f"{error} {project} is the project of {self._record.source}, whose options apply here too. "
                "For other images, choose another folder with -o."
            ) from error
        return in_project_spelling(draft, state)

    def _guess_test(self, project: Path) -> Callable[[str], bool]:
        """A function that tells by an image's digest whether its label in the source is an accepted guess."""

        @cache
        def without_guesses() -> SourceImages:  # a second reading, so it is made only when it is needed
            options = self.options.model_copy(update={"accept_guesses": False})
            return SourceImages(self._read_source(project, options))

        def is_guess(digest: str) -> bool:
            if not self.options.accept_guesses:
                return False
            images = without_guesses()
            return all(images.labels(index) is None for index in images.copies.get(digest, ()))

        return is_guess

    def _forget_label_sources(self, project: Path) -> list[str]:
        """Take back the sources of labels that --forget names, and give their paths."""
        words = [word for word in self._given.forget if not FitOptions.remembered_name(word)]
        origins = [find_label_source(word, project, self._record, self.state) for word in words]
        for origin in origins:
            self._add(forget_origin(origin, self.state))
        return origins

    def _given_label_files(self) -> list[str]:
        return list(filter(None, map(stored_place, as_sources(self._given.labels))))

    def _is_copy(self) -> bool:
        """Whether the result goes to another folder than the project's, which then gets a copy of it."""
        if self._read_from is None or self.folder is None:
            return False
        return self._read_from.resolve() != self.folder.resolve()

    def _check_copy(self) -> None:
        """Refuse, before any work is done, to copy over other labels or over the model of other images."""
        assert self.folder is not None
        self._lines_to_copy()
        refuse_other_images(self.source, self.images, self.folder, read_project_record(self.folder), State())

    def _lines_to_copy(self) -> list[Line]:
        """The project's lines. It is refused if the folder that they go to has labels that they lack."""
        assert self._read_from is not None and self.folder is not None
        log, copied_log = LabelLog(self._read_from), LabelLog(self.folder)
        lines = log.lines()
        if not holds_all_acts([*lines, *self._new_lines], copied_log.lines()):
            raise VlsslError(f"{copied_log.path} holds labels that {log.path} lacks. {ANOTHER_FOLDER}")
        return lines

    def _new_record(self) -> ProjectRecord:
        old = self._record
        names = [name for name in self.options.given() if FitOptions.traits(name).remembered]
        # The earlier value stays for an option that now holds images in memory.
        options = {name: old.options[name] for name in names if name in old.options}
        label_files = [*old.label_files, *self._given_label_files()]
        n_renames = len(self._state_when_read.classes.renames)
        naming_classes = [name for name in names if FitOptions.traits(name).names_classes]
        return ProjectRecord(
            source=stored_place(self.source) or old.source,
            options=options | stored_options(self.options, names),
            label_files=list(dict.fromkeys(label_files)),
            label_stamps=self._label_stamps,
            image_sample=image_sample(self.images),
            class_sizes=dict(self.images.draft.train.class_sizes()),
            earlier_renames={name: old.earlier_renames.get(name, n_renames) for name in naming_classes},
        )


def _remembered_source(record: ProjectRecord, project: Source) -> str:
    if record.source is None:
        raise VlsslError(f"{project} does not record where its images are. Name them with --moved-to.")
    if is_gone(record.source):
        raise VlsslError(
            f"The images of {project} were in {record.source}, which is gone. "
            "If they have moved, name the new place with --moved-to."
        )
    return record.source


def _for_source(given: FitOptions) -> FitOptions:
    """Beside --labels, --accept-guesses is about those labels. The source is read as it was before."""
    if not as_sources(given.labels):
        return given
    return FitOptions.of(**given.given() | {"accept_guesses": None})


def _unread_label_sources(project: Path, record: ProjectRecord, forgotten: list[str]) -> list[LabelSource]:
    """The files that the record still has to pass on to the log. Every answer in the log wins over them."""
    sources = []
    for file in record.unread_labels:
        if file in forgotten:
            continue
        if is_gone(file):
            raise VlsslError(
                f"{project} takes labels from {file}, which is gone. "
                f"Put it back, or give --forget {shell_words(file)} "
                "to do without those labels. If it has moved, also give its new path to --labels."
            )
        accept_guesses = record.unread_labels_accept_guesses
        sources.append(
            LabelSource(file, BEFORE_ANY_ANSWER, accept_guesses, is_late=True, uses_original_names=True)
        )
    return sources
