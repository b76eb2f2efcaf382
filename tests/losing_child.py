"""Runs under torchrun: trains a tiny recipe, and deletes the given files after its second step."""

import sys
from functools import partial
from pathlib import Path

from tiny import tiny_recipe

from vlssl.data.decoded import ImagesInMemory
from vlssl.runtime import processes
from vlssl.training import assembly, loop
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
    assembly.ImagesInMemory = partial(ImagesInMemory, budget=0)
    train(tiny_recipe(photos, output, "train.device=cpu", "train.steps=6", "train.batch_size=2"))
