"""Workers that are spawned, and so import the user's script again, as on macOS, Windows and Python 3.14."""

import multiprocessing
import sys
from functools import cache

_TRIAL = "vlssl-trial"  # the name of a process that is started only to import the script
_UNGUARDED = 87  # its exit status, if that import set out to train
ADD_GUARD = (
    "Worker processes import your script again, and it would start training in each of them. "
    'Put its calls under `if __name__ == "__main__":`'
)


@cache
def script_lacks_guard() -> bool:
    """Whether importing the main script starts a run. Real workers would then die, or hang their parent."""
    trial = multiprocessing.get_context("spawn").Process(name=_TRIAL)
    trial.start()
    trial.join()
    return trial.exitcode == _UNGUARDED


def end_if_trial() -> None:
    """Each public function that fits or trains calls this first."""
    if multiprocessing.current_process().name == _TRIAL:
        sys.exit(_UNGUARDED)
