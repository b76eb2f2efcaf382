"""metrics.jsonl, the trackers and the warnings. Hidden labels are seen here only to count."""

import json
import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from vlssl.data.corruptions import OUTSIDE
from vlssl.objective.learner import Output
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError, writing
from vlssl.training.divergence import diverged
from vlssl.training.hidden_labels import Split
from vlssl.training.label_history import Recorder
from vlssl.training.watch import CollapseWatch, StarvationWatch

METRICS = "metrics.jsonl"
Row = dict[str, Any]


def _row(line: bytes, path: Path) -> Row:
    with suppress(ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        row = json.loads(line)
        numbers = [row["step"], *(value for value in row.values() if value is not None)]
        if all(isinstance(number + 0.0, float) for number in numbers):
            return row
    raise VlsslError(f"{path} has a damaged line, {line[:40]!r}. Delete that line.")


def read_metrics(folder: Path) -> Iterator[Row]:
    path = folder / METRICS
    try:
        with path.open("rb") as file:
            yield from (_row(line, path) for line in file)
    except OSError as error:
        raise VlsslError(f"Could not read {path}: {error.strerror}. Restore it from a copy.") from error


def final_means(folder: Path, steps: int) -> Row:
    """The mean of each metric over the last tenth of the run."""
    columns: dict[str, list[float]] = {}
    for row in read_metrics(folder):
        for name, value in row.items() if row["step"] > 0.9 * steps else ():
            if value is not None and name not in ("step", "lr", "val_accuracy", "test_accuracy"):
                columns.setdefault(name, []).append(value)
    return {name: float(np.mean(values)) for name, values in columns.items()}


class _Pending(NamedTuple):
    """A step's numbers on their way from the device."""

    row: Row
    names: list[str]
    values: Tensor
    choices: list[Tensor]  # index, pseudo-label, weight and confidence
    arrived: Any


class Metrics:
    """One row a step. Rows are written as their numbers arrive, so logging never waits for the device."""

    def __init__(
        self,
        folder: Path,
        split: Split,
        steps: int,
        start: int,
        track: Callable[[Row], None],
        recorder: Recorder | None = None,
    ) -> None:
        self.path = folder / METRICS
        self.truth = split.truth
        self.hidden = split.hidden
        self.outside = split.truth == OUTSIDE
        self.is_open = bool(self.outside.any())
        self.starvation = StarvationWatch(steps)
        self.collapse = CollapseWatch(split.data.classes, steps)
        self.track, self.recorder = track, recorder
        self.latest: Row = {}
        self._pending: deque[_Pending] = deque()
        if processes.is_main():
            self._cut_after(start)

    @contextmanager
    def _open(self, mode: str) -> Iterator[Any]:
        with writing(self.path), self.path.open(mode) as file:
            yield file

    def _cut_after(self, step: int) -> None:
        """Drop the rows that the run will now repeat, and any half-written one."""
        with self._open("ab+") as file:
            file.seek(0)
            length = 0
            for line in file:
                if not line.endswith(b"}\n") or _row(line, self.path)["step"] > step:
                    break
                length += len(line)
            file.truncate(length)

    def add(self, row: Row, outputs: list[Output]) -> None:
        """Queue a step, from the outputs of its accumulated parts."""
        names = list(outputs[0].statistics)
        values = torch.stack([torch.stack([o.statistics[n].float() for n in names]) for o in outputs]).mean(0)
        parts = [
            (o.pool_index, o.targets.labels, o.targets.weights, cast(Tensor, o.confidence))
            for o in outputs
            if o.targets
        ]
        cuda = values.is_cuda
        choices = [torch.cat(column).to("cpu", non_blocking=cuda) for column in zip(*parts, strict=True)]
        values = values.to("cpu", non_blocking=cuda)
        self._pending.append(
            _Pending(row, names, values, choices, cuda and torch.cuda.current_stream().record_event())
        )
        self._write(wait=False)

    def flush(self) -> None:
        """Put every queued row on disk."""
        self._write(wait=True)
        if processes.is_main():
            with self._open("ab") as file:
                os.fsync(file.fileno())
        if self.recorder:
            self.recorder.write()

    def _write(self, wait: bool) -> None:
        while self._pending and (wait or not self._pending[0].arrived or self._pending[0].arrived.query()):
            self.latest = row = self._finish(self._pending.popleft())
            if processes.is_main():
                with self._open("ab") as file:
                    file.write(json.dumps(row).encode() + b"\n")
                self.track(row)

    def _finish(self, pending: _Pending) -> Row:
        if pending.arrived:
            pending.arrived.synchronize()
        row: Row = pending.row | {
            n: float(f"{v:.6g}") for n, v in zip(pending.names, pending.values.tolist(), strict=True)
        }
        if not math.isfinite(row["loss"]):
            raise diverged(row["step"], f"The loss became {row['loss']}")
        if pending.choices:
            index, labels, weights, confidence = (tensor.numpy() for tensor in pending.choices)
            if self.recorder:
                self.recorder.add(row["step"], index, labels, confidence, weights)
            known, right = self.hidden[index], labels == self.truth[index]
            used = (weights * known).sum()
            row["selected"] = round(float(weights.mean()), 6)
            row["selected_accuracy"] = round(float((weights * known) @ right / used), 6) if used else None
            row["pseudo_label_accuracy"] = round(float(right[known].mean()), 6) if known.any() else None
            if self.is_open:
                row["selected_outside"] = (
                    round(float(weights @ self.outside[index] / used), 6) if used else None
                )
            self.starvation.see(row["step"], bool((weights > 0).any()))
            self.collapse.see(row["step"], labels)
        return row
