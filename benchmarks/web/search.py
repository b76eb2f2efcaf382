"""How long a search takes through the labelling page's server, and how much memory that server needs.

    python -m benchmarks.web.search --images 100000

The images are generated JPEG files, and their features are noisy clusters that are already in the cache.
The encoders and the text model are the real default ones, and no text is asked twice. The model learns
from --max-pool images, and the search covers all. The server's CPU time is given beside the time that the
client waits, which other work on the machine lengthens.
"""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qs, urlsplit

import httpx
import psutil

from benchmarks.commands import use_cache, vlssl_server
from benchmarks.fit.inputs import write_generated_folder
from benchmarks.recording import Recorder, benchmark_parser

CLASSES = 10
POLL_SECONDS = 2
TIMEOUT_SECONDS = 600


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

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def gigabytes(self) -> float:
        return self.process.memory_info().rss / 1e9

    def timed(self, title: str, request: Callable[[], Any]) -> dict[str, float]:
        start, cpu_start = time.perf_counter(), self.cpu_seconds()
        request()
        waited, used = time.perf_counter() - start, self.cpu_seconds() - cpu_start
        return {f"{title}, ms": 1000 * waited, f"{title}, CPU ms": 1000 * used}


def measure_round(server: Server, number: int, n_images: int, file: bytes) -> dict[str, float]:
    found = {}

    def search(path: str, **request: Any) -> None:
        found.update(server.post(path, **request))
        assert found["searched"] == n_images

    figures = server.timed("by text", lambda: search("search", json={"text": f"{number} birds at night"}))
    figures |= server.timed("by a pool image", lambda: search("search", json={"like": found["ids"][:1]}))
    return figures | server.timed(
        "by a file", lambda: search("search/file", content=file + b"x" * (number + 1))
    )


def main() -> None:
    parser = benchmark_parser("web.search", __doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--max-pool", type=int, default=2000)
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
        file = next(photos.rglob("*.jpg")).read_bytes()
        arguments = "-o", Path(scratch, "project"), "--no-browser", "--max-pool", options.max_pool
        with vlssl_server("label", photos, *arguments) as (process, address):
            server = Server(process, address)
            server.wait_until_idle()
            start = {"GB before search": server.gigabytes()}
            cpu_start = server.cpu_seconds()
            server.post("search/prepare")
            server.wait_until_idle()
            server.post("search", json={"text": "the first text waits for the text model"})
            start |= {
                "CPU seconds to prepare": server.cpu_seconds() - cpu_start,
                "GB ready": server.gigabytes(),
            }
            server.post("search/file", content=file + b"the first file waits for the encoders")
            recorder.start_timing()
            rounds = [measure_round(server, number, options.images, file) for number in range(options.rounds)]
            rounds[0] |= start | {"GB after a search by a file": server.gigabytes()}
            recorder.record(f"{options.images} images", rounds, seeds=[0])


if __name__ == "__main__":
    main()
