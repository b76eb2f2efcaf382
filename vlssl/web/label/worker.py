"""Work that runs in a separate thread whenever it is asked for."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError


class Stopped(Exception):
    """Ends a worker's work early, and is no fault."""


class Worker:
    """Any number of calls of `wake` during one run of `work` lead to one more run.

    Before the next run it rests for `rest` times as long as the last took. On Linux its thread, and those
    that the work starts, give way to others by `nice`. A thread inherits that for good, so this one starts
    here, and not in whichever thread wakes it.
    """

    def __init__(self, work: Callable[[], None], nice: int = 0, rest: float = 0) -> None:
        self._work = work
        self._changed = threading.Condition()
        self._wanted = self._running = False
        self.stopping = threading.Event()
        self.fault: str | None = None  # of the last run
        threading.Thread(target=self._run, args=(nice, rest), daemon=True).start()

    @property
    def busy(self) -> bool:
        return self._wanted or self._running

    def wake(self) -> None:
        with self._changed:
            self._wanted = not self.stopping.is_set()
            self._changed.notify_all()

    def stop(self) -> None:
        """No further run starts. The present one can look at `stopping`."""
        self.stopping.set()
        self.wake()

    def wait(self, seconds: float | None = None) -> bool:
        """Until there is nothing left to do. False if that takes longer."""
        with self._changed:
            return self._changed.wait_for(lambda: not self.busy, seconds)

    def _await_next_run(self, rest: float) -> bool:
        """Rest for that many seconds, and wait for a call of `wake`. False once the worker is stopped."""
        with self._changed:
            self._running = False
            self._changed.notify_all()
            self._changed.wait_for(self.stopping.is_set, rest)
            self._changed.wait_for(lambda: self._wanted or self.stopping.is_set())
            self._running = self._wanted  # before that is cleared, so that `busy` never flickers
            self._wanted = False
            return self._running

    def _run(self, nice: int, rest: float) -> None:
        if sys.platform == "linux":  # elsewhere it would hold for the whole process
            with suppress(OSError):
                os.nice(nice)
        start = time.monotonic()
        while self._await_next_run(rest * (time.monotonic() - start)):
            start = time.monotonic()
            try:
                self._work()
                self.fault = None
            except Stopped:
                pass
            except Exception as error:  # the labels must go on being saved, whatever it is
                is_ours = isinstance(error, VlsslError)
                fault = str(error) if is_ours else f"The model failed with {type(error).__name__}: {error}."
                if fault != self.fault:
                    with suppress(OSError):  # the page shows the fault, even if the terminal cannot
                        warn(fault if is_ours else traceback.format_exc())
                self.fault = fault
