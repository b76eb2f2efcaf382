"""Runs under torchrun: trains a tiny recipe, and deletes the given files after its second step."""

import sys
from pathlib import Path

from tiny import tiny_recipe

from vlssl.data import pixel_cache
from vlssl.runtime import processes
from vlssl.training import loop
from vlssl.training.run import train

if __name__ == "__main__":
    photos, output, *victims = sys.argv[1:]
    take_step = loop.take_step

    def deleting(state, *arguments):
        outputs = take_step(state, *arguments)
        if state.step == 2:
            for victim in victims:
                Path(victim).unlink(missing_ok=True)
            processes.wait()
        return outputs

    loop.take_step = deleting
    pixel_cache.BUDGET = 0
    train(tiny_recipe(photos, output, "train.device=cpu", "train.steps=6", "train.batch_size=2"))
