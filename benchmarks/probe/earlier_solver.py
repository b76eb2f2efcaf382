"""The single-label solver of another checkout of vlssl, on this one's features.

It runs in a child process, which executes this file with that checkout on its path.
"""

import argparse
import os
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np


@cache
def _child(checkout: Path) -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, env=environment)


def earlier_probabilities(
    checkout: Path, problem: tuple[Any, ...], seed: int, queries: list[list[np.ndarray]], **keywords: Any
) -> list[np.ndarray]:
    """The probabilities (images, classes) for each of the `queries`. `problem` holds `solve`'s arguments."""
    child = _child(checkout)
    assert child.stdin and child.stdout
    pickle.dump((problem, keywords | {"seed": seed}, queries), child.stdin)
    child.stdin.flush()
    return pickle.load(child.stdout)


def _answer_until_closed() -> None:
    from vlssl.probe.solvers.single_label import probabilities, solve

    while True:
        try:
            problem, keywords, queries = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        head = solve(*problem, **keywords).head
        pickle.dump([probabilities(head, features) for features in queries], sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    _answer_until_closed()
