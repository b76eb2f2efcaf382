"""Measures a training loop from outside, given a call before and after each of its steps."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

PROFILED_STEPS = 20  # they follow the timed ones, because the profiler slows the host


class Measured(Exception):
    """Ends the loop. Its argument is the figures."""


def busy_share(spans: Sequence[tuple[float, float]]) -> float:
    """The share of the time from the first start to the last end that some (start, end) span covers."""
    first_start = min(start for start, _ in spans)
    covered = 0.0
    reached = first_start
    for start, end in sorted(spans):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    return covered / (reached - first_start)


class Meter:
    """Lets a loop warm up, times it, profiles it if it runs on a GPU, and then raises `Measured`."""

    def __init__(self, warm_steps: int, timed_steps: int) -> None:
        self.warm_steps = warm_steps
        self.timed_steps = timed_steps
        self.has_gpu = torch.cuda.is_available()
        self.steps = 0
        self.times: dict[int, float] = {}  # by the number of steps that were done
        self.figures: dict[str, Any] = {}

    def before_step(self) -> None:
        self.times.setdefault(0, time.perf_counter())

    def after_step(self) -> None:
        self.steps += 1
        last_timed = self.warm_steps + self.timed_steps
        if self.steps in (1, self.warm_steps, last_timed):
            if self.has_gpu:
                torch.cuda.synchronize()
            self.times[self.steps] = time.perf_counter()
        if self.steps == last_timed:
            self.figures = {
                "steps_per_second": self.timed_steps / (self.times[last_timed] - self.times[self.warm_steps]),
                "first_step_seconds": self.times[1] - self.times[0],
                "peak_gib": torch.cuda.max_memory_reserved() / 2**30 if self.has_gpu else None,
                "busy": None,
            }
            if not self.has_gpu:
                raise Measured(self.figures)
            self.profiler = profile(activities=[ProfilerActivity.CUDA])
            self.profiler.start()
        if self.steps == last_timed + PROFILED_STEPS:
            raise Measured(self.figures | {"busy": self._profiled_busy_share()})

    def _profiled_busy_share(self) -> float:
        torch.cuda.synchronize()
        self.profiler.stop()
        on_device = [event for event in self.profiler.events() or () if event.device_type == DeviceType.CUDA]
        kernels = [event.time_range for event in on_device if not event.is_user_annotation]
        return busy_share([(kernel.start, kernel.end) for kernel in kernels])
