"""From the arguments of `vlssl label` to a session."""

import os
from pathlib import Path
from typing import Any

from vlssl.options.fit import FitOptions
from vlssl.project.project import Project
from vlssl.project.record import is_project
from vlssl.project.update import ProjectUpdate
from vlssl.readers.classes.none_of_these import for_fit, set_apart
from vlssl.readers.classes.prior import read_shares
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import as_path
from vlssl.text.bank import check_prompts
from vlssl.web.label.session import Session


def open_session(
    source: str, output: Path | None = None, device: str | None = None, **keywords: Any
) -> Session:
    """Start or open a project. Its options and labels change only if everything is in order.

    Args:
        source: A project, or the images for the project in `output`.
        output: The folder of the project.
        device: Where the model runs.
        **keywords: Other fields of `FitOptions`, which the project remembers.
    """
    given = FitOptions.of(output=output, device=device, **keywords)
    if not is_project(source):
        if given.output is None:
            raise VlsslError(f"{source} is not a project. To start one on these images, add -o FOLDER.")
    elif given.output and os.path.realpath(given.output) != os.path.realpath(as_path(source)):
        raise VlsslError(f"{source} is a project already, and its labels stay there. Leave out -o.")

    update = ProjectUpdate(source, given)
    options = update.options
    processes.start(options.device)
    if options.multi_label:
        raise VlsslError(
            f"The images of {update.folder} can have several classes each, but the page gives an image one. "
            "Correct its pool.csv, or give more labels to `vlssl fit` with --labels."
        )
    check_prompts([options.prompt])
    data = update.read(allow_no_classes=True)
    options = update.options
    say(set_apart(data, options.other).summary())
    if options.other is not None:
        for_fit(data, options.other)  # which refuses an unknown class
    if given.shares and data.classes:
        read_shares(given.shares, set_apart(data, options.other).classes, update.renamed_shares())
    return Session(Project.saved_from(update), options.device)
