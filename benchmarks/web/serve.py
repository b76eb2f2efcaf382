"""The latency and throughput of `vlssl serve` on loopback.

    python -m benchmarks.web.serve MODEL IMAGES

Each client sends one photo in a request, and the next as soon as it has the answer. The clients are threads
of this process, and share the machine with the server. Every answer is compared with `Classifier.predict`'s.
"""

import itertools
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil

import vlssl
from benchmarks.commands import vlssl_server
from benchmarks.recording import Recorder, Trial, benchmark_parser

PHOTOS = 8


def connect(address: str) -> httpx.Client:
    return httpx.Client(base_url=address, timeout=None, trust_env=False)


def post(client: httpx.Client, file: Path) -> dict[str, Any]:
    response = client.post("/predict", files={"files": (file.name, file.read_bytes())})
    return response.raise_for_status().json()[0]


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def measure(
    server: psutil.Process, address: str, expected: Mapping[Path, Any], n_clients: int, seconds: float
) -> Trial:
    """`expected` has the prediction for each of the files to send."""
    files = itertools.cycle(expected)
    latencies: list[float] = []
    differences: list[float] = []

    def send_until_the_end(client: httpx.Client) -> None:
        with client:
            while time.perf_counter() < start + seconds:
                file = next(files)
                sent = time.perf_counter()
                answer = post(client, file)
                latencies.append(time.perf_counter() - sent)
                if answer["label"] != expected[file].label:
                    raise RuntimeError(f"The server's label for {file.name} differs from predict's.")
                differences.append(abs(answer["confidence"] - expected[file].confidence))

    clients = [connect(address) for _ in range(n_clients)]
    start, cpu_before = time.perf_counter(), _cpu_seconds(server)
    with ThreadPoolExecutor(n_clients) as threads:
        list(threads.map(send_until_the_end, clients))
    return {
        "requests": len(latencies),
        "images per second": len(latencies) / (time.perf_counter() - start),
        "median seconds": np.median(latencies),
        "95th percentile seconds": np.percentile(latencies, 95),
        "server's CPU seconds per image": (_cpu_seconds(server) - cpu_before) / len(latencies),
        "server's resident GB": server.memory_info().rss / 1e9,
        "largest difference from predict": max(differences),
    }


def main() -> None:
    parser = benchmark_parser("web.serve", __doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path, help="a folder with .jpg files at any depth")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--seconds", type=float, default=20, help="for each number of clients")
    parser.add_argument("--name", default="default model", help="what the results file calls the model")
    parser.add_argument("--fast", action="store_true", help="give the server that option")
    options = parser.parse_args()
    recorder = Recorder(options)
    files = sorted(options.images.rglob("*.jpg"))
    files = files[:: max(1, len(files) // PHOTOS)][:PHOTOS]
    expected = dict(zip(files, vlssl.load(options.model, fast=options.fast).predict(files), strict=True))

    flags = ["--fast"] if options.fast else []
    recorder.start_timing()
    start = time.perf_counter()
    with vlssl_server("serve", options.model, *flags) as (server, address):
        with connect(address) as client:
            post(client, files[0])
        recorder.record(f"{options.name}, start", [{"seconds to an answer": time.perf_counter() - start}])
        with connect(address) as client:  # --fast compiles another graph for its first pair of images
            client.post("/predict", files=[("files", file.read_bytes()) for file in files[:2]])
        recorder.start_timing()
        for n_clients in options.clients:
            figures = measure(server, address, expected, n_clients, options.seconds)
            recorder.record(f"{options.name}, clients: {n_clients}", [figures])


if __name__ == "__main__":
    main()
