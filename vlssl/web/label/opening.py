"""From the arguments of `vlssl label` to a session."""

import os
from pathlib import Path
from typing import Any

from vlssl.project.labels_file import LABELS
from vlssl.project.options import is_gone, is_project, read_options, write_options
from vlssl.project.project import Project
from vlssl.readers.class_prior import read_shares
from vlssl.readers.none_of_these import for_fit, set_apart
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import remove
from vlssl.text.bank import class_texts
from vlssl.web.label.session import Session


def _project(source: str, output: Path | None, options: dict[str, Any]) -> Project:
    if not is_project(source):
        if output is None:
            raise VlsslError(f"{source} is no project. To start one on these images, add -o FOLDER.")
        if os.path.isabs(source) or source.startswith(("~", ".")):  # any other may name a public data set
            _require(os.path.abspath(os.path.expanduser(source)), "Check the path.")
        return Project.create(output, source, **options)
    project = Project(source)
    if output is not None and output.resolve() != project.folder.resolve():
        raise VlsslError(f"{source} is a project already, and its labels stay there. Leave out -o.")
    _require(
        images := project.options["source"], f"If the images have moved, run: vlssl label IMAGES -o {source}"
    )
    return Project.create(source, images, **options)


def _require(source: str, cure: str) -> None:
    if is_gone(source):
        raise VlsslError(f"There is nothing at {source}. {cure}")


def open_session(source: str, output: Path | None = None, device: str = DEVICE, **options: Any) -> Session:
    """`source` is a project, or images for the project in `output`. `options` are `fit`'s, and are kept."""
    processes.start(device)
    class_texts([], options.get("prompt") or "{}")  # a bad prompt is refused before the project keeps it
    output = output and output.expanduser()
    is_new = output is not None and not os.path.lexists(output)
    before = read_options(folder) if is_project(folder := output or Path(source).expanduser()) else None
    try:
        project = _project(source, output, options)
        if project.options.get("multi_label"):
            raise VlsslError(
                f"{project.folder} has several tags an image, and the page gives each one class."
            )
        say((data := project.data()).summary())
        if (other := project.options.get("other")) is not None:
            data = for_fit(data, other)[0]
        if options.get("shares") and data.classes:
            read_shares(options["shares"], set_apart(data).classes, project.state().renamed)
        return Session(project, device)
    except BaseException:
        if output and is_new and not (output / LABELS).exists():  # a failed start leaves no folder behind
            remove(output)
        elif before and read_options(folder) != before:  # and no option that would fail the next one too
            write_options(folder, before)
        raise
