"""Suggestions as a table, as Label Studio tasks or as sorted copies. None replaces anybody's answers."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vlssl.commands.suggest import tasks
from vlssl.commands.suggest.earlier_rounds import DEFAULT, HEADER, is_among, remember
from vlssl.commands.suggest.next_fit import command
from vlssl.commands.suggest.picking import Picks, Pool
from vlssl.readers.folders import is_clutter
from vlssl.readers.sorted_copies import class_folder, place
from vlssl.readers.tables import write_csv
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import together
from vlssl.storage.overwriting import guard, is_free, numbered


class Round(NamedTuple):
    picks: Picks
    output: Path
    task: str  # how to answer
    answers: str  # what to give to --labels afterwards
    command: str | None  # the whole `vlssl fit` that does so, where it is known


def _is_unused(path: Path) -> bool:
    """Whether a table, a list of tasks or a folder holds no answer."""
    if path.suffix.lower() == ".json":
        return tasks.are_unanswered(path)
    if path.suffix.lower() != ".csv":
        return all(is_clutter(entry.name) for entry in path.iterdir())
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        rows = csv.reader(file)
        return next(rows, HEADER) == HEADER and all(len(row) == len(HEADER) and not row[1] for row in rows)


def check_output(output: Path | None, local_files: Path | None, answered: Sequence[str] = ()) -> Path:
    """Where to write, settled before any long work. The default steps aside for earlier rounds."""
    if output is None:
        output = next(p for p in numbered(DEFAULT) if is_free(p, _is_unused) and not is_among(p, answered))
    if (
        output.suffix.lower() not in (".csv", ".json")
        and output.suffix[1:].isalpha()
        and not os.path.isdir(output)
    ):
        raise VlsslError(f"Cannot write a {output.suffix} file. Give -o FILE.csv, FILE.json or a folder.")
    if local_files and output.suffix.lower() != ".json":
        raise VlsslError("--local-files is for Label Studio's tasks. Add -o FILE.json.")
    refusal = "an unused round, so it may hold your labels", "Give -o a new name for this round."
    guard(output, _is_unused, *refusal)
    if output.suffix.lower() == ".json":
        guard(output.with_suffix(".xml"), tasks.is_our_interface, *refusal)
    return output


def write(output: Path | None, pool: Pool, picks: Picks, local_files: Path | None) -> Round:
    # Checked again, since embedding gave somebody time to start filling it in.
    output = check_output(output, local_files, pool.labels)
    images, answers = picks.images, str(output)
    if output.suffix.lower() == ".csv":
        cells = [(guess[0], f"{guess[1]:.4f}") if guess else ("", "") for guess in picks.guesses]
        write_csv(output, HEADER, ((images.name(index), "", *pair) for index, pair in enumerate(cells)))
        task = "Fill in the label column."
    elif output.suffix.lower() == ".json":
        interface = tasks.write_tasks(output, picks, local_files)
        task = f"Import it into a Label Studio project whose interface is {interface}, label, and export."
        answers = "EXPORTED_FILE"
    else:
        remember(output, images)
        with together(output) as draft:
            for name in picks.classes:  # also those that nothing is guessed to be, as places to drag to
                class_folder(draft, name)
            for index, guess in enumerate(picks.guesses):
                place(class_folder(draft, guess and guess[0]), images.name(index), images.source(index))
        task = "Drag each image into the folder of its class, and delete any that you cannot tell."
    labels = [file for file in pool.labels if not is_among(Path(file), [*pool.taken, answers])] + [answers]
    return Round(picks, output, task, answers, command(pool.fit, labels))
