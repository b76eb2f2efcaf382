"""A process for each piece of `./run gpu-check`, so that a crash or a hang costs only that piece."""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import constants

from vlssl.runtime.errors import VlsslError

POLL_SECONDS = 10.0
GRACE_SECONDS = 120.0  # for a stopped run to write its checkpoint


class Ending(NamedTuple):
    status: str  # "done", "failed", or "out of time"
    error: str | None = None


def _context() -> Any:
    """CUDA does not survive a fork. Without it, a fork saves each process its imports."""
    if torch.cuda.is_available() or sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    for name in ("timm", "transformers.modeling_utils", "vlssl.commands.study"):
        import_module(name)
    return multiprocessing.get_context("fork")


def _enter(work: Callable[[], object], log: Path, offline: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent, which passes it on once
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    multiprocessing.set_start_method(None, force=True)  # loaders start their workers as they do for a user
    file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(file, stream.fileno())
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if offline:  # or each request to the Hub would first wait for its time-out
        os.environ["HF_HUB_OFFLINE"], constants.HF_HUB_OFFLINE = "1", True
    try:
        work()
    except VlsslError as error:
        sys.exit(f"Error: {error}")


def run_in_process(
    work: Callable[[], object],
    log: Path,
    seconds: float,
    *,
    offline: bool = True,
    meanwhile: Callable[[], None] = lambda: None,
) -> Ending:
    """Run `work`, and call `meanwhile` now and then. After `seconds`, or on Ctrl-C, it is sent SIGTERM."""
    process = _context().Process(target=_enter, args=(work, log, offline))
    deadline = time.monotonic() + seconds
    # A forked process would lose a SIGTERM that came before it had replaced our handler.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    process.start()
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        while process.is_alive() and (left := deadline - time.monotonic()) > 0:
            process.join(min(POLL_SECONDS, left))
            meanwhile()
        if process.is_alive():
            return Ending("out of time")
    finally:
        process.terminate()
        process.join(GRACE_SECONDS)
        process.kill()
        process.join()
    if process.exitcode == 0:
        return Ending("done")
    last_line = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
    return Ending("failed", f"{last_line} (exit status {process.exitcode}; see {log})")
