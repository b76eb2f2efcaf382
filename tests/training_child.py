"""Runs in a process of its own: trains tiny recipes, and dies on cue. Under torchrun it takes a JSON list."""

import json
import os
import signal
import sys
from pathlib import Path

from tiny import tiny_recipe

from vlssl.models import storage
from vlssl.training import checkpoints, loop
from vlssl.training.run import train


def strike_at_call(owner, name, call, number, *, tear=False):
    """Send this process's group a signal when `owner.name` returns for the `call`-th time."""
    original, calls = getattr(owner, name), iter(range(1, 10**6))

    def wrapped(*args, **kwargs):
        result = original(*args, **kwargs)
        if next(calls) == call:
            if tear:  # as if the write had got only this far
                os.truncate(args[1], os.path.getsize(args[1]) // 2)
            os.killpg(0, number)
        return result

    setattr(owner, name, wrapped)


def run(photos, output, overrides, moment=None, number=signal.SIGKILL):
    os.setpgrp()
    if moment == "step":
        strike_at_call(loop, "take_step", 3, number)
    elif moment == "checkpoint":
        strike_at_call(checkpoints, "save_file", 2, number, tear=True)
    elif moment == "model":
        strike_at_call(storage, "save_file", 1, number, tear=True)
    train(tiny_recipe(photos, output, *overrides))


if __name__ == "__main__":
    from vlssl.objective.passes import Passes
    from vlssl.runtime import processes

    after_selection = Passes.after_selection

    def noting_idle_ranks(self, targets):
        if targets.weights.any() and not processes.own_rows(targets.weights).any():
            Path(f"{output}.idle-rank").touch()
        return after_selection(self, targets)

    Passes.after_selection = noting_idle_ranks
    for photos, output, overrides in json.loads(Path(sys.argv[1]).read_text()):
        train(tiny_recipe(photos, output, *overrides))
