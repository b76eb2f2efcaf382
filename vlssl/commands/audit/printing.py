"""What `vlssl audit` prints and writes: the results, and the next step."""

import json
from math import ceil, floor
from pathlib import Path

from rich.table import Column, Table
from rich.text import Text

from vlssl.commands.audit.audits import Audit
from vlssl.commands.audit.releasing import RELEASED
from vlssl.commands.audit.results import AuditResults, Estimate
from vlssl.commands.audit.sheets import how_to_answer
from vlssl.commands.audit.tallies import FIGURES
from vlssl.data.collection import counted
from vlssl.project.audit_folder import FORMAT
from vlssl.project.record import is_project
from vlssl.runtime.console import say
from vlssl.runtime.quoting import shell_words
from vlssl.storage.files import check_suffix, write_json
from vlssl.storage.overwriting import guard

_EXACT_DIGITS = 6  # any further ones are rounding errors


def print_heading(audit: Audit) -> None:
    record = audit.stored()
    batch = "the pool" if record.source is None else record.source or "a batch in memory"
    say(
        f"{audit.name}, drawn on {record.drawn.astimezone():%Y-%m-%d}: {record.size:,} of the "
        f"{counted(audit.batch_size, 'image')} of {batch}, with {counted(len(record.answers), 'answer')}."
    )


def print_results(audit: Audit, results: AuditResults) -> None:
    say("\nIn the whole batch, with 95% intervals:")
    say(f"Accuracy: {results.accuracy.as_percent()}")
    if results.accuracy_on_new_groups:
        say(f"Accuracy to expect on new groups: {results.accuracy_on_new_groups.as_percent()}")
    headings = ("Predicted", "True count", "Precision", "Recall")
    columns = [Column(heading, justify="right", overflow="fold") for heading in headings]
    table = Table(Column("Class", overflow="fold"), *columns, box=None, pad_edge=False)
    for row in results.classes:
        cells = [f"{row.predicted:,}", _cell(row.count), _cell(row.precision, "%"), _cell(row.recall, "%")]
        table.add_row(Text(row.name), *cells)
    say("")
    say(table)
    say("\nPrecision: of the images predicted as the class, the share that are right.")
    say("Recall: of the images that truly are of the class, the share that were found.")
    for note in results.notes:
        say(f"Note: {note}")
    if audit.is_outdated():
        say(
            "Note: The model has changed since the draw. The true counts still hold, but the other figures "
            "are the earlier model's. To audit the new one, add --new."
        )


def _cell(estimate: Estimate | None, unit: str = "") -> str:
    """Such as `92% (85-97)`, which is short enough for 80 columns. The bounds are rounded outwards."""
    if estimate is None:
        return ""
    scale = 100 if unit == "%" else 1
    value = "?" if estimate.value is None else f"{scale * estimate.value:,.0f}{unit}"
    low, high = (round(scale * bound, _EXACT_DIGITS) for bound in (estimate.low, estimate.high))
    return f"{value} ({floor(low):,}-{ceil(high):,})"


def print_labels_needed(audit: Audit, width: float, name: str | None) -> None:
    n_answers = len(audit.stored().answers)
    whose = f"the {{}} of {name!r}" if name else "the {} of every class"
    lines = []
    for figure in FIGURES:
        subject = "the accuracy" if figure == "accuracy" else whose.replace("{}", figure, 1)
        if figure == "count":
            subject += f" (±{width / 2 * audit.batch_size:,.0f} images)"
        needed = audit.labels_needed(width, figure, name)
        if needed is None:
            answer = "out of reach while so many images are skipped"
        else:
            answer = f"about {needed:,} more (-n {n_answers + needed})" if needed else "no more"
        lines.append(f"  {subject}: {answer}")
    say(f"\nLabels needed for intervals {100 * width:g} points wide:")
    say("\n".join(lines))


def print_next_step(audit: Audit, model: Path, sheet: Path | None) -> None:
    """`sheet` is the one to fill in, if some images have no answer."""
    command = shell_words("vlssl", "audit", str(model), "--name", audit.name)
    if sheet:
        say(f"\nLook at each image in {sheet}, from the top down, and fill in its label.")
        multi_label = audit.stored().multi_label
        say(how_to_answer(audit.classes, multi_label=multi_label))
        if is_project(model) and not multi_label:
            say(f"Or answer under Audit on the page: {shell_words('vlssl', 'label', str(model))}")
        say(f"Then run: {command}")
    elif not audit.is_released:
        say(f"\nTo see what narrower intervals take: {command} --width 5%")
        say(f"No fit learns from these labels until you end the audit: {command} --release")


def print_release(audit: Audit, model: Path, count: int) -> None:
    say(f"\nReleased {counted(count, 'label')}.")
    if is_project(audit.folder.parents[1]):
        project = model if is_project(model) else audit.folder.parents[1]
        say(f"To learn from them, run: {shell_words('vlssl', 'fit', str(project))}")
    else:
        say(f"To learn from them, give `vlssl fit` {shell_words('--labels', str(audit.folder / RELEASED))}")


def check_results_file(file: Path) -> None:
    def is_results(path: Path) -> bool:
        return not path.stat().st_size or {*json.loads(path.read_bytes())} == {
            "format",
            *AuditResults.model_fields,
        }

    check_suffix(file, "The results", ".json")
    guard(file, is_results, "the results of `vlssl audit`", "Give --json another file name.")


def write_results(file: Path, results: AuditResults) -> None:
    write_json(file, {"format": FORMAT, **results.as_json()})
