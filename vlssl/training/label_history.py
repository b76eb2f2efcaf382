"""history.parquet: the pseudo-labels that each unlabelled image was given during the run."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vlssl.data.collection import UNLABELLED
from vlssl.data.corruptions import OUTSIDE
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_format
from vlssl.training.hidden_labels import Split

FORMAT = 2  # format 1 has no column `student`
HISTORY = "history.parquet"
FEWEST_PERIODS, MOST_PERIODS = 20, 50  # that a run is divided into
# A turn is one appearance of an image in a batch. Step 0 marks a period in which the image had none.
# `student` is the class that the student itself predicted, or UNLABELLED where that was not recorded.
TURN = np.dtype([("step", "i4"), ("label", "i4"), ("confidence", "f4"), ("weight", "f4"), ("student", "i4")])
USED = 0.5  # the weight from which a pseudo-label counts as used


@dataclass(frozen=True)
class History:
    """The run in equal periods, and each followed image's first turn in each."""

    classes: list[str]
    steps: int
    unlabelled: int  # how many there are in the pool; the followed images may be a sample of them
    digests: np.ndarray
    truth: np.ndarray
    turns: np.ndarray  # periods × images


def _text(names: list[str]) -> list[str]:
    return [name.encode(errors="replace").decode() for name in names]  # a file's name need not be UTF-8


class HistoryRecorder:
    """Records each followed image's first turn in each period, and at most `rows` turns in all.

    A later turn never replaces an earlier one, so a run that resumes from step `start` gets the same history.
    """

    def __init__(self, folder: Path, split: Split, steps: int, rows: int, start: int) -> None:
        self.path = folder / HISTORY
        self.split = split
        self.steps = steps
        self.pool = split.data.train
        unlabelled = np.flatnonzero((self.pool.labels < 0) | (split.label_share == 1))
        periods = min(steps, MOST_PERIODS, max(FEWEST_PERIODS, rows // len(unlabelled)))
        # The pool is in order of its images' hashes, so the first are a random sample.
        self.followed = unlabelled[: rows // periods]
        self.unlabelled = len(unlabelled)
        self.column = np.full(len(self.pool), -1)
        self.column[self.followed] = np.arange(len(self.followed))
        self.turns = np.zeros((periods, len(self.followed)), TURN)
        if start:
            self._resume(start)

    def _resume(self, step: int) -> None:
        try:
            earlier = read_history(self.path).turns
            self.turns[:, : earlier.shape[1]] = earlier
        except (VlsslError, ValueError) as error:
            warn(f"The history starts again from step {step:,}. {error}")
        self.turns[self.turns["step"] > step] = 0

    def add(self, step: int, index: np.ndarray, *values: np.ndarray) -> None:
        """`values` are the pseudo-labels, confidences, weights and predictions of the images at `index`."""
        period = self.turns[(step - 1) * len(self.turns) // self.steps]
        columns, first = np.unique(self.column[index], return_index=True)
        new = (columns >= 0) & (period["step"][columns] == 0)
        period["step"][columns[new]] = step
        for name, per_image in zip(("label", "confidence", "weight", "student"), values, strict=True):
            period[name][columns[new]] = per_image[first[new]]

    def write(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet

        def coded(numbers: np.ndarray, names: list[str]) -> pa.Array:
            return pa.DictionaryArray.from_arrays(numbers.astype("i4"), _text(names), mask=numbers < 0)

        periods, images = np.nonzero(self.turns["step"])
        turns = self.turns[periods, images]
        truth = self.split.truth[self.followed][images]
        classes = self.split.data.classes
        columns = {
            "step": turns["step"].copy(),
            "period": periods.astype("i4"),
            "image": images.astype("i4"),
            "path": coded(images, [self.pool.name(i) for i in self.followed]),
            "digest": coded(images, [self.pool.digest(i) for i in self.followed]),
            "label": coded(turns["label"], classes),
            "confidence": turns["confidence"].copy(),
            "weight": turns["weight"].copy(),
            "truth": coded(truth, classes),
            "correct": pa.array(turns["label"] == truth, mask=truth == UNLABELLED),
            "student": coded(turns["student"], classes),
        }
        about = {"format": FORMAT, "classes": _text(classes), "steps": self.steps}
        about |= {"periods": len(self.turns), "unlabelled": self.unlabelled}
        table = pa.table(columns, metadata={"vlssl": json.dumps(about)})
        with replacing(self.path) as draft:
            pyarrow.parquet.write_table(table, draft, compression="zstd", write_page_checksum=True)


def read_history(path: Path) -> History:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet

    def numbers(name: str) -> np.ndarray:
        return pc.index_in(table[name].cast(pa.string()), pa.array(classes)).fill_null(UNLABELLED).to_numpy()

    try:
        table = pyarrow.parquet.read_table(path, page_checksum_verification=True)
        about = json.loads(table.schema.metadata[b"vlssl"])
        check_format(about["format"], FORMAT, path)
        classes = about["classes"]
        images = table["image"].to_numpy()
        count = int(images.max(initial=-1)) + 1
        turns = np.zeros((about["periods"], count), TURN)
        places = (table["period"].to_numpy(), images)
        for name in ("step", "label", "confidence", "weight"):
            turns[name][places] = numbers(name) if name == "label" else table[name].to_numpy()
        turns["student"][places] = numbers("student") if about["format"] > 1 else UNLABELLED
        digests = np.full(count, "", object)
        truth = np.full(count, UNLABELLED)
        digests[images] = table["digest"].cast(pa.string()).to_numpy()
        outside = table["truth"].is_null().to_numpy() & table["correct"].is_valid().to_numpy()
        truth[images] = np.where(outside, OUTSIDE, numbers("truth"))
        return History(classes, about["steps"], about["unlabelled"], digests, truth, turns)
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
        raise VlsslError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error
