"""What a fitted model is worth, as a summary and in words. Nothing here changes the model."""

from rich.table import Column, Table
from torch import nn

from vlssl.data.collection import Data, ImageSet
from vlssl.evaluation.estimate import Estimate
from vlssl.evaluation.scores import Scores, scores
from vlssl.evaluation.summary import LABELS, MODEL, NAMES, TEACHER, CrossValidated, FitSummary
from vlssl.models.encoders.details import parts_of
from vlssl.probe.baselines import labels_only, names_only
from vlssl.probe.pipeline import Probe
from vlssl.probe.solver import probabilities
from vlssl.probe.space import Features
from vlssl.runtime.console import say
from vlssl.storage.run_folder import FORMAT

_COLUMNS = {MODEL: "this model", TEACHER: "probe", NAMES: "names only", LABELS: "labels only"}


def assess(probe: Probe, data: Data, val: Features, test: Features) -> FitSummary:
    """The probe's summary, given the features of the validation and the test images."""
    labels, classes, device = data.train.labels, data.classes, probe.model.device

    def scored(head: nn.Module | None, features: Features, images: ImageSet) -> Scores | None:
        if head is None or not len(images):
            return None
        return scores(probabilities(head.to(device), features, device).argmax(1), images.labels, classes)

    tested, solution = len(data.test) > 0, probe.solution
    parts = [parts_of(encoder) for encoder in probe.model.encoders]
    plain = labels_only(probe.features, labels, len(classes), parts) if tested else None
    return FitSummary(
        format=FORMAT,
        kind="fit",
        classes=len(classes),
        labelled=int((labels >= 0).sum()),
        unlabelled=int((labels < 0).sum()),
        calibrated_on="held-out labels" if solution.calibrated else None,
        val=scored(probe.model.head, val, data.val),
        test=scored(probe.model.head, test, data.test),
        names_only=scored(names_only(probe.features, probe.text, parts), test, data.test),
        labels_only=scored(plain, test, data.test),
        estimate=None if tested else cross_validated(solution.estimate, data),
        baseline=solution.baseline,
        shares={name: round(float(share), 4) for name, share in zip(classes, solution.shares, strict=True)},
    )


def cross_validated(held: Estimate | None, data: Data) -> CrossValidated | None:
    if held is None:
        return None
    own, plain = (scores(p, held.labels, data.classes) for p in (held.predictions, held.labels_only))
    named = None if held.names_only is None else scores(held.names_only, held.labels, data.classes)
    return CrossValidated(**dict(own), interval=held.interval, names_only=named, labels_only=plain)


def announce(summary: FitSummary) -> None:
    """Print the verdict of a probe, or of a small or tuned model beside its probe."""
    probe = summary.probe or summary
    if not probe.test and not probe.estimate:
        say(
            "\nThere is no test set, and the labels are too few to estimate the accuracy. "
            "Label two or more images a class, no near copies or of one group, and eight or more in all. "
            "Or give --test."
        )
    for key, title, results in summary.comparisons():
        say(f"\n{'There is no test set. ' if key == 'estimate' else ''}{title}:")
        say(_table(results, _COLUMNS | {MODEL: summary.student} if summary.student else _COLUMNS))
    if estimate := summary.estimate or probe.estimate:
        say(
            "The accuracy is likely between {:.0%} and {:.0%}, "
            "if new images are like the labelled ones.".format(*estimate.interval)
        )
    if probe.baseline:
        say(
            f"On held-out labels the {probe.baseline} alone did clearly better, so the model uses only those."
        )


def _table(results: dict[str, Scores], titles: dict[str, str]) -> Table:
    """One column a classifier, with the recall of the classes that the first finds hardest."""
    columns = [Column(titles[name], justify="right", no_wrap=True) for name in results]
    table, everyone = Table(Column(overflow="fold"), *columns, box=None, pad_edge=False), [*results.values()]
    table.add_row("accuracy", *(f"{own.accuracy:.1%}" for own in everyone))
    table.add_row("balanced accuracy", *(f"{own.balanced_accuracy:.1%}" for own in everyone))
    if weakest := [name for name in everyone[0].weakest() if everyone[0].recall[name] < 1]:
        table.add_row("weakest classes (images)")
    for name in weakest:
        table.add_row(
            f"  {name} ({everyone[0].counts[name]:,})", *(f"{own.recall[name]:.0%}" for own in everyone)
        )
    return table
