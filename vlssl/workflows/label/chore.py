"""Work that runs in a thread of its own whenever it is asked for."""

import threading
import traceback
from collections.abc import Callable

from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError


class Stopped(Exception):
    """Ends a chore's work early, and is no fault."""


class Chore:
    """Any number of calls of `wake` during one run of `work` lead to one more run."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._changed = work, threading.Condition()
        self._wanted = self._running = False
        self.stopping = threading.Event()
        self.fault: str | None = None  # of the last run

    @property
    def busy(self) -> bool:
        return self._running

    def wake(self) -> None:
        with self._changed:
            self._wanted = True
            if not self._running and not self.stopping.is_set():
                self._running = True
                threading.Thread(target=self._run, daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Until there is nothing left to do. False if that takes longer."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._running, seconds)

    def _take(self) -> bool:
        with self._changed:
            self._running, self._wanted = self._wanted and not self.stopping.is_set(), False
            self._changed.notify_all()
            return self._running

    def _run(self) -> None:
        while self._take():
            try:
                self._work()
                self.fault = None
            except Stopped:
                pass
            except Exception as error:  # the labels must go on being saved, whatever it is
                is_ours = isinstance(error, VlsslError)
                fault = str(error) if is_ours else f"The model failed with {type(error).__name__}: {error}."
                if fault != self.fault:
                    warn(fault if is_ours else traceback.format_exc())
                self.fault = fault
