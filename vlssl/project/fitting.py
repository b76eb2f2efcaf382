"""What a `fit` takes from its project, and what it leaves there.

`fit SOURCE -o FOLDER` states a project anew: its options and --labels replace those of the last such command,
and what was added since lies on top. `fit FOLDER` goes on with it, and its --labels are added for good.
"""

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from vlssl.data.collection import Data, counted
from vlssl.project import options as stored
from vlssl.project.applying import FileLabel, ProjectData, read_project_data
from vlssl.project.labels_file import LabelsFile
from vlssl.project.project import require_options
from vlssl.project.state import Line, State
from vlssl.readers.common.sources import as_sources, is_path
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError

# With these, a file of --labels says more than labels.jsonl can hold, so every fit reads the file itself.
_NEED_THE_FILES = ("multi_label", "group_column")
_P = ParamSpec("_P")
_R = TypeVar("_R")


class Fitting:
    """One call of `fit`. `arguments` are those that it was given, over those that its project remembers."""

    def __init__(self, given: dict[str, Any]) -> None:
        given = {key: list(own) if isinstance(own, Iterator) else own for key, own in given.items()}
        source, output, moved = given["source"], given.get("output"), given.pop("moved_to", None)
        self._names_columns = any(given.get(key) for key in ("path_column", "label_column"))
        self._goes_on = stored.is_project(source)
        self._earlier: dict[str, Any] = {}  # how to read files whose labels the project has yet to copy
        if self._goes_on:
            self._home: Path | None = Path(source).expanduser()
            given |= {"output": output or source, "source": moved}
            given = self._with_remembered(self._home, given)
        elif moved is not None:
            raise VlsslError(f"--moved-to goes with a project, and {source} is none. Check the path.")
        else:
            self._home = None if output is None else Path(output).expanduser()
        self.arguments = given
        self._copies = not any(given.get(key) for key in _NEED_THE_FILES)
        if not self._copies and self._earlier:  # they stay as files, and so does their `accept_guesses`
            given.setdefault("accept_guesses", self._earlier.get("accept_guesses", False))
            given["labels"] = [*self._earlier.pop("labels"), *as_sources(given.get("labels", ()))]
        self._state = State()
        self._files: list[str] = []
        self._given: dict[str, FileLabel] = {}
        self._added: dict[str, FileLabel] = {}

    @property
    def renamed(self) -> dict[str, str | None]:
        """From each former name of a class to today's, once the data are `read`."""
        return self._state.renamed

    def _with_remembered(self, folder: Path, given: dict[str, Any]) -> dict[str, Any]:
        options = require_options(folder)
        earlier: dict[str, Any] = {
            key: options.pop(key) for key in ("labels", "accept_guesses") if key in options
        }
        self._earlier = earlier if earlier.get("labels") else {}
        options = stored.overridden(options, given | {"source": given["source"] or options["source"]})
        if stored.is_gone(options["source"]) and not given["source"]:
            raise VlsslError(
                f"The images of {folder} were in {options['source']}, which is gone. "
                "If they have moved, name the new place with --moved-to."
            )
        return options

    def read(self, inputs: dict[str, Any], *, allow_no_classes: bool = False) -> Data:
        """The data that `inputs` name, with the project's labels and classes."""
        if self._home is None:
            options = inputs | {"other": self.arguments.get("other")}
            return read_project_data(options, State(), None, (), check_columns=True).data
        file = LabelsFile(self._home)
        self._state = file.state()
        if self._goes_on or self._state.answers:
            self._files = stored.label_files_now(self._home, inputs["source"])
        self._check_target(file)
        state = self._state if self._goes_on else replace(self._state, given={})
        inputs = inputs | {"other": self.arguments.get("other")}
        if self._earlier.get("labels"):
            then: dict[str, Any] = inputs | {"accept_guesses": False} | self._earlier
            self._given = read_project_data(then, state, file.path, self._files).file_labels
            state = state.after(Line.model_validate(_line("give", *entry)) for entry in self._given.items())
        found = read_project_data(
            inputs,
            state,
            file.path,
            self._files,
            files_win=self._goes_on and self._copies,
            allow_no_classes=allow_no_classes,
            check_columns=self._names_columns,
        )
        if self._goes_on:
            self._added = found.file_labels
        else:
            self._given = found.file_labels
            self._check_source(file, found)
        return found.data

    def _check_source(self, file: LabelsFile, found: ProjectData) -> None:
        state = self._state
        answered = {digest for digest, label in state.labels.items() if label.name} - state.outside.keys()
        was = (stored.read_options(file.path.parent) or {}).get("source")
        now = (stored.storable({"source": self.arguments["source"]}) or {}).get("source")
        if answered and answered <= found.unmatched and was != now:
            raise VlsslError(
                f"{file.path} holds {counted(len(answered), 'label')} of other images, and none of these. "
                "Choose another folder with -o."
            )
        if dropped := self._state.given.keys() - found.file_labels.keys():
            warn(
                f"This fit does without {counted(len(dropped), 'label')} that the last took from --labels. "
                f"To keep those and add more, stop it and run: vlssl fit {file.path.parent} --labels FILE"
            )

    def _target(self) -> Path:
        return Path(self.arguments["output"]).expanduser()

    def _check_target(self, file: LabelsFile) -> bool:
        """Whether the result goes to another folder than the project's, which then gets a copy of it."""
        if self._target().resolve() == file.path.parent.resolve():
            return False
        if not file.content().startswith((theirs := LabelsFile(self._target())).content()):
            raise VlsslError(f"{theirs.path} holds labels that {file.path} lacks. Give -o another folder.")
        return True

    def keep(self) -> dict[str, Any]:
        """Save the labels that came with this fit, and give the project's entry for run.json."""
        assert self._home is not None
        file, own = LabelsFile(self._target()), LabelsFile(self._home)
        if own.stamp() and self._check_target(own):
            with file.turn():
                file.replace(own.content())
        if self._lines(self._state):
            with file.turn() as state:
                file.append(self._lines(state))
        named = [file for file in as_sources(self.arguments.get("labels", ())) if is_path(file)]
        files = (stored.storable({"labels": [*self._files, *named]}) or {})["labels"]
        spent = ("labels", "accept_guesses") if self._copies else ()
        options = {key: value for key, value in self.arguments.items() if key not in spent}
        return stored.entry(self._target(), stored.storable(options), files)

    def _lines(self, state: State) -> list[dict[str, Any]]:
        """What `state` lacks. An answer that somebody gave while this fit ran is the later one, and stays."""

        def now(name: str | None) -> str | None:
            for old, new in state.renames[len(self._state.renames) :]:
                name = new if name == old else name
            return name

        def line(do: str, digest: str, label: FileLabel) -> dict[str, Any]:
            return _line(do, digest, label._replace(name=now(label.name)))

        given, added = (self._given, self._added) if self._copies else ({}, {})
        lines = []
        for digest, label in given.items():
            has_new_group = label.group not in (None, state.groups.get(digest))
            if state.given.get(digest) != (label.path, label.name) or has_new_group:
                lines.append(line("give", digest, label))
        if not self._goes_on:
            dropped = {digest: own for digest, own in state.given.items() if digest not in given}
            lines += [{"do": "give", "label": None, "path": o.path, "digest": d} for d, o in dropped.items()]
        then, labels = self._state.labels, state.labels
        for digest, own in added.items():
            before, since = then.get(digest), labels.get(digest)
            is_untouched = not since or (before and now(before.name) == since.name)
            if is_untouched and now(own.name) and since != (own.path, now(own.name)):
                lines.append(line("label", digest, own))
        return lines


def _line(do: str, digest: str, label: FileLabel) -> dict[str, Any]:
    """The log's line for a label from a file."""
    origin = os.path.abspath(label.origin) if os.path.exists(label.origin) else label.origin
    line: dict[str, Any] = {
        "do": do,
        "label": label.name,
        "path": label.path,
        "digest": digest,
        "from": origin,
    }
    if label.outside:
        line["outside"] = True
    if label.group:
        line["group"] = label.group
    return line


def remembering(fit: Callable[_P, _R]) -> Callable[_P, _R]:
    """Lets `fit`'s source be a project, and hands it a `Fitting` as `_project`.

    Only a wrapper can tell an option that was left out from one that was given at its default.
    """
    whole = inspect.signature(fit)
    shown = whole.replace(parameters=[p for p in whole.parameters.values() if p.name != "_project"])

    @functools.wraps(fit)
    def wrapper(*arguments: _P.args, **options: _P.kwargs) -> _R:
        fitting = Fitting(dict(shown.bind(*arguments, **options).arguments))
        if unknown := sorted(fitting.arguments.keys() - shown.parameters.keys()):
            raise VlsslError(f"The project has the option {unknown[0]!r}, which is new. Upgrade vlssl.")
        return fit(**fitting.arguments, _project=fitting)  # type: ignore[call-arg,arg-type]

    wrapper.__signature__ = shown  # type: ignore[attr-defined]
    return wrapper
