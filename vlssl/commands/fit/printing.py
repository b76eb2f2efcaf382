"""What `fit` prints about its result."""

from pathlib import Path

from rich.table import Column, Table

from vlssl.commands.fit.diagnostics import flagged_note
from vlssl.commands.fit.results import FitResult
from vlssl.evaluation.fast_model import FastModel
from vlssl.evaluation.summary import LABELS, MODEL, NAMES, TEACHER, Comparison, FitSummary
from vlssl.models.task import MultiLabel
from vlssl.project import result_folder
from vlssl.project.pool_table import POOL
from vlssl.runtime.console import say, warn

_HEADINGS = {MODEL: "this model", TEACHER: "probe", NAMES: "names only", LABELS: "labels only"}
# The fields of a summary that hold scores, the most trustworthy first, and what each was measured on.
_MEASURED_ON = {"test": "test", "val": "validation", "estimate": "held-out labelled"}
_DISTILLED = ("small", "fast")  # the students of --small and of --max-loss


def print_result(result: FitResult, *, is_of_sample: bool) -> None:
    """Print the scores beside the baselines', and then the notes and warnings on the data.

    The classes' shares of a large pool's sample are left out, since it favours the rare ones.
    """
    _print_scores(result.summary)
    if result.data.groups_are_recognised and not result.summary.comparisons():
        say("If the groups above are no real groups, give --group-column none.")
    if result.summary.choice:
        _print_choice(result.summary)
    if result.summary.fast:
        say(_candidates_table(result.summary.fast))
        say(" ".join(result.summary.fast.sentences()))
    if result.summary.student in _DISTILLED:
        _print_cost(result.summary)
    if flagged := flagged_note(result):
        say(flagged)
    if not is_of_sample and (shares := result.summary.shares_remark()):
        say(shares)
    for note in result.notes:
        say(note)
    if shift := result.summary.shift_remark():
        how = "" if result.data.multi_label else ": `vlssl suggest` and `vlssl label` ask about them first"
        warn(f"{shift} Label some of them{how}.")
    for warning in result.warnings:
        warn(warning)


def print_where_models_are(result: FitResult, folder: Path) -> None:
    """Name the folders of the saved model, and of its teacher or its tuned rival if there is one."""
    say(f"\nThe model is in {folder}, and its predictions for the unlabelled images in {folder / POOL}.")
    if result.summary.student in _DISTILLED:
        model = folder / result_folder.MODEL
        size = sum(file.stat().st_size for file in model.rglob("*.safetensors"))
        say(f"To deploy it, copy only {model}. Its weights take {size / 1e6:.1f} MB.")
    if result.model is not result.probe_model:
        say(f"The probe is in {folder / result_folder.PROBE}. Every command can open either model.")
    elif result.summary.choice:
        say(f"The tuned model is in {folder / result_folder.TUNING}. Every command can open either model.")


def _print_scores(summary: FitSummary) -> None:
    """Print a table for each set of images on which the model was measured."""
    probe = summary.probe or summary
    _print_why_unmeasured(probe)
    headings = _HEADINGS | ({MODEL: summary.student} if summary.student else {})
    for comparison in summary.comparisons():
        preamble = "There is no test set. " if comparison.key == "estimate" else ""
        say(f"\n{preamble}{comparison.title}:")
        say(_table(comparison, headings))
        if remark := comparison.first.remark():
            say(remark)
    if estimate := summary.estimate or probe.estimate:
        low, high = estimate.interval
        say(
            f"The accuracy is likely between {low:.0%} and {high:.0%}, "
            "if new images are like the labelled ones."
        )
    say(f"The model's confidence is {summary.calibration()[1]}.")
    if switch := probe.switch:
        caveat = ", and it makes the estimate a little too high" if probe.estimate else ""
        say(
            f"This model uses only the {probe.baseline}. On {switch.images:,} held-out labels those alone "
            f"had {switch.baseline_accuracy:.1%}, and the semi-supervised model "
            f"{switch.semi_supervised_accuracy:.1%}. With few labels such a lead can be chance{caveat}."
        )


def _print_why_unmeasured(summary: FitSummary) -> None:
    """If the labels are too few to measure or calibrate the model, say so."""
    if summary.task != MultiLabel.kind:
        if not summary.test and not summary.estimate:
            say(
                "\nThere is no test set, and the labels are too few to estimate the accuracy. "
                "Give --test, or label at least eight images, with two or more in each class that are not "
                "near copies or in one group."
            )
        return
    if not summary.multi_label:
        say(
            "\nNo test image has a class, and the labels are too few to estimate the precision. "
            "Label eight or more images, of two or more groups, or give --test."
        )
    if not summary.calibrated_on:
        say(
            "With so few labels, the scores rank the images, but the thresholds are little more than a guess."
        )


def _candidates_table(fast: FastModel) -> Table:
    figures = [Column(title, justify="right") for title in ("speed, about", "points lost")]
    table = Table(Column("\nEach candidate on its own", overflow="fold"), *figures, box=None, pad_edge=False)
    for each in fast.candidates:
        table.add_row(each.describe(), f"{each.estimated_speed_up:.1f}x", f"{each.expected_loss:.1f}")
    return table


def _print_cost(summary: FitSummary) -> None:
    """Compare the speed and the accuracy of a distilled model with those of its teacher, the probe."""
    assert summary.probe
    if summary.images_per_second and summary.probe.images_per_second:
        say(
            f"Here the {summary.student} model classifies {summary.images_per_second:.1f} images a second, "
            f"and the probe in float32 {summary.probe.images_per_second:.1f}, so it is "
            f"{summary.images_per_second / summary.probe.images_per_second:.1f} times as fast."
        )
    key = next((key for key in _MEASURED_ON if getattr(summary, key)), None)
    if key:
        student, teacher = getattr(summary, key), getattr(summary.probe, key)
        change = _describe_change(student.accuracy - teacher.accuracy)
        say(f"Compared with the probe, it {change} on the {student.images:,} {_MEASURED_ON[key]} images.")
    if summary.agreement is not None and key != "test":
        say(
            f"On unlabelled images that it did not learn from, it differs from the probe for "
            f"{1 - summary.agreement:.0%}. Photos from another day or place may cost more. See --test."
        )
    elif not key:
        say("The images are too few to tell how much accuracy it loses against the probe. Give --test.")


def _describe_change(difference: float) -> str:
    """A difference between two accuracies, each from 0 to 1, in words."""
    if difference == 0:
        return "keeps the accuracy"
    verb = "gains" if difference > 0 else "loses"
    return f"{verb} {100 * abs(difference):.1f} points of accuracy"


def _print_choice(summary: FitSummary) -> None:
    """Say whether --tune kept the tuned model or the probe, and why."""
    choice = summary.choice
    assert choice and summary.probe
    if choice.images:
        say(
            f"\nOn {choice.images:,} held-out labels the tuned model had {choice.tuned_accuracy:.1%}, "
            f"and the probe {choice.probe_accuracy:.1%}."
        )
    if choice.kept == "tuned":
        say(
            f"That is a clear lead, so the tuned model is kept. Here it classifies "
            f"{summary.images_per_second:.1f} images a second, and the probe "
            f"{summary.probe.images_per_second:.1f}. "
            f"They agree on {summary.agreement:.1%} of the training images."
        )
        return
    why = "Tuning brought no clear lead" if choice.images else "Too few labels could be held out"
    say(f"{why}, so the probe is kept. For a fast model, see --max-loss.")
    if choice.tuned_test:
        say(f"The tuned model's test figures, which played no part in the choice: {choice.tuned_test}.")


def _table(comparison: Comparison, headings: dict[str, str]) -> Table:
    """One column for each classifier, with the classes that the first one finds hardest."""
    first, results = comparison.first, list(comparison.results.values())
    columns = [Column(headings[name], justify="right", no_wrap=True) for name in comparison.results]
    table = Table(Column(overflow="fold"), *columns, box=None, pad_edge=False)
    for title in first.headline():
        table.add_row(title.lower(), *(f"{result.headline()[title]:.1%}" for result in results))
    weakest = [name for name in first.weakest() if first.by_class()[name] < 1]
    if weakest:
        table.add_row("weakest classes (images)")
    for name in weakest:
        table.add_row(f"  {name} ({first.counts[name]:,})")
        for title in first.class_figures():
            values = [result.class_figures().get(title, {}).get(name) for result in results]
            table.add_row(f"    {title}", *("-" if value is None else f"{value:.0%}" for value in values))
    return table
