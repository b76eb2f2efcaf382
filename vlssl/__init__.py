"""Train an image classifier from a few labels, many unlabelled images and the names of the classes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vlssl.runtime import __version__ as __version__
from vlssl.runtime.errors import VlsslError

if TYPE_CHECKING:
    from vlssl.commands.evaluate import evaluate
    from vlssl.commands.export.command import export
    from vlssl.commands.fit.command import fit
    from vlssl.commands.inspect import Inspection, inspect
    from vlssl.commands.report import report
    from vlssl.commands.research.functions import run_recipe, run_study
    from vlssl.commands.research.outcomes import RunResult, StudyResult
    from vlssl.commands.suggest.command import suggest
    from vlssl.inference.classifier import Classifier, Prediction, load

__all__ = [
    "Classifier",
    "Inspection",
    "Prediction",
    "RunResult",
    "StudyResult",
    "VlsslError",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "load",
    "report",
    "run_recipe",
    "run_study",
    "suggest",
]

_HOMES = {
    **dict.fromkeys(("Classifier", "Prediction", "load"), "vlssl.inference.classifier"),
    **dict.fromkeys(("Inspection", "inspect"), "vlssl.commands.inspect"),
    **dict.fromkeys(("run_recipe", "run_study"), "vlssl.commands.research.functions"),
    **dict.fromkeys(("RunResult", "StudyResult"), "vlssl.commands.research.outcomes"),
    "evaluate": "vlssl.commands.evaluate",
    "report": "vlssl.commands.report",
    **{name: f"vlssl.commands.{name}.command" for name in ("export", "fit", "suggest")},
}


def __getattr__(name: str) -> Any:
    """These are imported on first use, so that `vlssl --help` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'vlssl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
