"""Ctrl-C, SIGTERM and their like end a run between two steps, on every process at the same one."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from vlssl.runtime import processes

# Schedulers send SIGUSR1 ahead of a time limit, and a closed terminal sends SIGHUP. Windows has neither.
SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")]


def _is_under_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN


class StopRequests:
    """The reasons to stop that any process of a launch has."""

    def __init__(self) -> None:
        self.signal = 0  # one that any process had received by the last exchange, or 0
        self._received = 0
        # A group of its own on the CPU, so that an exchange never waits for the GPU.
        self._group: Any = dist.new_group(backend="gloo") if processes.count() > 1 else None

    def receive(self, number: int, frame: Any) -> None:
        self._received = number

    def exchange(self, failed: bool) -> bool:
        """Update `signal`, and return whether any process has `failed`. All must call this together."""
        reasons = torch.tensor([self._received, failed])
        if self._group:
            dist.all_reduce(reasons, dist.ReduceOp.MAX, self._group)
        self.signal = int(reasons[0])
        return bool(reasons[1])


@contextmanager
def deferred_signals() -> Iterator[StopRequests]:
    """Within this, a signal to stop is only noted, for the caller to act on between two steps."""
    requests = StopRequests()
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for number in SIGNALS:
            if not _is_under_nohup(number):
                previous_handlers[number] = signal.signal(number, requests.receive)
    try:
        yield requests
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def ignore_signals(worker: int) -> None:
    """Loader workers get the terminal's and the scheduler's signals too, and must outlive the last step."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
