"""Measures a training loop from outside, given a call after each of its steps."""

import time

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

PROFILED = 20  # steps, after the timed ones, because the profiler slows the host


class Measured(Exception):
    """Ends the loop. Its argument is the figures."""


def busy_share(spans):
    """The share of the time from the first start to the last end that some span covers."""
    covered, reached = 0, min(start for start, _ in spans)
    first = reached
    for start, end in sorted(spans):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    return covered / (reached - first)


class Meter:
    def __init__(self, warm, timed):
        self.warm, self.timed, self.steps, self.times = warm, timed, 0, {}
        self.cuda = torch.cuda.is_available()

    def start(self):
        """Call before each step."""
        self.times.setdefault(0, time.perf_counter())

    def tick(self):
        self.steps += 1
        end = self.warm + self.timed
        if self.steps in (1, self.warm, end):
            if self.cuda:
                torch.cuda.synchronize()
            self.times[self.steps] = time.perf_counter()
        if self.steps == end:
            self.figures = {
                "steps_per_second": self.timed / (self.times[end] - self.times[self.warm]),
                "first_step_seconds": self.times[1] - self.times[0],
                "peak_gib": torch.cuda.max_memory_reserved() / 2**30 if self.cuda else None,
                "busy": None,
            }
            if not self.cuda:
                raise Measured(self.figures)
            self.profiler = profile(activities=[ProfilerActivity.CUDA])
            self.profiler.start()
        if self.steps == end + PROFILED:
            torch.cuda.synchronize()
            self.profiler.stop()
            events = [event for event in self.profiler.events() if event.device_type == DeviceType.CUDA]
            kernels = [event.time_range for event in events if not event.is_user_annotation]
            raise Measured(self.figures | {"busy": busy_share([(k.start, k.end) for k in kernels])})
