"""Runs vlssl's commands in processes of their own, as a user does, and measures what they cost."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

VLSSL = [sys.executable, "-m", "vlssl"]

# On Linux a child's peak memory starts from its parent's, so the command's parent is this small program.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
seconds = time.perf_counter() - start
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([seconds, usage.ru_utime + usage.ru_stime, peak_bytes]))
sys.exit(status)
"""


def use_cache(folder: Path) -> None:
    """Give this process, and those that it starts, a cache of their own."""
    os.environ["VLSSL_CACHE"] = str(folder)


def cost_of(*command: object) -> dict[str, float]:
    """Run a command, and return its time and peak memory."""
    launcher = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    seconds, cpu_seconds, peak_bytes = json.loads(subprocess.check_output(launcher))
    return {"seconds": seconds, "CPU seconds": cpu_seconds, "peak GB": peak_bytes / 1e9}


def run_vlssl(*arguments: object) -> dict[str, float]:
    """Run `vlssl` with these arguments, and return the time and peak memory of the whole command."""
    return cost_of(*VLSSL, *arguments)


@contextmanager
def vlssl_server(*arguments: object) -> Iterator[tuple[psutil.Process, str]]:
    """Start `vlssl serve` or `vlssl label` on a free port. Yields its process and the address it printed."""
    command = [*VLSSL, *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield psutil.Process(server.pid), _printed_address(server)
        finally:
            server.kill()


def _printed_address(server: subprocess.Popen[str]) -> str:
    for line in server.stdout or ():
        if address := re.search(r"http://\S+", line):
            return address[0]
    sys.exit("The server ended before it printed its address. Its own message is above.")
