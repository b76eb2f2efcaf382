"""report.html: one file that works offline and runs no script."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.data.collection import Data, ImageSet
from vlssl.evaluation.differences import from_controls
from vlssl.evaluation.scores import Scores
from vlssl.evaluation.summary import MODEL, Comparison, Summary
from vlssl.inference.classifier import ScoredImages
from vlssl.inference.model_card import HIDDEN_LABELS, facts
from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import OUTSIDER_THRESHOLD
from vlssl.probe.pipeline import Problem
from vlssl.project.label_errors import stored_label_errors
from vlssl.project.pool import is_unanswered
from vlssl.project.record import KIND, stored_place
from vlssl.project.result_folder import REPORT, REPORT_MODE
from vlssl.project.saved_model import SavedModel, model_data, name_embeddings
from vlssl.reports import findings, multi_label
from vlssl.reports.heatmaps import heatmaps
from vlssl.reports.matrix import confusions, matrix_svg
from vlssl.reports.next_steps import Advice, Situation, is_in_memory, next_steps
from vlssl.reports.pictures import svg_uri
from vlssl.reports.sample import affordable, draw, training_sample
from vlssl.reports.templates import TEMPLATES
from vlssl.reports.verdict import verdict
from vlssl.runtime import __version__, processes
from vlssl.runtime.console import warn
from vlssl.runtime.defaults import REPORT_HEATMAPS
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.quoting import shell_words
from vlssl.storage.atomic import replacing
from vlssl.storage.overwriting import guard
from vlssl.storage.permissions import mode_of, restrict_to_sources
from vlssl.training.description import describe_training

NAME = REPORT
_MARK = b'<meta name="generator" content="vlssl'
_MEASURED_ON = {"test": "Test", "val": "Validation", "estimate": "Held out"}  # a column's heading


def _count_labelled(images: ImageSet) -> int:
    return int(np.count_nonzero(images.labels >= 0))


def _confused_images(saved: SavedModel, images: ImageSet, result: Scores, limit: int) -> ScoredImages | None:
    """The held-out images of the classes that are confused most, among which to find examples."""
    confused = [saved.model.classes.index(true) for true, _, _ in result.confusions[: findings.PAIRS_SHOWN]]
    chosen = draw(images, np.isin(images.labels, confused), limit)
    return saved.score(chosen) if len(chosen) else None


def _with_flags(saved: SavedModel, probe: SavedModel, train: ScoredImages) -> ScoredImages:
    """A tuned model flags no outsiders, so its images get the outsider scores of its probe."""
    if saved.model.flags_outsiders or not probe.model.flags_outsiders:
        return train
    return replace(train, outsider_scores=probe.score_all(train.images).outsider_scores)


def _data_quality(saved: SavedModel, probe: SavedModel, data: Data, train: ScoredImages) -> dict[str, Any]:
    """Label errors and outsiders, both of which need every label. A student leaves the first to its probe."""
    by_probe = train if probe is saved else probe.score(data.train)
    if _count_labelled(by_probe.images) < _count_labelled(data.train):
        return {}
    data = replace(data, train=by_probe.images)
    can_flag = probe.model.flags_outsiders
    errors, ranked, scores = stored_label_errors(saved.record, data), train, train.outsider_scores
    if errors is None or not can_flag:
        errors, names = [], name_embeddings(probe)
        if _count_labelled(by_probe.images) or any(embeddings is not None for embeddings in names):
            problem = Problem(data, by_probe.features, names, saved.class_prior(), saved.seed)
            solution = problem.solve_single_label()
            errors = solution.label_errors
            if not can_flag:
                ranked = by_probe
                scores = apply_to_features(solution.head.outsider_scores, by_probe.features.arrays)
    is_pool = is_unanswered(data, ranked.images)
    return {
        "label_errors": findings.label_errors(by_probe, data.classes, errors),
        "outsiders": findings.outsiders(ranked, data.classes, np.where(is_pool, scores, np.nan)),
        "learnt_labels": not probe.is_probe,
    }


def _has_changed(summary: Summary, data: Data) -> bool:
    """Whether the numbers of labelled and unlabelled images differ from those that the model learnt from."""
    labelled = _count_labelled(data.train)
    before = summary.labelled, summary.unlabelled
    return None not in before and before != (labelled, len(data.train) - labelled)


def _remarks(saved: SavedModel, data: Data, train: ScoredImages, again: list[object] | None) -> list[Advice]:
    """`again` is the command that writes this page, if there is one."""
    remarks = []
    summary, labelled = saved.summary, _count_labelled(data.train)
    unlabelled = int(is_unanswered(data, data.train).sum())
    if _has_changed(summary, data):
        text = (
            f"The model learnt from {summary.labelled:,} labelled and {summary.pool_size:,} unlabelled "
            f"images. The pictures come from {labelled:,} and {unlabelled:,}, and the accuracy from when it "
            "was made."
        )
        remarks.append(Advice(text))
    if len(train.images) < len(data.train):
        text = (
            f"To be quick, this page looks at a sample: {int(is_unanswered(data, train.images).sum()):,} of "
            f"the {unlabelled:,} unlabelled and {_count_labelled(train.images):,} of the {labelled:,} "
            "labelled images."
        )
        if again:
            command = shell_words(*again, "--sample", len(data.train))
            remarks.append(Advice(f"{text} For all of them, run this.", command))
        else:
            remarks.append(Advice(f"{text} For all of them, give vlssl.report sample={len(data.train)}."))
    return remarks


def _heatmap_contents(
    saved: SavedModel,
    train: ScoredImages,
    names: list[str],
    n_heatmaps: int,
    again: list[object] | None,
) -> dict[str, Any]:
    """The heat maps of the classes `names`, and how to get any beyond `n_heatmaps`."""
    drawn = heatmaps(saved.model, train, names, n_heatmaps)
    more = None
    if drawn.shown < drawn.wanted:
        text = f"To be quick, this page has {drawn.shown or 'none'} of its {drawn.wanted} heat maps."
        if again:
            command = shell_words(*again, "--heatmaps", drawn.wanted)
            more = Advice(f"{text} For all of them, run this.", command)
        else:
            more = Advice(f"{text} For all of them, give vlssl.report heatmaps={drawn.wanted}.")
    return {"heatmaps": drawn, "more_heatmaps": more}


def _conclusion(saved: SavedModel, data: Data | None, page: dict[str, Any]) -> dict[str, Any]:
    """Whether to trust a fit's model, and what to do next, given the rest of its `page`."""
    found = Situation()
    if data:
        found = Situation(
            unlabelled=int(is_unanswered(data, data.train).sum()),
            label_errors=len(page.get("label_errors", ())),
            flagged=page.get("flagged") or 0,
            has_changed=_has_changed(saved.summary, data),
        )
    judged = verdict(saved.summary, saved.model.classes)
    return {"verdict": judged, "steps": next_steps(saved, data, judged, found)}


def _described_summary(saved: SavedModel) -> Summary:
    """The recipe says what a model was trained with, even where an old summary does not."""
    recipe = saved.record.get("recipe")
    if not recipe:
        return saved.summary
    return saved.summary.model_copy(update={"trained_with": describe_training(recipe)})


def _contents(
    saved: SavedModel,
    data: Data | None,
    sample: int | None,
    again: list[object] | None,
    n_heatmaps: int,
) -> dict[str, Any]:
    """The values for the template: those that every task shares, and then those of the model's task."""
    model, summary = saved.model, _described_summary(saved)
    comparisons = summary.comparisons()
    # A tuned model's probe may have an estimate where the model has none. Those mistakes are not the model's.
    measured = next((comparison for comparison in comparisons if MODEL in comparison.results), None)
    is_fit = summary.kind == KIND
    remarks = [Advice(HIDDEN_LABELS)] if summary.read_hidden_labels else []
    in_verdict = (summary.cautions or []) if is_fit else []
    remarks += [Advice(text) for text in summary.overlap_remarks() if text not in in_verdict]
    train, limit = None, 0
    if data:
        limit = sample or (sys.maxsize if saved.is_probe else affordable(model))
        train = saved.score(training_sample(data.train, limit))
        remarks += _remarks(saved, data, train, again)
    page: dict[str, Any] = {
        "title": saved.folder.resolve().name,
        "version": __version__,
        "encoders": [encoder.name for encoder in model.encoders],
        "facts": facts(saved.model, summary),
        "data": data,
        "remarks": remarks,
        "comparisons": comparisons,
        "trained_with": summary.training_by_row(),
        "measured_on": _MEASURED_ON[measured.key] if measured else None,
    }
    if model.multi_label:
        page |= multi_label.contents(saved, measured, data, train)
    else:
        page |= _single_label_contents(saved, measured, data, train, limit)
        page |= _training_contents(saved, data, train)
    if train and processes.is_main():
        page |= _heatmap_contents(saved, train, [row.name for row in page["classes"]], n_heatmaps, again)
    return page | _conclusion(saved, data, page) if is_fit else page


def _single_label_contents(
    saved: SavedModel, measured: Comparison | None, data: Data | None, train: ScoredImages | None, limit: int
) -> dict[str, Any]:
    classes = saved.model.classes
    result: Scores | None = measured.results[MODEL] if measured else None
    held_out = matrix = None
    if data and result and measured and measured.key != "estimate":
        held_out = _confused_images(saved, getattr(data, measured.key), result, max(1, limit // 3))
    if result and result.confusions:
        matrix = svg_uri(matrix_svg(confusions(result, classes)).encode())
    page: dict[str, Any] = {
        "differences": from_controls(saved.summary),
        "thirds_remark": saved.summary.thirds_remark(),
        "matrix": matrix,
        "shares_remark": saved.summary.shares_remark(),
        "precision_remark": result.remark() if result else None,
    }
    pool = np.zeros(0, int)
    if data and train:
        probe = saved.probe()
        train = _with_flags(saved, probe, train)
        is_unlabelled = is_unanswered(data, train.images)
        is_flagged = is_unlabelled & (train.outsider_scores > OUTSIDER_THRESHOLD)
        pool = np.flatnonzero(is_unlabelled & ~is_flagged)
        can_flag = saved.model.flags_outsiders or probe.model.flags_outsiders
        page |= {
            "none_of_these": int(data.others(data.train).sum()),
            "flagged": int(is_flagged.sum()) if can_flag else None,
            "flagged_by": "The model" if saved.model.flags_outsiders else "The probe that taught this model",
            "uncertain": findings.least_certain(train, pool, classes),
        }
        if saved.summary.shift:
            by_probe = train if probe is saved else probe.score_all(train.images)
            page["shifted"] = findings.shifted(train, probe.model.is_shifted(by_probe.features), classes)
        page |= _data_quality(saved, probe, data, train)
    return page | {
        "classes": findings.class_rows(classes, result, data.train.labels if data else None, train, pool),
        "pairs": findings.confused_pairs(classes, result, train, pool, held_out),
    }


def _training_contents(saved: SavedModel, data: Data | None, train: ScoredImages | None) -> dict[str, Any]:
    folder = saved.training_folder
    if not folder:
        return {}
    from vlssl.reports import history, laboratory, training_verdict  # a probe's page needs no matplotlib

    page: dict[str, Any] = {
        "curves": history.curves(folder),
        "similarities": history.similarities(folder, saved.model.classes, train),
        "tokens": history.tokens(folder, saved.model, train) if train else [],
        "lab": laboratory.laboratory(folder, data.train if data else None, saved.model.conversion),
    }
    if saved.summary.kind == "train" and saved.record.get("recipe"):  # and not a fit's tuned model
        page["verdict"] = training_verdict.training_verdict(saved.summary, saved.record["recipe"])
        page["steps"] = training_verdict.training_steps(folder, saved.summary, saved.record)
    return page


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(1000) or not file.tell()


def _report_command(
    saved: SavedModel, output: Path | None, data: object, encoding: str | None
) -> list[object] | None:
    """The words that write this page again from any folder, or None if something is only in memory."""
    source = None if isinstance(data, Data) else data  # which is then the run's own
    if is_in_memory(saved) or (source is not None and not stored_place(source)):
        return None
    options = {
        "-o": output and os.path.abspath(output),
        "--data": stored_place(source),
        "--encoding": encoding,
    }
    words: list[object] = ["vlssl", "report", os.path.abspath(saved.folder)]
    return words + [word for flag, value in options.items() if value for word in (flag, value)]


def write_report(
    saved: SavedModel,
    output: Path | None = None,
    *,
    data: Data | str | None = None,
    sample: int | None = None,
    encoding: str | None = None,
    n_heatmaps: int = REPORT_HEATMAPS,
) -> Path:
    """`data` is the run's data, or a source of other images. Without any, the page shows the rest."""
    again = _report_command(saved, output, data, encoding)
    output = output or saved.folder / NAME
    guard(output, _is_report, "a report", "Give -o another file name.")
    absent = []
    if not isinstance(data, Data):
        try:
            data = model_data(saved, data, encoding)
        except VlsslError as error:
            if data is not None:
                raise
            absent = [Advice(f"This page has no pictures. {error}")]
            warn(absent[0].text)
    page = _contents(saved, data, sample, again, n_heatmaps)
    page["remarks"] += absent
    template = TEMPLATES.get_template("multi_label.html" if saved.model.multi_label else "page.html")
    html = template.render(page).encode(errors="surrogateescape")  # a file's name need not be UTF-8
    if processes.is_main():
        with replacing(output) as draft:
            draft.write_text(html.decode(errors="replace"), encoding="utf-8")
            if isinstance(data, Data):  # whose thumbnails must be no more open than the images
                restrict_to_sources(draft, data.places())
            if REPORT_MODE in saved.record and output == saved.folder / NAME and not output.exists():
                draft.chmod(mode_of(draft) & saved.record[REPORT_MODE])
    return output
