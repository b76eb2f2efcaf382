"""report.html: one file that works offline and runs no script."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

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
from vlssl.project.result_folder import REPORT, REPORT_MODE
from vlssl.project.saved_model import SavedModel, model_data, name_embeddings
from vlssl.reports import findings, multi_label
from vlssl.reports.matrix import confusions, matrix_svg
from vlssl.reports.pictures import svg_uri
from vlssl.reports.sample import affordable, draw, training_sample
from vlssl.runtime import __version__, processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.overwriting import guard
from vlssl.storage.permissions import mode_of, restrict_to_sources
from vlssl.training.description import describe_training

NAME = REPORT
_MARK = b'<meta name="generator" content="vlssl'
_MEASURED_ON = {"test": "Test", "val": "Validation", "estimate": "Held out"}  # a column's heading
_TEMPLATES = Environment(
    loader=PackageLoader("vlssl.reports", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _count_labelled(images: ImageSet) -> int:
    return int(np.count_nonzero(images.labels >= 0))


def _confused_images(saved: SavedModel, images: ImageSet, result: Scores, limit: int) -> ScoredImages | None:
    """The held-out images of the classes that are confused most, among which to find examples."""
    confused = [saved.model.classes.index(true) for true, _, _ in result.confusions[: findings.PAIRS_SHOWN]]
    chosen = draw(images, np.isin(images.labels, confused), limit)
    return saved.score(chosen) if len(chosen) else None


def _data_quality(saved: SavedModel, data: Data, train: ScoredImages) -> dict[str, Any]:
    """Label errors and outsiders, both of which need every label. A student leaves them to its probe."""
    probe = saved.probe()
    if probe is not saved:
        train = probe.score(data.train)
    if _count_labelled(train.images) < _count_labelled(data.train):
        return {}
    data = replace(data, train=train.images)
    can_flag = probe.model.flags_outsiders
    errors, scores = stored_label_errors(saved.record, data), train.outsider_scores
    if errors is None or not can_flag:
        errors, names = [], name_embeddings(probe)
        if _count_labelled(train.images) or any(embeddings is not None for embeddings in names):
            problem = Problem(data, train.features, names, saved.class_prior(), saved.seed)
            solution = problem.solve_single_label()
            errors = solution.label_errors
            if not can_flag:
                scores = apply_to_features(solution.head.outsider_scores, train.features.arrays)
    is_pool = is_unanswered(data, train.images)
    return {
        "label_errors": findings.label_errors(train, data.classes, errors),
        "outsiders": findings.outsiders(train, data.classes, np.where(is_pool, scores, np.nan)),
        "flagged": int((scores[is_pool] > OUTSIDER_THRESHOLD).sum()) if can_flag else None,
        "learnt_labels": not probe.is_probe,
    }


def _remarks(saved: SavedModel, data: Data, train: ScoredImages) -> list[str]:
    remarks = []
    total, labelled, shown = len(data.train), _count_labelled(data.train), _count_labelled(train.images)
    before = saved.summary.labelled, saved.summary.unlabelled
    if None not in before and before != (labelled, total - labelled):
        remarks.append(
            f"The model learnt from {before[0]:,} labelled and {before[1]:,} unlabelled images. The pictures "
            f"come from {labelled:,} and {total - labelled:,}, and the accuracy from when it was made."
        )
    if len(train.images) < total:
        remarks.append(
            f"To be quick, this page looks at a sample: {len(train.images) - shown:,} of the "
            f"{total - labelled:,} unlabelled and {shown:,} of the {labelled:,} labelled images. "
            f"For all of them, run vlssl report with --sample {total}."
        )
    return remarks


def _described_summary(saved: SavedModel) -> Summary:
    """The recipe says what a model was trained with, even where an old summary does not."""
    recipe = saved.record.get("recipe")
    if not recipe:
        return saved.summary
    return saved.summary.model_copy(update={"trained_with": describe_training(recipe)})


def _contents(saved: SavedModel, data: Data | None, sample: int | None) -> dict[str, Any]:
    """The values for the template: those that every task shares, and then those of the model's task."""
    model, summary = saved.model, _described_summary(saved)
    comparisons = summary.comparisons()
    # A tuned model's probe may have an estimate where the model has none. Those mistakes are not the model's.
    measured = next((comparison for comparison in comparisons if MODEL in comparison.results), None)
    remarks = [HIDDEN_LABELS] if summary.read_hidden_labels else []
    remarks += summary.overlap_remarks()
    train, limit = None, 0
    if data:
        limit = sample or (sys.maxsize if saved.is_probe else affordable(model))
        train = saved.score(training_sample(data.train, limit))
        remarks += _remarks(saved, data, train)
    page = {
        "title": saved.folder.resolve().name,
        "version": __version__,
        "encoders": [encoder.name for encoder in model.encoders],
        "facts": facts(model, summary),
        "data": data,
        "remarks": remarks,
        "comparisons": comparisons,
        "trained_with": summary.training_by_row(),
        "measured_on": _MEASURED_ON[measured.key] if measured else None,
    }
    if model.multi_label:
        return page | multi_label.contents(saved, measured, data, train)
    return (
        page
        | _single_label_contents(saved, measured, data, train, limit)
        | _training_contents(saved, data, train)
    )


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
        "thirds": saved.summary.recall_by_third(),
        "classes": findings.class_rows(classes, result, data.train.labels if data else None, train),
        "matrix": matrix,
        "pairs": findings.confused_pairs(classes, result, train, held_out),
    }
    if data and train:
        page["uncertain"] = findings.least_certain(train, classes)
        page |= _data_quality(saved, data, train)
    return page


def _training_contents(saved: SavedModel, data: Data | None, train: ScoredImages | None) -> dict[str, Any]:
    folder = saved.training_folder
    if not folder:
        return {}
    from vlssl.reports import history, laboratory  # a probe's page needs no matplotlib

    return {
        "curves": history.curves(folder),
        "similarities": history.similarities(folder, saved.model.classes, train),
        "tokens": history.tokens(folder, saved.model, train) if train else [],
        "lab": laboratory.laboratory(folder, data.train if data else None, saved.model.conversion),
    }


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(1000) or not file.tell()


def write_report(
    saved: SavedModel,
    output: Path | None = None,
    *,
    data: Data | str | None = None,
    sample: int | None = None,
    encoding: str | None = None,
) -> Path:
    """`data` is the run's data, or a source of other images. Without any, the page shows the rest."""
    output = output or saved.folder / NAME
    guard(output, _is_report, "a report", "Give -o another file name.")
    absent = []
    if not isinstance(data, Data):
        try:
            data = model_data(saved, data, encoding)
        except VlsslError as error:
            if data is not None:
                raise
            absent = [f"This page has no pictures. {error}"]
            warn(absent[0])
    page = _contents(saved, data, sample)
    page["remarks"] += absent
    template = _TEMPLATES.get_template("multi_label.html" if saved.model.multi_label else "page.html")
    html = template.render(page).encode(errors="surrogateescape")  # a file's name need not be UTF-8
    if processes.is_main():
        with replacing(output) as draft:
            draft.write_text(html.decode(errors="replace"), encoding="utf-8")
            if isinstance(data, Data):  # whose thumbnails must be no more open than the images
                restrict_to_sources(draft, data.places())
            if REPORT_MODE in saved.record and output == saved.folder / NAME and not output.exists():
                draft.chmod(mode_of(draft) & saved.record[REPORT_MODE])
    return output
