"""Ctrl-C, SIGTERM and their like end a run between two steps, on every process at the same one."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from vlssl.runtime import processes

# Schedulers send SIGUSR1 ahead of a time limit, and a closed terminal sends SIGHUP. Windows has neither.
SIGNALS = [own for own in signal.Signals if own.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")]


def _is_under_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN


class Stop(NamedTuple):
    """Why to stop, if any process has a reason."""

    signal: int  # or 0
    failed: bool


@contextmanager
def deferred_signals() -> Iterator[Callable[[bool], Stop]]:
    """Yield a question, for all processes to ask together. Each says whether it has failed."""
    received = torch.zeros((), dtype=torch.int32)
    # A group of its own on the CPU, so that asking never waits for the GPU.
    group: Any = dist.new_group(backend="gloo") if processes.count() > 1 else None

    def ask(failed: bool) -> Stop:
        answer = torch.tensor([int(received), failed])
        if group:
            dist.all_reduce(answer, dist.ReduceOp.MAX, group)
        return Stop(int(answer[0]), bool(answer[1]))

    def note(number: int, frame: Any) -> None:
        received.fill_(number)

    allowed = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, note) for number in SIGNALS if allowed and not _is_under_nohup(number)
    }
    try:
        yield ask
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def ignore_signals(worker: int) -> None:
    """Loader workers get the terminal's and the scheduler's signals too, and must outlive the last step."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
