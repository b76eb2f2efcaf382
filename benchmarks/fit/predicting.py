"""A process that holds one checkout's model, and times its `predict` on request, so that runs can interleave.

It uses only what every release offers. Each line of input is a JSON list of files. Each line of output has
the CPU seconds and the labels.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

Predict = Callable[[Sequence[Path]], tuple[float, list[str]]]


@contextmanager
def predicting(checkout: Path, model: Path) -> Iterator[Predict]:
    """The process has an empty cache, so it embeds every image."""
    with TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "VLSSL_CACHE": cache}
        command = [sys.executable, "-P", __file__, str(model)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:

            def predict(files: Sequence[Path]) -> tuple[float, list[str]]:
                assert process.stdin and process.stdout
                print(json.dumps(list(map(str, files))), file=process.stdin, flush=True)
                seconds, labels = json.loads(process.stdout.readline())
                return seconds, labels

            yield predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    folder = parser.parse_args().model

    from PIL import Image

    import vlssl

    with redirect_stdout(sys.stderr):
        model = vlssl.load(folder, "cpu")
        for stage in getattr(model, "stages", [model]):  # so that no timing includes loading or compiling
            stage.predict([Image.new("RGB", (64, 64))] * 3)
    for line in sys.stdin:
        start = time.process_time()
        labels = [prediction.label for prediction in model.predict(json.loads(line))]
        print(json.dumps([time.process_time() - start, labels]), flush=True)


if __name__ == "__main__":
    main()
