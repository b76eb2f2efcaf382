"""Latency and throughput of `vlssl serve` on loopback, with one client and with 16.

    python benchmarks/serve_load.py MODEL IMAGES [--seconds 20] [--name default]

Each client sends one photo a request, and the next as soon as it has the answer. The clients are threads of
this process, and share the machine with the server. Every answer is compared with `vlssl predict`'s.
"""

import argparse
import csv
import http.client
import io
import itertools
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from fit_common import noting_other_work, record

VLSSL = [sys.executable, "-m", "vlssl"]
PHOTOS = 16


def post(connection, file):
    head = f'--edge-of-form\r\nContent-Disposition: form-data; name="files"; filename="{file.name}"\r\n\r\n'
    body = head.encode() + file.read_bytes() + b"\r\n--edge-of-form--\r\n"
    connection.request(
        "POST", "/predict", body, {"Content-Type": "multipart/form-data; boundary=edge-of-form"}
    )
    answer = connection.getresponse()
    assert answer.status == 200, answer.read()
    return json.load(answer)[0]


def measure(server, port, files, clients, seconds, expected):
    turns, began, cpu = itertools.count(), time.perf_counter(), sum(server.cpu_times()[:2])

    def client(_):
        connection, seen = http.client.HTTPConnection("127.0.0.1", port), []
        while (start := time.perf_counter()) < began + seconds:
            answer = post(connection, file := files[next(turns) % len(files)])
            assert answer["label"] == expected[file]["label"]
            gap = abs(answer["confidence"] - float(expected[file]["confidence"]))
            seen.append((time.perf_counter() - start, gap))
        return seen

    with ThreadPoolExecutor(clients) as threads:
        waits, gaps = np.concatenate([own for own in threads.map(client, range(clients)) if own]).T
    return {
        "requests": len(waits),
        "images_per_second": round(len(waits) / (time.perf_counter() - began), 1),
        "median_ms": round(1000 * np.median(waits)),
        "p95_ms": round(1000 * np.percentile(waits, 95)),
        "server_cpu_ms_an_image": round(1000 * (sum(server.cpu_times()[:2]) - cpu) / len(waits), 1),
        "largest_gap_to_predict": round(gaps.max(), 4),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("--seconds", type=float, default=20, help="for each number of clients")
    parser.add_argument("--name", default="default", help="of the entry in results/serve_load.json")
    options = parser.parse_args()
    files = sorted(options.images.rglob("*.jpg"))
    files = files[:: max(1, len(files) // PHOTOS)][:PHOTOS]
    table = subprocess.check_output([*VLSSL, "predict", options.model, *files], text=True)
    expected = dict(zip(files, csv.DictReader(io.StringIO(table)), strict=True))

    start = time.perf_counter()
    server = psutil.Popen([*VLSSL, "serve", options.model, "--port", "0"], stdout=subprocess.PIPE, text=True)
    try:
        port = next(int(m[1]) for line in server.stdout if (m := re.search(r"127\.0\.0\.1:(\d+)/", line)))
        post(http.client.HTTPConnection("127.0.0.1", port), files[0])
        result = {"first_answer_seconds": round(time.perf_counter() - start, 1)}
        with noting_other_work(result):
            for count in (1, 16):
                result[f"clients_{count}"] = measure(server, port, files, count, options.seconds, expected)
        result["resident_gb"] = round(server.memory_info().rss / 2**30, 2)
    finally:
        server.terminate()
        server.wait()
    record("serve_load", options.name, result, prefix="")


if __name__ == "__main__":
    main()
