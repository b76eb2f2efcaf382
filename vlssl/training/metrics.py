"""metrics.jsonl, which has one row a step. The hidden labels are read here only to score pseudo-labels."""

import json
import math
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlssl.data.corruptions import OUTSIDE
from vlssl.objective.loss import StepOutput
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import replacing
from vlssl.training.divergence import diverged
from vlssl.training.hidden_labels import Split
from vlssl.training.label_history import HistoryRecorder
from vlssl.training.monitors import CollapseMonitor, StarvationMonitor

METRICS = "metrics.jsonl"
FINAL_PART_BEGINS = 0.9  # the share of the run after which `final_means` averages
_NOT_AVERAGED = ("step", "lr", "val_accuracy", "test_accuracy")
MetricsRow = dict[str, Any]


def _parse_row(line: bytes, path: Path) -> MetricsRow:
    with suppress(ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        row = json.loads(line)
        numbers = [row["step"], *(value for value in row.values() if value is not None)]
        if all(isinstance(number + 0.0, float) for number in numbers):
            return row
    raise VlsslError(f"{path} has a damaged line, {line[:40]!r}. Delete that line.")


def _encode_row(row: MetricsRow) -> bytes:
    return json.dumps(row).encode() + b"\n"


def read_metrics(folder: Path) -> Iterator[MetricsRow]:
    """The rows of the run in `folder`."""
    path = folder / METRICS
    try:
        with path.open("rb") as file:
            yield from (_parse_row(line, path) for line in file)
    except OSError as error:
        raise VlsslError(f"Could not read {path}: {error.strerror}. Restore it from a copy.") from error


def final_means(folder: Path, steps: int) -> dict[str, float]:
    """The mean of each metric over the last tenth of the run."""
    columns = defaultdict(list)
    for row in read_metrics(folder):
        if row["step"] <= FINAL_PART_BEGINS * steps:
            continue
        for name, value in row.items():
            if value is not None and name not in _NOT_AVERAGED:
                columns[name].append(value)
    return {name: float(np.mean(values)) for name, values in columns.items()}


def _six_digits(value: float) -> float:
    return float(f"{value:.6g}")


def _share(part: float, whole: float) -> float | None:
    return round(float(part / whole), 6) if whole else None


class _PendingStep(NamedTuple):
    """A step's numbers on their way from the device."""

    row: MetricsRow
    names: list[str]
    values: Tensor
    # Pool indices, labels, weights, confidences and, for a history, predictions. Empty without a pool.
    pseudo_labels: list[Tensor]
    copied: Any  # the CUDA event that follows the copies, or None on other devices


class MetricsLogger:
    """Writes each row once its numbers have arrived, so that logging never waits for the device.

    Args:
        folder: The run's folder.
        split: Its data.
        steps: The length of the run.
        start: The step that the run goes on from. Later rows are dropped.
        track: Sends a step's numbers to the trackers, as `Accelerator.log` does.
        history: Receives the pseudo-labels too.
    """

    def __init__(
        self,
        folder: Path,
        split: Split,
        steps: int,
        start: int,
        track: Callable[..., None],
        history: HistoryRecorder | None = None,
    ) -> None:
        self.path = folder / METRICS
        self.latest: MetricsRow = {}
        self._truth = split.truth
        self._hidden = split.hidden
        self._is_outside = split.truth == OUTSIDE
        self._is_open_set = bool(self._is_outside.any())
        self._starvation = StarvationMonitor(steps)
        self._collapse = CollapseMonitor(split.data.classes, steps)
        self._track = track
        self._history = history
        self._pending: deque[_PendingStep] = deque()
        if processes.is_main():
            self._truncate_after(start)

    def add(self, row: MetricsRow, outputs: list[StepOutput]) -> None:
        """Queue a step: `row` with its number and learning rate, and the outputs of its micro-batches."""
        names = list(outputs[0].statistics)
        by_micro_batch = [
            torch.stack([output.statistics[name].float() for name in names]) for output in outputs
        ]
        values = torch.stack(by_micro_batch).mean(0)
        pseudo_labels: list[Any] = [
            (output.pool_index, output.targets.labels, output.targets.weights, output.confidence)
            for output in outputs
            if output.targets
        ]
        columns = [torch.cat(column) for column in zip(*pseudo_labels, strict=True)]
        predictions = [output.student for output in outputs if output.student is not None]
        if predictions:
            columns.append(torch.cat(predictions))

        is_cuda = values.is_cuda
        values = values.to("cpu", non_blocking=is_cuda)
        columns = [column.to("cpu", non_blocking=is_cuda) for column in columns]
        copied = torch.cuda.current_stream().record_event() if is_cuda else None
        row = row | {"lr": _six_digits(row["lr"])}
        self._pending.append(_PendingStep(row, names, values, columns, copied))
        self._write_pending(wait=False)

    def flush(self) -> None:
        """Put every queued row on disk."""
        self._write_pending(wait=True)
        if processes.is_main():
            with self._open("ab") as file:
                os.fsync(file.fileno())
        if self._history:
            self._history.write()

    def add_to_step(self, step: int, entries: MetricsRow) -> None:
        """Add `entries` to a row that has been flushed. Only the main process may call this."""
        with replacing(self.path) as draft, draft.open("wb") as file:
            for row in read_metrics(self.path.parent):
                file.write(_encode_row(row | entries if row["step"] == step else row))
        self._track(entries, step=step)

    @contextmanager
    def _open(self, mode: str) -> Iterator[IO[bytes]]:
        with writing(self.path), self.path.open(mode) as file:
            yield file

    def _truncate_after(self, step: int) -> None:
        """Drop the rows that the run will now repeat, and any half-written one."""
        with self._open("ab+") as file:
            file.seek(0)
            length = 0
            for line in file:
                if not line.endswith(b"}\n") or _parse_row(line, self.path)["step"] > step:
                    break
                length += len(line)
            file.truncate(length)

    def _write_pending(self, wait: bool) -> None:
        while self._pending:
            copied = self._pending[0].copied
            if copied and not wait and not copied.query():
                return
            row = self._complete(self._pending.popleft())
            self.latest = row
            if processes.is_main():
                with self._open("ab") as file:
                    file.write(_encode_row(row))
                known = {name: value for name, value in row.items() if value is not None and name != "step"}
                self._track(known, step=row["step"])

    def _complete(self, pending: _PendingStep) -> MetricsRow:
        if pending.copied:
            pending.copied.synchronize()
        row: MetricsRow = pending.row | dict(
            zip(pending.names, map(_six_digits, pending.values.tolist()), strict=True)
        )
        step = row["step"]
        if not math.isfinite(row["loss"]):
            raise diverged(step, f"The loss became {row['loss']}")
        if pending.pseudo_labels:
            index, labels, weights, confidence, *student = (
                tensor.numpy() for tensor in pending.pseudo_labels
            )
            if self._history:
                self._history.add(step, index, labels, confidence, weights, *student)
            row |= self._pseudo_label_scores(index, labels, weights)
            if student:
                row |= self._student_scores(index, labels, *student)
            self._starvation.update(step, bool((weights > 0).any()))
            self._collapse.update(step, labels)
        return row

    def _student_scores(self, index: np.ndarray, labels: np.ndarray, student: np.ndarray) -> MetricsRow:
        """Of the wrong pseudo-labels, used or not, the shares that the student repeats and gets right."""
        truth = self._truth[index]
        is_wrong = self._hidden[index] & (truth >= 0) & (labels != truth)
        return {
            "student_repeats": _share((student == labels)[is_wrong].sum(), is_wrong.sum()),
            "student_overcomes": _share((student == truth)[is_wrong].sum(), is_wrong.sum()),
        }

    def _pseudo_label_scores(self, index: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> MetricsRow:
        """The accuracies cover only the images whose hidden label is known."""
        is_known = self._hidden[index]
        is_right = labels == self._truth[index]
        known_weights = weights * is_known
        scores = {
            "selected": round(float(weights.mean()), 6),
            "selected_accuracy": _share(known_weights @ is_right, known_weights.sum()),
            "pseudo_label_accuracy": _share(is_right[is_known].sum(), is_known.sum()),
        }
        if self._is_open_set:
            scores["selected_outside"] = _share(weights @ self._is_outside[index], known_weights.sum())
        return scores
