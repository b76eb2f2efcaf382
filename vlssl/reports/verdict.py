"""Whether to trust a fit's model, in words. docs/fit.md lists the rules."""

from dataclasses import dataclass
from typing import Literal

from vlssl.data.collection import counted, some
from vlssl.evaluation.intervals import wilson
from vlssl.evaluation.multi_label_scores import MultiLabelScores, RankingScores
from vlssl.evaluation.scores import Scores
from vlssl.evaluation.summary import LABELS, MODEL, NAMES, TEACHER, Comparison, Summary

# Rules of thumb, for an accuracy, a recall, a precision or an average precision.
POOR = 0.7  # below this, a model or a class is often wrong
GOOD = 0.9
MAX_INTERVAL_WIDTH = 0.2  # a wider 95% interval says too little
MIN_IMAGES_WITHOUT_INTERVAL = 50  # for a figure that has none, such as a test set's mean average precision
_NOTABLE_GAP = 0.03  # between the accuracy and the balanced accuracy
_CLASSES_NAMED = 3
_MEASURED_ON = {"test": "test image", "val": "validation image", "estimate": "labelled image"}


@dataclass(frozen=True)
class Verdict:
    """A headline and the sentences that support it.

    Attributes:
        trust: Whether to rely on the model.
        needs_labels: Whether more labels are the best way forward.
        is_imprecise: Whether too few images measured the model.
    """

    trust: Literal["no", "partly", "yes"]
    headline: str
    reasons: list[str]
    needs_labels: bool
    is_imprecise: bool = False


def verdict(summary: Summary, classes: list[str]) -> Verdict:
    """Judge the model by the most trustworthy of its measurements."""
    comparisons = summary.comparisons()
    if not comparisons:
        return _unmeasured(summary)
    measured = comparisons[0]
    result, interval = measured.first, _interval(summary, measured)
    by_class = result.by_class()
    weak = [name for name in result.weakest(len(by_class)) if by_class[name] < POOR]
    unmeasured = [name for name in classes if name not in by_class]
    # The mean over classes counts too, so that one large class cannot hide the others.
    figure = min(_main_figure(result), _mean_over_classes(result))
    is_of_probe = MODEL not in measured.results  # a tuned model is not cross-validated
    if interval:
        is_imprecise = interval[1] - interval[0] > MAX_INTERVAL_WIDTH
    else:
        is_imprecise = result.images < MIN_IMAGES_WITHOUT_INTERVAL

    reasons = [_figure_in_words(measured, interval)]
    if shift := summary.shift_remark():
        reasons.append(shift)
    if weak:
        shown = [result.describe_class(name) for name in weak]
        reasons.append(f"{'The probe' if is_of_probe else 'It'} is weak on {some(shown, _CLASSES_NAMED)}.")
    if unmeasured:
        reasons.append(f"No image measured it on {some(unmeasured, _CLASSES_NAMED)}.")
    reasons += [*_beside_others(summary, measured), *(summary.cautions or []), *_calibration(summary)]

    trust: Literal["no", "partly", "yes"] = "partly"
    if is_of_probe and summary.choice and (summary.choice.tuned_accuracy or 0) >= POOR:
        headline = "Check this model's answers: no test set has measured it since it was tuned."
    elif figure < POOR:
        trust, headline = "no", "Do not rely on this model yet: it was often wrong."
    elif _has_unmeasured_source(summary):
        headline = "Check this model's answers: some of your images are unlike those that measured it."
    elif summary.cautions:
        headline = "Check this model's answers: its accuracy may be lower than it looks."
    elif is_imprecise:
        headline = "Check this model's answers: too few images have measured it."
    elif weak or unmeasured:
        headline = f"Check this model's answers: some classes are {'weak' if weak else 'not measured'}."
    elif figure < GOOD:
        headline = "Check this model's answers: it is mostly right, but mistakes are common."
    elif measured.key != "test":
        headline = "This model looks good, but no test set has confirmed that."
    else:
        trust, headline = "yes", "You can rely on this model for images like its test images."
    lacks_labels = measured.key == "estimate" and bool(is_imprecise or unmeasured)
    lacks_labels |= _has_unmeasured_source(summary)
    return Verdict(trust, headline, reasons, figure < GOOD or bool(weak) or lacks_labels, is_imprecise)


def _has_unmeasured_source(summary: Summary) -> bool:
    """Whether some training images are of a source that neither the labels nor the test set represent."""
    return summary.shift is not None and not summary.shift.tested


def _unmeasured(summary: Summary) -> Verdict:
    if summary.labelled:
        reason = (
            f"There is no test set, and with {counted(summary.labelled, 'label')} too few can be set aside "
            "to check the model. Near copies, and the images of one group, count as one."
        )
    else:
        reason = (
            "No image has a label, so the model goes by the class names and the unlabelled images. "
            "Nothing here can show whether the names mislead it."
        )
    headline = "Do not rely on this model yet: it has not been measured."
    reasons = [reason, *filter(None, [summary.shift_remark()]), *_calibration(summary)]
    return Verdict("no", headline, reasons, needs_labels=True)


def _interval(summary: Summary, measured: Comparison) -> tuple[float, float] | None:
    """The 95% interval of the first of the headline figures."""
    result = measured.first
    if not isinstance(result, Scores):
        return (summary.multi_label or {})[measured.key].interval
    return getattr(result, "interval", None) or wilson(result.accuracy, result.images)


def _figure_in_words(measured: Comparison, interval: tuple[float, float] | None) -> str:
    result = measured.first
    images = counted(result.images, _MEASURED_ON[measured.key])
    if measured.key == "estimate":
        images += ", each hidden from it in turn"
    if isinstance(result, Scores):
        subject = "It" if MODEL in measured.results else "The probe, which taught this tuned model,"
        text = f"{subject} was right on {result.accuracy:.0%} of {images}."
    else:
        text = (
            f"It gave exactly the right classes to {result.exact:.0%} of {images}. Its mean average "
            f"precision is {result.mean_average_precision:.0%}, where 100% would mean that the images "
            "with a class always score above those without it."
        )
    if interval:
        low, high = interval
        text += f" On more such images, expect that figure to lie between {low:.0%} and {high:.0%}."
    mean = _mean_over_classes(result)
    if mean < _main_figure(result) - _NOTABLE_GAP:
        if isinstance(result, Scores):
            text += f" With every class counting equally, it is {mean:.0%}."
        else:
            text += f" Its F1 score, which falls with every class that it misses or adds, is {mean:.0%}."
    return text


def _main_figure(result: Scores | RankingScores) -> float:
    return result.accuracy if isinstance(result, Scores) else result.mean_average_precision


def _mean_over_classes(result: Scores | MultiLabelScores) -> float:
    return result.balanced_accuracy if isinstance(result, Scores) else result.macro_f1


def _beside_others(summary: Summary, measured: Comparison) -> list[str]:
    """How the model compares with its teacher, its tuned rival, and any baseline that beats it."""
    figures = {name: _main_figure(result) for name, result in measured.results.items()}
    own = _main_figure(measured.first)
    sentences = []
    if MODEL in figures and TEACHER in figures:
        kind = "tuned" if summary.choice else "fast" if summary.fast else "small"
        sentences.append(
            f"This is the {kind} model. The probe, which is the ordinary model that taught it, "
            f"was right on {figures[TEACHER]:.0%}."
        )
    if summary.fast:
        sentences += summary.fast.sentences()
    if choice := summary.choice:
        if choice.kept == "tuned":
            sentences.append(
                f"The tuned model was kept because it had {choice.tuned_accuracy:.0%} on "
                f"{counted(choice.images, 'label')} that neither model saw, against the probe's "
                f"{choice.probe_accuracy:.0%}."
            )
        else:
            sentences.append("Tuning was not shown to help, so this is the model from before tuning.")
    for name in (NAMES, LABELS):
        if round(figures.get(name, 0), 2) > round(own, 2):
            sentences.append(f"A simpler classifier, from the {name.lower()}, had {figures[name]:.0%}.")
    return sentences


def _calibration(summary: Summary) -> list[str]:
    passed, phrase = summary.calibration()
    return [] if passed else [f"Its confidence is {phrase}."]
