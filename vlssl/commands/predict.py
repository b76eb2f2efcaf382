"""The table that `vlssl predict` writes, one row at a time."""

import csv
import io
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from vlssl.data.images import ImageInput
from vlssl.inference.classifier import Classifier, load
from vlssl.models.predictions import OUTSIDER_COLUMNS, Prediction, header, is_tag_header, row, tag_header
from vlssl.readers.guesses import CONFIRMED, NOT_YET
from vlssl.readers.reading import iter_images
from vlssl.readers.sorted_copies import class_folder, place
from vlssl.readers.tables import write_csv, write_rows
from vlssl.runtime import processes
from vlssl.runtime.console import track
from vlssl.runtime.errors import VlsslError
from vlssl.storage.overwriting import guard

_BATCHES_A_TURN = 4  # how much each process classifies before the launch pools its results


class Tally(NamedTuple):
    labelled: int = 0
    unsure: int = 0
    unreadable: int = 0
    outsiders: int = 0  # which count among the first two as well


def _is_untouched(path: Path) -> bool:
    """Whether `path` is a table of ours in which nobody has corrected, confirmed or filled in a label."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        rows: Iterator[list[str]] = csv.reader(file)
        columns = next(rows, None)
        if columns and tuple(columns[-2:]) == OUTSIDER_COLUMNS:
            columns, rows = columns[:-2], (cells[:-2] for cells in rows)
        ours = header(max(1, (len(columns or ()) - 3) // 2))
        if columns and is_tag_header(columns):
            end, ours = columns.index(CONFIRMED) + 1, columns[: columns.index(CONFIRMED) + 1]
            columns, rows = ours, (cells[:end] for cells in rows)
        if columns is None or columns not in (ours, ours[:-1]):  # release 0.1 wrote no `confirmed`
            return columns is None
        least_kept, most_withheld = 2.0, -1.0
        for _, label, confidence, guess, *rest in rows:
            is_marked = columns[-1] == CONFIRMED and rest[-1:] != [NOT_YET if label else ""]
            if label not in ("", guess) or is_marked:
                return False
            if label:
                least_kept = min(least_kept, float(confidence))
            elif guess:
                most_withheld = max(most_withheld, float(confidence))
    return most_withheld < least_kept


def find_images(
    paths: Sequence[Path], sorted_into: Path | None, encoding: str | None = None
) -> Iterator[tuple[str, ImageInput]]:
    """The images under `paths`, without the copies that sorting puts in the walk's way."""
    if not any(map(os.path.lexists, paths)):
        raise VlsslError(f"There is nothing at {paths[0].absolute()}. Give images, folders or a table.")
    copies = sorted_into and sorted_into.resolve()
    if any(path.resolve() == copies for path in paths):
        raise VlsslError(f"Cannot sort {sorted_into} into itself. Give --sort-into another folder.")

    def is_copy(name: str, path: Path) -> bool:
        if not copies or not copies.is_relative_to(path.resolve()):
            return False
        return Path(name).parent.resolve().is_relative_to(copies)

    return (
        (name, image)
        for path in paths
        for name, image in iter_images(path, encoding)
        if not is_copy(name, path)
    )


def classify(
    model: Classifier, images: Iterator[tuple[str, ImageInput]]
) -> Iterator[tuple[ImageInput, Prediction]]:
    """Each image with its result, in order, on every process of a launch. They share the work."""
    while turn := list(islice(images, _BATCHES_A_TURN * model.batch_size * processes.count())):
        own = list(model.stream_named(turn[index] for index in processes.own_share(len(turn))))
        results = [result for part in processes.collect(own) for result in part]
        yield from ((image, result) for (_, image), result in zip(turn, results, strict=True))


def _print(columns: list[str], rows: Iterator[list[Any]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes as in a file, in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    write_rows(sys.stdout, columns, rows, ending="\n")


def write_predictions(
    folder: Path,
    paths: Sequence[Path],
    output: Path | None,
    top_k: int,
    min_confidence: float,
    sort_into: Path | None,
    link: bool,
    device: str,
    encoding: str | None = None,
) -> Tally:
    """All of `vlssl predict`. Memory does not grow with the number of images."""
    if link and not sort_into:
        raise VlsslError("--link says how to sort. Add --sort-into FOLDER.")
    if output:
        what = "a table that `vlssl predict` wrote and nobody has edited"
        guard(output, _is_untouched, what, "Give -o another file name, or delete it.")
    if sort_into:
        guard(sort_into, Path.is_dir, "a folder", "Give --sort-into another name.")
    images = find_images(paths, sort_into, encoding)
    if (first := next(images, None)) is None:
        raise VlsslError(f"Found no images in {', '.join(map(str, paths))}. Check the path.")
    model = load(folder, device)
    top_k = min(top_k, len(model.classes))
    columns = tag_header(model.classes) if model.multi_label else header(top_k, model.flags_outsiders)
    if model.multi_label and top_k > 1:
        raise VlsslError("A multi-label model's table has every class's score already. Leave out --top-k.")
    tally: Counter[str] = Counter()

    def rows() -> Iterator[list[Any]]:
        for image, result in classify(model, chain([first], images)):
            cells = row(result, model.classes, top_k, min_confidence)
            tally["unreadable" if result.error else "labelled" if cells[1] else "unsure"] += 1
            tally["outsiders"] += bool(result.outsider)
            if sort_into and not result.error and processes.is_main():
                for label in (result.labels if cells[1] else None) or [cells[1]]:
                    place(class_folder(sort_into, label), result.path, image, link=link)
            yield cells

    if not processes.is_main():
        for _ in rows():
            pass
    elif output:
        write_csv(output, columns, track(rows(), "Classifying"))
    else:
        _print(columns, rows())
    return Tally(**tally)
