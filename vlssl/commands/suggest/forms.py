"""A round as a table, as Label Studio tasks or as sorted copies. None of them replaces a person's answers."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vlssl.commands.sorting import SortedFolder
from vlssl.commands.suggest import tasks
from vlssl.commands.suggest.candidates import Candidates, Picks, Suggestion
from vlssl.commands.suggest.earlier_rounds import DEFAULT_TABLE, is_among, remember_copies
from vlssl.inference.table import rounded, with_types
from vlssl.options.suggest import SuggestOptions
from vlssl.readers.common.walking import is_clutter
from vlssl.readers.tables.guesses import SUGGESTION_COLUMNS
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing, together
from vlssl.storage.overwriting import guard, is_free, numbered
from vlssl.storage.tables import SHEET_SUFFIXES, Record, in_every_format, write_table
from vlssl.storage.written import is_unedited, mark_as_written

CHECKED = "checked"  # within a class's folder, the place for the guesses that a person confirms
_FILE_SUFFIXES = (*SHEET_SUFFIXES, ".json")  # the last is for Label Studio's tasks


class Round(NamedTuple):
    """A round that has been written."""

    size: int
    output: Path
    instructions: str  # how to answer
    answers: str  # what to give to --labels afterwards


def suggestion_record(suggestion: Suggestion) -> Record:
    """Its row of the table, with an empty label to fill in."""
    confidence = None if suggestion.confidence is None else rounded(suggestion.confidence)
    return {"path": suggestion.path, "label": None, "guess": suggestion.guess, "confidence": confidence}


def _is_unused(path: Path) -> bool:
    """Whether a table or a list of tasks is just as vlssl wrote it, or a folder is empty."""
    if path.suffix.lower() in _FILE_SUFFIXES:
        return is_unedited(path)
    return all(is_clutter(entry.name) for entry in path.iterdir())


def _is_answered(table: Path, answered: Sequence[str]) -> bool:
    return any(is_among(file, answered) for file in [table, *in_every_format(table)])


def check_output(options: SuggestOptions, answered: Sequence[str] = ()) -> Path:
    """Where to write, settled before any long work. The default steps aside for earlier rounds."""
    output = options.output
    if output is None:
        free = (path for path in numbered(DEFAULT_TABLE) if is_free(path, _is_unused))
        output = next(path for path in free if not _is_answered(path, answered))
    looks_like_a_file = output.suffix[1:].isalpha() and not os.path.isdir(output)
    if looks_like_a_file and output.suffix.lower() not in _FILE_SUFFIXES:
        raise VlsslError(
            f"Cannot write a {output.suffix} file. Give -o a table ({', '.join(SHEET_SUFFIXES)}), "
            "FILE.json for Label Studio, or a folder."
        )
    if options.local_files and output.suffix.lower() != ".json":
        raise VlsslError("--local-files is for Label Studio's tasks. Add -o FILE.json.")
    refusal = "an unused round, so it may hold your labels", "Give -o a new name for this round."
    guard(output, _is_unused, *refusal)
    if output.suffix.lower() == ".json":
        guard(output.with_suffix(".xml"), is_unedited, *refusal)
    return output


def write(options: SuggestOptions, candidates: Candidates, picks: Picks) -> Round:
    """Write the round in the form that the name of the output asks for."""
    # Checked again, since embedding gave somebody time to start filling it in.
    output = check_output(options, candidates.label_files)
    size = len(picks.suggestions)
    if output.suffix.lower() in SHEET_SUFFIXES:
        _write_table(output, picks)
        return Round(size, output, "Fill in the label column.", str(output))
    if output.suffix.lower() == ".json":
        interface = tasks.write_tasks(output, picks, options.local_files, candidates.source_paths)
        instructions = (
            f"Import it into a Label Studio project whose interface is {interface}, label, and export."
        )
        return Round(size, output, instructions, "EXPORTED_FILE")
    _write_copies(output, picks, candidates.source_paths)
    instructions = "Drag each image into the folder of its class, and delete any that you are unsure of."
    if any(suggestion.guess for suggestion in picks.suggestions):
        instructions += (
            f" If an image is in the right folder already, confirm it by dragging it into "
            f"`{CHECKED}` there. An image that you do not move is still a guess, and does not become a label."
        )
    return Round(size, output, instructions, str(output))


def _write_table(output: Path, picks: Picks) -> None:
    records = map(suggestion_record, picks.suggestions)
    with replacing(output) as draft:
        write_table(draft, with_types(SUGGESTION_COLUMNS), records, output.suffix)
        mark_as_written(draft)


def _write_copies(output: Path, picks: Picks, source_paths: Sequence[str]) -> None:
    remember_copies(output, picks.images)
    with together(output) as draft:
        folder = SortedFolder(draft, containers=source_paths)
        for name in picks.classes:  # also those that nothing is guessed to be, as places to drag to
            folder.class_folder(name)
        for index, suggestion in enumerate(picks.suggestions):
            (copy,) = folder.add(suggestion.path, picks.images.source(index), [suggestion.guess])
            if suggestion.guess:
                (copy.parent / CHECKED).mkdir(exist_ok=True)
