"""The time to `serve`'s first answer and to `predict`'s first row, beside an earlier version's.

    python -m benchmarks.predict.start SHARED WORK EARLIER

EARLIER is a checkout of that version. It fits a model with the default encoders on a few photos, and both
versions then start from it in turns. Every start has an empty cache, as on a new machine, and finds the files
in the system's memory. CPU seconds are those of the command, up to that moment.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import psutil

from benchmarks.commands import VLSSL
from benchmarks.recording import ROOT, Recorder, benchmark_parser
from benchmarks.web.serve import connect, post

CLASSES = 4
PHOTOS_PER_CLASS = 4
POLL_SECONDS = 0.01

Times = dict[str, float]


@contextmanager
def timed(checkout: Path, times: Times, *arguments: object) -> Iterator[subprocess.Popen[str]]:
    """Start a command of the vlssl in `checkout`. When the block ends, fill `times` in and kill it."""
    with tempfile.TemporaryDirectory() as cache:
        variables = {"PYTHONPATH": str(checkout), "PYTHONUNBUFFERED": "1", "VLSSL_CACHE": cache}
        command = [*VLSSL, *map(str, arguments)]
        start = time.perf_counter()
        with subprocess.Popen(
            command, cwd=checkout, env=os.environ | variables, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                yield process
                times["seconds"] = time.perf_counter() - start
                times["CPU seconds"] = sum(psutil.Process(process.pid).cpu_times()[:2])
            finally:
                process.kill()


def first_row(checkout: Path, model: Path, photos: Path) -> Times:
    times: Times = {}
    with timed(checkout, times, "predict", model, photos) as process:
        if not any(line.startswith(str(photos)) for line in process.stdout or ()):
            raise RuntimeError("predict printed no row.")
    return times


def first_answer(checkout: Path, model: Path, photos: Path) -> Times:
    """The request is sent as soon as the port is open."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    times: Times = {}
    photo = min(photos.glob("*/*"))
    with (
        connect(f"http://127.0.0.1:{port}") as client,
        timed(checkout, times, "serve", model, "--port", port) as server,
    ):
        while server.poll() is None:
            with suppress(httpx.ConnectError):
                if post(client, photo)["label"]:
                    break
            time.sleep(POLL_SECONDS)
        else:
            raise RuntimeError("The server ended without an answer.")
    return times


def write_photos(source: Path, photos: Path) -> None:
    for folder in sorted(source.iterdir())[:CLASSES]:
        (photos / folder.name).mkdir(parents=True, exist_ok=True)
        for file in sorted(folder.iterdir())[:PHOTOS_PER_CLASS]:
            shutil.copyfile(file, photos / folder.name / file.name)


def paired(measure: Callable[[Path], Times], earlier: Path) -> Times:
    before, now = measure(earlier), measure(ROOT)
    figures: Times = {}
    for name in now:
        figures |= {f"earlier: {name}": before[name], f"now: {name}": now[name]}
        figures[f"share of the {name}"] = now[name] / before[name]
    return figures


PARTS = {"serve": first_answer, "predict": first_row}


def main() -> None:
    parser = benchmark_parser("predict.start", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/")
    parser.add_argument("work", type=Path)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    recorder = Recorder(options)
    earlier, work = options.earlier.absolute(), options.work.absolute()
    photos, model = work / "photos", work / "model"
    if not model.exists():
        write_photos(options.shared / "data" / "food21" / "test", photos)
        variables = os.environ | {"PYTHONPATH": str(earlier), "VLSSL_CACHE": str(work / "cache")}
        subprocess.run([*VLSSL, "fit", photos, "-o", model], cwd=earlier, env=variables, check=True)
    for part in options.parts:
        recorder.start_timing()
        measure = partial(PARTS[part], model=model, photos=photos)
        trials = [paired(measure, earlier) for _ in range(options.rounds)]
        recorder.record(part, trials, images=CLASSES * PHOTOS_PER_CLASS)


if __name__ == "__main__":
    main()
