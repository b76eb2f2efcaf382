"""The progress of training: a bar on a terminal, and an occasional line in a log file."""

import time

from rich.progress import Progress

from vlssl.runtime.console import say
from vlssl.training.metrics import MetricsRow

LOG_LINES = 10  # in a run, unless that leaves more than the next many steps between two
LONGEST_SILENCE = 1000
_STATUS_FORMATS = {
    "loss_labelled": "labelled {:.2f}",
    "loss_unlabelled": "unlabelled {:.2f}",
    "loss_distillation": "distillation {:.2f}",
    "loss_alignment": "alignment {:.2f}",
    "selected": "selected {:.0%}",
    "selected_accuracy": "right {:.0%}",
}


class TrainingProgress:
    """A progress bar on a terminal, and otherwise a line every so many steps."""

    def __init__(self, bar: Progress, first_step: int, steps: int) -> None:
        self._bar = bar
        self._task = bar.add_task("Training", total=steps, completed=first_step, status="")
        self._first_step = first_step
        self._steps = steps
        self._start_time = time.monotonic()
        self._log_interval = min(LONGEST_SILENCE, max(1, steps // LOG_LINES))

    def show(self, step: int, metrics: MetricsRow) -> None:
        known = [name for name in _STATUS_FORMATS if metrics.get(name) is not None]
        status = ", ".join(_STATUS_FORMATS[name].format(metrics[name]) for name in known)
        self._bar.update(self._task, completed=step, status=status)
        if self._bar.disable and step % self._log_interval == 0:
            seconds_per_step = (time.monotonic() - self._start_time) / (step - self._first_step)
            minutes_left = seconds_per_step * (self._steps - step) / 60
            say(f"Step {step:,} of {self._steps:,}, {minutes_left:,.1f} min left: {status}")
