"""The `vlssl fit` command that takes a round's answers in, with whatever no project remembers yet."""

import shlex
from pathlib import Path
from typing import Any

from vlssl.project.options import is_gone
from vlssl.project.project import Project
from vlssl.runtime.defaults import PROBE_ENCODERS, PROBE_PROMPT, SEED
from vlssl.storage.files import Place
from vlssl.storage.overwriting import unused

_DEFAULTS = {"encoders": list(PROBE_ENCODERS), "prompt": PROBE_PROMPT, "seed": SEED}
_FLAGS = {"encoders": "--encoder", "output": "-o"}


def arguments_for_project(project: Project, data: Place | None) -> dict[str, Any]:
    """The project remembers the rest. `data` is where its images are now."""
    return {"source": str(project.folder), "moved_to": data if is_gone(project.options["source"]) else None}


def arguments_for_folder(source: str, **options: Any) -> dict[str, Any]:
    return {"source": source, "output": str(unused(Path("classifier"))), **options}


def fit_command(arguments: dict[str, Any], labels: list[str]) -> str | None:
    """None where the command line cannot say it, as for descriptions that were given in Python."""
    if not arguments:
        return None
    options = arguments | {"labels": labels}
    classes = options.get("classes")
    if not isinstance(classes, str | None):
        if not isinstance(classes, list) or not all(isinstance(c, str) and "," not in c for c in classes):
            return None
        options["classes"] = ",".join(classes)
    words = ["vlssl", "fit", options.pop("source")]
    for name, value in options.items():
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False and value != _DEFAULTS.get(name):
            for item in value if isinstance(value, list) else [value]:
                words += [flag, item]
    return shlex.join(map(str, words))
