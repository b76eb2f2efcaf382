"""Train an image classifier from a few labels, many unlabelled images and the names of the classes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vlssl.runtime import __version__ as __version__
from vlssl.runtime.errors import VlsslError

if TYPE_CHECKING:
    from vlssl.models.classifier import Classifier, Prediction, load
    from vlssl.workflows.evaluate import evaluate
    from vlssl.workflows.export.workflow import export
    from vlssl.workflows.fit.workflow import fit
    from vlssl.workflows.from_python.functions import run_recipe, run_study
    from vlssl.workflows.from_python.outcomes import RunResult, StudyResult
    from vlssl.workflows.inspect import Inspection, inspect
    from vlssl.workflows.report.workflow import report
    from vlssl.workflows.suggest.workflow import suggest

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
    **dict.fromkeys(("Classifier", "Prediction", "load"), "vlssl.models.classifier"),
    **dict.fromkeys(("Inspection", "inspect"), "vlssl.workflows.inspect"),
    **dict.fromkeys(("run_recipe", "run_study"), "vlssl.workflows.from_python.functions"),
    **dict.fromkeys(("RunResult", "StudyResult"), "vlssl.workflows.from_python.outcomes"),
    "evaluate": "vlssl.workflows.evaluate",
    **{name: f"vlssl.workflows.{name}.workflow" for name in ("export", "fit", "report", "suggest")},
}


def __getattr__(name: str) -> Any:
    """These are imported on first use, so that `vlssl --help` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'vlssl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
