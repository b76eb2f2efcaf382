"""Runs in a process of its own: trains tiny recipes, and dies on cue. Under torchrun it takes a JSON list."""

import json
import os
import signal
import sys
from pathlib import Path

from tiny import tiny_recipe

from vlssl.inference import model_folder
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


def close_output_at_step(call, ends):
    """Write to a terminal or a pipe, whose other end closes after the `call`-th step."""
    reader, writer = ends
    for descriptor in (1, 2):
        os.dup2(writer, descriptor)
    sys.stdout, sys.stderr = (os.fdopen(descriptor, "w", closefd=False) for descriptor in (1, 2))
    take_step = loop.take_step

    def closing(state, *arguments):
        if state.step == call - 1:
            os.close(reader)
        return take_step(state, *arguments)

    loop.take_step = closing


def run(photos, output, overrides, moment=None, number=signal.SIGKILL):
    os.setpgrp()
    if number == signal.SIGHUP:  # whatever the tests themselves were started under
        signal.signal(number, signal.SIG_IGN if moment == "nohup" else signal.SIG_DFL)
    if moment in ("terminal", "pipe"):
        close_output_at_step(3, os.openpty() if moment == "terminal" else os.pipe())
    if moment in ("step", "nohup", "terminal", "pipe"):
        strike_at_call(loop, "take_step", 3, number)
    elif moment == "checkpoint":
        strike_at_call(checkpoints, "save_file", 2, number, tear=True)
    elif moment == "model":
        strike_at_call(model_folder, "save_file", 1, number, tear=True)
    train(tiny_recipe(photos, output, *overrides))


if __name__ == "__main__":
    from vlssl.objective.forward_passes import ForwardPasses
    from vlssl.runtime import processes

    after_selection = ForwardPasses.after_selection

    def noting_idle_ranks(self, targets):
        if targets.weights.any() and not processes.local_rows(targets.weights).any():
            Path(f"{output}.idle-rank").touch()
        return after_selection(self, targets)

    ForwardPasses.after_selection = noting_idle_ranks
    for photos, output, overrides in json.loads(Path(sys.argv[1]).read_text()):
        train(tiny_recipe(photos, output, *overrides))
