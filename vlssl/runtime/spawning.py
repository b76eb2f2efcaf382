"""Detects a script that lacks an `if __name__ == "__main__":` guard.

On macOS, Windows and Python 3.14, a DataLoader's workers are not forked, and each imports the user's script
again. Without the guard they would all start training, and then die or hang their parent. So one trial
process imports the script first, and reports through its exit status whether that began a run.
"""

import multiprocessing
import sys
from functools import cache

_TRIAL_NAME = "vlssl-trial"  # the name of the trial process
_UNGUARDED_STATUS = 87  # its exit status if the import began a run. Any unusual number would do.
ADD_GUARD = (
    "Worker processes import your script again, and it would start training in each of them. "
    'Put its calls under `if __name__ == "__main__":`'
)


@cache
def script_lacks_guard() -> bool:
    """Whether importing the main script starts a run."""
    trial = multiprocessing.get_context("spawn").Process(name=_TRIAL_NAME)
    trial.start()
    trial.join()
    return trial.exitcode == _UNGUARDED_STATUS


def end_if_trial() -> None:
    """Exit if this is the trial process. Each public function that fits or trains calls this first."""
    if multiprocessing.current_process().name == _TRIAL_NAME:
        sys.exit(_UNGUARDED_STATUS)
