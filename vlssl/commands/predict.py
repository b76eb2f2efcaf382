"""`vlssl predict`: a table of predictions, written one row at a time, and optionally sorted copies."""

import io
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vlssl.commands.found_images import FoundImages
from vlssl.commands.heatmap_folder import HeatmapFolder, check_heatmap_folder
from vlssl.commands.sorting import SortedFolder
from vlssl.commands.time_left import showing_progress
from vlssl.data.collection import NONE_OF_THESE, counted
from vlssl.data.images import ImageInput, UnreadableImage
from vlssl.features.extractor import CacheUse
from vlssl.features.progress import Progress, no_progress
from vlssl.inference.classifier import Classifier, NamedImage, open_classifier
from vlssl.inference.drift import DriftMonitor
from vlssl.inference.model_folder import Freeze, model_folder
from vlssl.inference.predictions import Prediction
from vlssl.inference.table import with_types
from vlssl.options.predict import PredictOptions
from vlssl.readers.context import Context
from vlssl.readers.tables.guesses import holds_only_guesses
from vlssl.readers.tables.table import read_sheet
from vlssl.runtime import processes
from vlssl.runtime.console import inform, warn
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.quoting import visible
from vlssl.storage.atomic import replacing
from vlssl.storage.csv_files import write_rows
from vlssl.storage.overwriting import guard, unused
from vlssl.storage.tables import Record, check_table_name, csv_cells, write_table
from vlssl.storage.written import is_unedited, mark_as_written

BATCHES_PER_EXCHANGE = 4  # how much each process classifies before a launch gathers its results
BATCH_GROWTH = 4  # how many times larger each of the first batches is than the last
HEATMAP_COLUMN = "heatmap"


@dataclass
class PredictionCounts:
    """How many images got each kind of result."""

    labelled: int = 0
    unsure: int = 0  # below the minimum confidence, or marked for review
    to_review: int = 0  # those of the unsure that the model's thresholds leave to a person
    unreadable: int = 0
    outsiders: int = 0  # flagged as out of distribution, and also counted as labelled or unsure
    left_as_arranged: int = 0  # not sorted again, because a person has worked on their copies
    drift: DriftMonitor = field(default_factory=DriftMonitor)

    def add(self, prediction: Prediction, has_label: bool) -> None:
        if prediction.error:
            self.unreadable += 1
        elif has_label:
            self.labelled += 1
        else:
            self.unsure += 1
        self.to_review += prediction.review
        self.outsiders += bool(prediction.outsider)
        self.drift.add(prediction.outsider_score, prediction.shifted)


def _askable_by_name(folder: Path) -> Path:
    """The model's folder or, for a fast model that has left out the image-text encoder, its probe's."""
    from vlssl.project.result_folder import MODEL, PROBE  # which a plain prediction need not wait for

    own = model_folder(folder)
    probe = own.parent / PROBE
    if own.name != MODEL or not probe.is_dir():
        return folder
    model = open_classifier(own, "cpu", freeze=Freeze.ALL)
    if not model.info.get("fast") or model.text_stage.text_side:
        return folder
    inform(f"The fast model cannot be asked by name, so the slower probe in {probe} answers.")
    return probe


def write_predictions(folder: Path, paths: Sequence[Path], options: PredictOptions) -> PredictionCounts:
    """Classify images as a stream, so that their number does not matter for memory.

    Args:
        folder: The model's folder.
        paths: Images, folders of them, or tables of paths.
        options: What to write, and where.
    """
    output, sort_into, top_k = options.output, options.sort_into, options.top_k
    if output:
        check_table_name(output)
        _check_replaceable(output)
    if sort_into:
        guard(sort_into, Path.is_dir, "a folder", "Give --sort-into another name.")
    if options.heatmaps:
        check_heatmap_folder(options.heatmaps, [*paths, sort_into] if sort_into else paths)
    found = FoundImages(paths, sort_into, options.encoding)
    images = iter(found)
    first = next(images, None)
    if first is None:
        raise VlsslError(f"Found no images in {', '.join(map(str, paths))}. Check the path.")
    model = open_classifier(
        folder if options.classes is None else _askable_by_name(folder),
        options.device,
        text_model_folder=options.text_model_folder,
        freeze=Freeze.ALL,
        fast=options.fast,
    )
    if options.classes is not None:
        model = model.among(options.classes, options.encoding)
    if model.multi_label and top_k > 1:
        raise VlsslError("A multi-label model's table has every class's score already. Leave out --top-k.")
    columns = model.schema.columns(top_k)
    counts = PredictionCounts()
    sorted_folder = None
    if sort_into and processes.is_main():
        sorted_folder = SortedFolder(sort_into, link=options.link, containers=paths)
    heatmap_folder = None
    if options.heatmaps and processes.is_main():
        heatmap_folder = HeatmapFolder(options.heatmaps, containers=paths)
        columns.append(HEATMAP_COLUMN)

    def rows(progress: Progress) -> Iterator[Record]:
        for image, prediction in classify(model, chain([first], images), progress):
            record = prediction.to_dict(top_k=top_k, min_confidence=options.min_confidence)
            has_label = record["label"] is not None
            counts.add(prediction, has_label)
            if sorted_folder and not prediction.error:
                copies = sorted_folder.add(prediction.path, image, _folders_for(prediction, has_label))
                counts.left_as_arranged += not copies
            if heatmap_folder:
                record[HEATMAP_COLUMN] = _draw(model, image, prediction, heatmap_folder)
            yield record
        if not counts.labelled and not counts.unsure:
            raise VlsslError(
                f"Found {counted(counts.unreadable, 'file')}, and could read none as an image. "
                f"The last is {prediction.path}: {prediction.error}. Check the path and the files."
            )

    # Rows that are printed on a terminal would tear a bar.
    with showing_progress(found.count, may_draw=bool(output) or not sys.stdout.isatty()) as progress:
        if not processes.is_main():
            for _ in rows(progress):
                pass
        elif output:
            _write_table(output, columns, rows(progress))
        else:
            _print_table(columns, rows(progress))
    return counts


def classify(
    model: Classifier, images: Iterator[NamedImage], progress: Progress = no_progress
) -> Iterator[tuple[ImageInput, Prediction]]:
    """Each image with its prediction, in order, on every process of a launch. They share the work.

    The batches grow from a single image, so that the first row does not wait for many others.
    """
    size = 1
    while batch := list(islice(images, size * processes.count())):
        share = (batch[index] for index in processes.local_range(len(batch)))
        parts = processes.collect(list(model.stream_named(share, CacheUse.READ_WRITE)))
        for (_, image), prediction in zip(batch, chain.from_iterable(parts), strict=True):
            yield image, prediction
        progress(len(batch))
        size = min(BATCH_GROWTH * size, BATCHES_PER_EXCHANGE * model.batch_size)


def _folders_for(prediction: Prediction, has_label: bool) -> Sequence[str | None]:
    """The labels under which to sort an image. None stands for the folder of unlabelled images."""
    if prediction.is_set_aside:
        return [NONE_OF_THESE]
    if not has_label:
        return [None]
    return prediction.labels or [prediction.label]


def _draw(model: Classifier, image: ImageInput, prediction: Prediction, folder: HeatmapFolder) -> str | None:
    """Write an image's heat maps, and give the table's cell that names them."""
    if prediction.error:
        return None
    try:
        files = folder.add(prediction.path, image, model.heatmaps_of(image, prediction=prediction))
    except UnreadableImage as error:  # it has changed since it was classified
        warn(f"Drew no heat map. {error}")
        return None
    return "; ".join(map(str, files))


def _holds_no_answers(path: Path) -> bool:
    try:
        return holds_only_guesses(read_sheet(path, Context()))
    except VlsslError:  # it is no table
        return False


def _check_replaceable(output: Path) -> None:
    what = "an unedited table from `vlssl predict`, so it may hold your work"
    cure = "Give -o another file name, or delete it."
    guard(output, lambda path: is_unedited(path) or _holds_no_answers(path), what, cure)


def _write_table(output: Path, columns: list[str], rows: Iterator[Record]) -> None:
    """An earlier table that may have been edited in any other way is kept under another name."""
    with replacing(output) as draft:
        write_table(draft, with_types(columns), rows, output.suffix)
        mark_as_written(draft)
        _check_replaceable(output)  # again, since somebody may have edited it while this one was made
        if output.exists() and not is_unedited(output):
            kept = unused(output.with_stem(f"{output.stem}-edited"))
            with replacing(kept) as copy:
                shutil.copy(output, copy)
            warn(f"The last {output} may hold your edits, so it is kept as {kept}.")


def _print_table(columns: list[str], rows: Iterator[Record]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes as in a file, in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", line_buffering=True)
    is_terminal = sys.stdout.isatty()  # a pipe gets the names as they are, so that they can be opened

    def shown(cells: Sequence[Any]) -> list[Any]:
        return [visible(cell) if is_terminal and isinstance(cell, str) else cell for cell in cells]

    write_rows(sys.stdout, shown(columns), (shown(csv_cells(row, columns)) for row in rows), ending="\n")
