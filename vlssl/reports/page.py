"""report.html: one file that works offline and runs no script."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from vlssl.data.collection import Data, ImageSet
from vlssl.evaluation.scores import Scores
from vlssl.evaluation.summary import MODEL, Summary
from vlssl.inference.model_card import HIDDEN_LABELS, facts
from vlssl.models.probe_head import OUTSIDER
from vlssl.probe.pipeline import solve_for
from vlssl.probe.solver import apply
from vlssl.project.suspects import recalled
from vlssl.reports import findings
from vlssl.reports.differences import from_controls
from vlssl.reports.matrix import confusions, matrix_svg
from vlssl.reports.pictures import svg_uri
from vlssl.reports.sample import affordable, draw, training_sample
from vlssl.reports.survey import Run, Survey, name_embeddings, run_data, survey, survey_readable
from vlssl.reports.tags import tag_contents
from vlssl.runtime import __version__, processes
from vlssl.runtime.console import warn
from vlssl.runtime.defaults import SEED
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import write_text
from vlssl.storage.overwriting import guard
from vlssl.training.description import describe_training

NAME = "report.html"
_MARK = b'<meta name="generator" content="vlssl'
_TEMPLATES = Environment(
    loader=PackageLoader("vlssl.reports", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _labelled(images: ImageSet) -> int:
    return int(np.count_nonzero(images.labels >= 0))


def _mistaken(run: Run, images: ImageSet, result: Scores, limit: int) -> Survey | None:
    """The held-out images of the classes that are confused most, among which to find examples."""
    confused = [run.model.classes.index(true) for true, _, _ in result.confusions[: findings.PAIRS]]
    chosen = draw(images, np.isin(images.labels, confused), limit)
    return survey_readable(run.model, chosen) if len(chosen) else None


def _review(run: Run, data: Data, seen: Survey) -> dict[str, Any]:
    """Suspects and outsiders, both of which take every label. A tuned model leaves them to its probe."""
    probe = run.probe()
    if probe is not run:
        seen = survey(probe.model, data.train)
    if _labelled(seen.images) < _labelled(data.train):
        return {}
    model, data = probe.model, replace(data, train=seen.images)
    suspects, scores = recalled(run.record, data), model.outsider_scores_of(seen.features)
    if suspects is None or not model.flags_outsiders:
        suspects, text = [], name_embeddings(model)
        if _labelled(seen.images) or any(own is not None for own in text):
            solution = solve_for(data, model.encoders, seen.features, text, SEED)
            suspects = solution.suspects
            if not model.flags_outsiders and solution.head.guard:
                scores = apply(solution.head.outsider_scores, seen.features)  # type: ignore[arg-type]
    pool = (seen.images.labels < 0) & ~data.others(seen.images)
    return {
        "suspects": findings.suspects(seen, data.classes, suspects),
        "outsiders": findings.outsiders(seen, data.classes, np.where(pool, scores, np.nan)),
        "flagged": int((scores[pool] > OUTSIDER).sum()) if model.flags_outsiders else None,
        "learnt_labels": not probe.is_probe,
    }


def _remarks(run: Run, data: Data, seen: Survey) -> list[str]:
    remarks = []
    total, labelled, shown = len(data.train), _labelled(data.train), _labelled(seen.images)
    before = run.summary.labelled, run.summary.unlabelled
    if None not in before and before != (labelled, total - labelled):
        remarks.append(
            f"The model learnt from {before[0]:,} labelled and {before[1]:,} unlabelled images. The pictures "
            f"come from {labelled:,} and {total - labelled:,}, and the accuracy from when it was made."
        )
    if len(seen.images) < total:
        remarks.append(
            f"To be quick, this page looks at a sample: {len(seen.images) - shown:,} of the "
            f"{total - labelled:,} unlabelled and {shown:,} of the {labelled:,} labelled images. "
            f"For all of them, run vlssl report with --sample {total}."
        )
    return remarks


def _summary(run: Run) -> Summary:
    """The run's own. Its recipe says what it was trained with, even where the summary does not."""
    if not (recipe := run.record.get("recipe")):
        return run.summary
    return run.summary.model_copy(update={"trained_with": describe_training(recipe)})


def _frame(run: Run, data: Data | None) -> dict[str, Any]:
    return {
        "title": run.folder.resolve().name,
        "version": __version__,
        "encoders": [encoder.name for encoder in run.model.encoders],
        "facts": facts(run.model, _summary(run)),
        "data": data,
    }


def _contents(run: Run, data: Data | None, sample: int | None) -> dict[str, Any]:
    model, measured = run.model, run.summary.comparisons()
    if model.multi_label:
        shown = survey(model, training_sample(data.train, sample or sys.maxsize)) if data else None
        remarks = _remarks(run, data, shown) if data and shown else []
        return _frame(run, data) | tag_contents(run, data, shown) | {"remarks": remarks}
    # A tuned model's probe may have an estimate where the model has none. Those mistakes are not its own.
    key, result = next(((c.key, c.results[MODEL]) for c in measured if MODEL in c.results), ("", None))
    page: dict[str, Any] = {"remarks": [HIDDEN_LABELS] if run.summary.read_hidden_labels else []}
    seen = tested = None
    if data:
        limit = sample or (sys.maxsize if run.is_probe else affordable(model))
        seen = survey_readable(model, training_sample(data.train, limit))
        if result and key != "estimate":
            tested = _mistaken(run, getattr(data, key), result, max(1, limit // 3))
        page["remarks"] += _remarks(run, data, seen)
        page |= {"uncertain": findings.least_certain(seen, model.classes), **_review(run, data, seen)}
    if folder := run.training_folder:
        from vlssl.reports import history, laboratory  # a probe's page needs no matplotlib

        page["curves"] = history.curves(folder)
        page["similarities"] = history.similarities(folder, model.classes, seen)
        page["tokens"] = history.tokens(folder, model, seen) if seen else []
        page["lab"] = laboratory.laboratory(folder, data.train if data else None)
    page |= _frame(run, data)
    return page | {
        "comparisons": measured,
        "trained_with": _summary(run).training_by_row(),
        "differences": from_controls(run.summary),
        "thirds": run.summary.recall_by_third(),
        "measured_on": {"test": "Test", "val": "Validation", "estimate": "Held out"}.get(key),
        "classes": findings.class_rows(model.classes, result, data.train.labels if data else None, seen),
        "matrix": result
        and result.confusions
        and svg_uri(matrix_svg(confusions(result, model.classes)).encode()),
        "pairs": findings.confused_pairs(model.classes, result, seen, tested),
    }


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(1000) or not file.tell()


def write_report(
    run: Run,
    output: Path | None = None,
    *,
    data: Data | str | None = None,
    sample: int | None = None,
    encoding: str | None = None,
) -> Path:
    """`data` is the run's data, or a source of other images. Without any, the page shows the rest."""
    output = output or run.folder / NAME
    guard(output, _is_report, "a report", "Give -o another file name.")
    absent = []
    if not isinstance(data, Data):
        try:
            data = run_data(run, data, encoding)
        except VlsslError as error:
            if data is not None:
                raise
            absent = [f"This page has no pictures. {error}"]
            warn(absent[0])
    page = _contents(run, data, sample)
    page["remarks"] += absent
    # A file's name need not be valid UTF-8.
    template = _TEMPLATES.get_template("tags.html" if run.model.multi_label else "page.html")
    html = template.render(page).encode(errors="surrogateescape")
    if processes.is_main():
        write_text(output, html.decode(errors="replace"))
    return output
