"""How long a search takes through the labelling page's server and in Python.

    python -m benchmarks.web.search --images 100000

The images are generated JPEG files, and their features are noisy clusters that are already in the cache.
The encoders and the text model are the real default ones, and no text is asked twice. CPU time is given
beside the wait, which other work on the machine lengthens.

page: the encoders have seen every image. The model learns from --max-pool of them, and the search covers all.
Python: as after the fit of a large pool, they have seen only a sample, and the small encoder has seen all.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qs, urlsplit

import httpx
import numpy as np
import psutil

import vlssl
from benchmarks.commands import use_cache, vlssl_server
from benchmarks.fit.inputs import LABELS_PER_CLASS, fill_cache, write_generated_folder
from benchmarks.probe.tasks import embed
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.commands.fit.plan import MIN_SAMPLE
from vlssl.commands.fit.small import small_extractor
from vlssl.data.images import digest
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.options.fit import FitOptions
from vlssl.runtime.defaults import PROBE_ENCODERS

PARTS = ["page", "Python"]
CLASSES = 10
POLL_SECONDS = 2
TIMEOUT_SECONDS = 600


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def timed(process: psutil.Process, title: str, request: Callable[[], Any]) -> dict[str, float]:
    """The wait for a request, and the CPU time of the `process` that answers it."""
    start, cpu_start = time.perf_counter(), cpu_seconds(process)
    request()
    waited, used = time.perf_counter() - start, cpu_seconds(process) - cpu_start
    return {f"{title}, ms": 1000 * waited, f"{title}, CPU ms": 1000 * used}


class Server:
    """A running `vlssl label`."""

    def __init__(self, process: psutil.Process, address: str) -> None:
        self.process = process
        url = urlsplit(address)
        self._client = httpx.Client(
            base_url=f"http://{url.netloc}/api/",
            headers={"Authorization": f"Bearer {parse_qs(url.query)['token'][0]}"},
            timeout=TIMEOUT_SECONDS,
            limits=httpx.Limits(max_keepalive_connections=0),  # or a busy server may close one in use
            trust_env=False,
        )

    def post(self, path: str, **request: Any) -> Any:
        return self._client.post(path, **request).raise_for_status().json()

    def wait_until_idle(self) -> None:
        while True:
            state = self._client.get("state").raise_for_status().json()
            if state["fault"]:
                raise RuntimeError(f"The labelling server failed: {state['fault']}")
            is_busy = state["embedding"] or state["refitting"] or state["validating"]
            if not (is_busy or state["search"]["is_indexing"]) and state["picked_at"]:
                return
            time.sleep(POLL_SECONDS)

    def gigabytes(self) -> float:
        return self.process.memory_info().rss / 1e9


def measure_round(server: Server, number: int, n_images: int, file: bytes) -> dict[str, float]:
    found = {}

    def search(path: str, **request: Any) -> None:
        found.update(server.post(path, **request))
        assert found["searched"] == n_images

    figures = timed(
        server.process, "by text", lambda: search("search", json={"text": f"{number} birds at night"})
    )
    figures |= timed(
        server.process, "by a pool image", lambda: search("search", json={"like": found["ids"][:1]})
    )
    return figures | timed(
        server.process, "by a file", lambda: search("search/file", content=file + b"x" * (number + 1))
    )


def measure_page(photos: Path, project: Path, options: argparse.Namespace, recorder: Recorder) -> None:
    file = next(photos.rglob("*.jpg")).read_bytes()
    arguments = "-o", project, "--no-browser", "--max-pool", options.max_pool
    with vlssl_server("label", photos, *arguments) as (process, address):
        server = Server(process, address)
        server.wait_until_idle()
        start = {"GB before search": server.gigabytes()}
        cpu_start = cpu_seconds(process)
        server.post("search/prepare")
        server.wait_until_idle()
        server.post("search", json={"text": "the first text waits for the text model"})
        start |= {"CPU seconds to prepare": cpu_seconds(process) - cpu_start, "GB ready": server.gigabytes()}
        server.post("search/file", content=file + b"the first file waits for the encoders")
        recorder.start_timing()
        rounds = [measure_round(server, number, options.images, file) for number in range(options.rounds)]
        rounds[0] |= start | {"GB after a search by a file": server.gigabytes()}
        recorder.record(f"page, {options.images} images", rounds, seeds=[0])


def cache_as_for_a_large_pool(photos: Path) -> None:
    """Give a sample the features of `--fast`, and every image those of the small encoder."""
    files = sorted(photos.rglob("*.jpg"), key=digest)
    sample = [
        file for rank, file in enumerate(files) if rank < MIN_SAMPLE or file.parent.name != "unlabelled"
    ]
    features = embed(EncoderChoice(PROBE_ENCODERS).extractor(), sample)
    fast_specs = EncoderChoice(PROBE_ENCODERS, fast=True).extractor().specs
    for spec, array in zip(fast_specs, features.arrays, strict=True):
        fill_cache(spec, sample, array)
    (spec,) = small_extractor(FitOptions(fast=True)).specs
    noise = np.random.default_rng(0).standard_normal((len(files), spec.encoder.width), np.float32)
    fill_cache(spec, files, noise)


def measure_python(photos: Path, project: Path, options: argparse.Namespace, recorder: Recorder) -> None:
    process = psutil.Process()
    cpu_start = cpu_seconds(process)
    pool = vlssl.open_pool(photos, output=project, fast=True, max_pool=0)
    matches = pool.search("the first text waits for the text model", number=options.images)
    start = {"CPU seconds to prepare": cpu_seconds(process) - cpu_start}
    assert len(matches) >= options.images - CLASSES * LABELS_PER_CLASS  # all but the labelled ones
    file = Path(matches[0].path).read_bytes()
    pool.search(like=file + b"the first file waits for the encoder")
    recorder.start_timing()
    rounds = []
    for number, match in enumerate(matches[: options.rounds]):
        figures = timed(process, "by text", partial(pool.search, f"{number} birds at night"))
        figures |= timed(process, "by a pool image", partial(pool.search, like=match))
        figures |= timed(process, "by a file", partial(pool.search, like=file + b"x" * (number + 1)))
        figures |= timed(process, "a label", partial(pool.label, match, "bird", new_class=True))
        rounds.append(figures | timed(process, "by that image", partial(pool.search, like=match)))
    rounds[0] |= start
    recorder.record(f"Python, {options.images} images", rounds, seeds=[0], sample=MIN_SAMPLE)


def main() -> None:
    parser = benchmark_parser("web.search", __doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--max-pool", type=int, default=2000, help="of the page's model")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the generated files for another run")
    options = parser.parse_args()
    recorder = Recorder(options)
    with TemporaryDirectory() as scratch:
        inputs = (options.inputs or Path(scratch)) / str(options.images)
        use_cache(inputs / "cache")
        photos = inputs / "photos"
        if not photos.exists():
            write_generated_folder(photos, options.images, CLASSES, width=32)
            cache_as_for_a_large_pool(photos)
        if "page" in options.parts:
            measure_page(photos, Path(scratch, "page"), options, recorder)
        if "Python" in options.parts:
            measure_python(photos, Path(scratch, "Python"), options, recorder)


if __name__ == "__main__":
    main()
