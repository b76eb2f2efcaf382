"""Uploads for `vlssl serve`, and a real process of it whose model a test can hold up."""

import io
import os
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Process
from pathlib import Path

import forks
import httpx
from PIL import Image
from tiny import COLOURS

RED = "<b>red</b>"
FORM_HEADERS = {"content-type": "multipart/form-data; boundary=boundary"}
HELD = "held"  # a file whose name starts so waits in the model until `Served.release`


def png(colour, size=(20, 20)):
    Image.new("RGB", size, COLOURS.get(colour, colour)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def upload(*colours):
    return [("files", (f"{colour}.png", png(colour))) for colour in colours]


def form(files):
    """The body that goes with `FORM_HEADERS`."""
    return httpx.Request("POST", "/", files=files, headers=FORM_HEADERS).read()


def hold(model, monkeypatch):
    """The model waits at `gate` once it is `entered`. Each batch's names are noted, and `bad` fails one."""
    gate, entered, batches, stream = threading.Event(), threading.Event(), [], model.stream_named

    def held(named):
        named = list(named)
        batches.append([name for name, _ in named])
        entered.set()
        assert gate.wait(60) and "bad" not in batches[-1]
        return stream(iter(named))

    monkeypatch.setattr(model, "stream_named", held)
    return gate, entered, batches


def wait_until(condition):
    """The limit only keeps a failing test from hanging."""
    give_up = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _serve(arguments, gate, log, open_files, finishing_seconds):
    from vlssl.cli import main
    from vlssl.inference.classifier import Classifier
    from vlssl.web import server

    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    if open_files:
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    stream_named = Classifier.stream_named

    def held(model, named):
        named = list(named)
        if any(name.startswith(HELD) for name, _ in named):
            wait_until(gate.exists)
        return stream_named(model, iter(named))

    Classifier.stream_named = held
    server._FINISHING_SECONDS = finishing_seconds
    server._SHUTDOWN_SECONDS = 600
    main(["serve", *map(str, arguments)])


@dataclass
class Served:
    process: Process
    port: int
    token: str
    gate: Path
    log: Path

    @property
    def address(self):
        return f"http://127.0.0.1:{self.port}"

    def waiting(self):
        """The number of requests under way, or None if the server does not listen."""
        with suppress(httpx.TransportError):
            health = f"{self.address}/health?token={self.token}"
            return httpx.get(health, trust_env=False, verify=False, timeout=300).json()["waiting"]

    def release(self):
        self.gate.touch()


@contextmanager
def serve(folder, scratch, *options, port=None, token="", open_files=None, finishing_seconds=0):
    """`vlssl serve` in a process of its own, once it answers. It is killed at the end."""
    port, gate, log = port or free_port(), scratch / "gate", scratch / "serve.log"
    arguments = [folder, "--port", port, "--device", "cpu", *options]
    process = forks.process(
        _serve, (arguments, gate, log, open_files, finishing_seconds), {"VLSSL_TOKEN": token}
    )
    process.start()
    try:
        served = Served(process, port, token, gate, log)
        wait_until(lambda: served.waiting() == 0 or not process.is_alive())
        assert process.is_alive(), log.read_text()
        yield served
    finally:
        process.kill()
        process.join()
