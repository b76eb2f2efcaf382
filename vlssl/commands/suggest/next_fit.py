"""The `vlssl fit` command that takes a round's answers in, with whatever no project remembers yet."""

import shlex
from pathlib import Path
from typing import Any

from vlssl.project.options import is_gone
from vlssl.reports.survey import Run
from vlssl.runtime.defaults import PROBE_ENCODERS, PROBE_PROMPT, SEED
from vlssl.storage.files import Place
from vlssl.storage.overwriting import unused

_DEFAULTS = {"encoders": list(PROBE_ENCODERS), "prompt": PROBE_PROMPT, "seed": SEED}
_FLAGS = {"encoders": "--encoder", "output": "-o"}


def arguments_of_run(run: Run, data: Place | None) -> dict[str, Any]:
    """A project remembers the rest. Empty if no fit made this model, or its images came from memory."""
    if not (project := run.project):
        return {}
    return {"source": str(project.folder), "moved_to": data if is_gone(project.options["source"]) else None}


def arguments_of_folder(source: str, **options: Any) -> dict[str, Any]:
    return {"source": source, "output": str(unused(Path("classifier"))), **options}


def command(arguments: dict[str, Any], labels: list[str]) -> str | None:
    """None where the command line cannot say it, as for descriptions that were given in Python."""
    if not arguments:
        return None
    options = arguments | {"labels": labels}
    if not isinstance(classes := options.get("classes"), str | None):
        if not isinstance(classes, list) or not all(isinstance(c, str) and "," not in c for c in classes):
            return None
        options["classes"] = ",".join(classes)
    words = ["vlssl", "fit", options.pop("source")]
    for name, value in options.items():
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False and value != _DEFAULTS.get(name):
            words += [word for own in (value if isinstance(value, list) else [value]) for word in (flag, own)]
    return shlex.join(map(str, words))
