"""Train an image classifier from a few labels, many unlabelled images and the names of the classes.

With a folder that has one subfolder of photos for each class:

    import vlssl

    model = vlssl.fit("photos")
    model.save("birds")
    for prediction in vlssl.load("birds").predict("new_photos"):
        print(prediction.path, prediction.label, prediction.confidence)

Fitting and using a classifier:
    inspect      Show how a folder, table or archive is read, before any training.
    fit          Fit a classifier on frozen encoders, from labelled and unlabelled images.
    load         Load a saved model, as a `Classifier`.
    evaluate     Measure a model on labelled images.
    audit        Label a random sample, to learn a whole batch's accuracy and class counts.
    threshold    Make a class meet a target precision or recall.
    suggest      Choose the images that are most worth labelling next.
    open_pool    Search a pool by a text or by images, and label what is found.
    report       Write an HTML report on a model.
    export       Write a model for use without vlssl, such as in ONNX.

Research on semi-supervised methods:
    bank         Build a bank of class-name embeddings, and compare text models.
    run_recipe   Train one recipe.
    run_study    Compare variants of a recipe over several seeds.

A fault in the input or the set-up raises `VlsslError`, whose message names the cause and the cure.
`help(vlssl.fit)` describes a function's arguments, and `vlssl --help` the command line.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vlssl.runtime import __version__ as __version__
from vlssl.runtime.errors import VlsslError

if TYPE_CHECKING:
    from vlssl.commands.audit.audits import Audit
    from vlssl.commands.audit.command import audit
    from vlssl.commands.bank import bank
    from vlssl.commands.evaluate import evaluate
    from vlssl.commands.export.command import export
    from vlssl.commands.fit.command import fit
    from vlssl.commands.inspect import Inspection, inspect
    from vlssl.commands.report import report
    from vlssl.commands.research.functions import run_recipe, run_study
    from vlssl.commands.research.results import RunResult, StudyResult
    from vlssl.commands.search import Pool, open_pool
    from vlssl.commands.suggest.command import suggest
    from vlssl.commands.threshold.command import threshold
    from vlssl.inference.classifier import Classifier, Prediction, load

__all__ = [
    "Audit",
    "Classifier",
    "Inspection",
    "Pool",
    "Prediction",
    "RunResult",
    "StudyResult",
    "VlsslError",
    "audit",
    "bank",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "load",
    "open_pool",
    "report",
    "run_recipe",
    "run_study",
    "suggest",
    "threshold",
]

# The module of each public name. They are imported on first use, so that `vlssl --help` needs no torch.
_MODULES = {
    "Audit": "vlssl.commands.audit.audits",
    "Classifier": "vlssl.inference.classifier",
    "Inspection": "vlssl.commands.inspect",
    "Pool": "vlssl.commands.search",
    "Prediction": "vlssl.inference.classifier",
    "RunResult": "vlssl.commands.research.results",
    "StudyResult": "vlssl.commands.research.results",
    "audit": "vlssl.commands.audit.command",
    "bank": "vlssl.commands.bank",
    "evaluate": "vlssl.commands.evaluate",
    "export": "vlssl.commands.export.command",
    "fit": "vlssl.commands.fit.command",
    "inspect": "vlssl.commands.inspect",
    "load": "vlssl.inference.classifier",
    "open_pool": "vlssl.commands.search",
    "report": "vlssl.commands.report",
    "run_recipe": "vlssl.commands.research.functions",
    "run_study": "vlssl.commands.research.functions",
    "suggest": "vlssl.commands.suggest.command",
    "threshold": "vlssl.commands.threshold.command",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'vlssl' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
