"""What the tests of this folder share. Like them, it uses only vlssl's public surface."""

import csv
import json
import os
import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn
from threadpoolctl import threadpool_limits

from vlssl.cli import app

STORED = Path(__file__).parents[1] / "fixtures" / "format_2"
TOKEN = "a-token-for-the-tests"
SECONDS_TO_START = 120
TEXT_SUFFIXES = {".csv", ".html", ".json", ".jsonl", ".md", ".yaml"}


def cli(command):
    """Runs `vlssl COMMAND` in this process. A VlsslError comes through."""
    assert not app(shlex.split(command), standalone_mode=False)


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, fieldnames=list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def labels_of(inspection):
    """The label of each labelled image, by the name of its file."""
    return {Path(image.path).name: image.label for image in inspection.images if image.label}


def expected(name):
    """What the release itself gave."""
    return read_json(STORED / "expected" / f"{name}.json")


def restore(*names, root=STORED, written_in="$HERE"):
    """Copies files and folders of `root` into the working folder, as if they had been written there."""
    here = Path.cwd().as_posix().encode()

    def copy(source, target):
        content = Path(source).read_bytes()
        if Path(source).suffix in TEXT_SUFFIXES:
            content = content.replace(written_in.encode(), here)
        Path(target).write_bytes(content)

    for name in names:
        if (root / name).is_dir():
            shutil.copytree(root / name, name, copy_function=copy)
        else:
            copy(root / name, name)


def assert_probabilities(model, stored):
    """`stored` has the model's classes, and its probabilities for each file in new/."""
    assert model.classes == stored["classes"]
    predictions = model.predict(STORED / "new")
    assert [Path(prediction.path).name for prediction in predictions] == list(stored["probabilities"])
    for prediction, wanted in zip(predictions, stored["probabilities"].values(), strict=True):
        assert prediction.probabilities.tolist() == pytest.approx(wanted, abs=1e-4), prediction.path
    return predictions


@contextmanager
def serving(command, token=TOKEN):
    """Runs `vlssl label` or `vlssl serve` on a free port of loopback, and yields a client of it."""
    servers = []
    startup = uvicorn.Server.startup

    async def noting_startup(server, *arguments, **options):
        await startup(server, *arguments, **options)
        servers.append(server)

    with pytest.MonkeyPatch.context() as patch, threadpool_limits(), ThreadPoolExecutor(1) as thread:
        patch.setattr(uvicorn.Server, "startup", noting_startup)
        patch.setattr(os, "_exit", lambda status: None)  # `label` may leave that way, and would end pytest
        patch.setenv("VLSSL_TOKEN", token or "")
        running = thread.submit(cli, f"{command} --port 0")
        deadline = time.monotonic() + SECONDS_TO_START
        while not servers and not running.done() and time.monotonic() < deadline:
            time.sleep(0.01)
        try:
            if servers:
                port = servers[0].servers[0].sockets[0].getsockname()[1]
                headers = {"Authorization": f"Bearer {token}"} if token else {}
                address = f"http://127.0.0.1:{port}"
                with httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False) as client:
                    yield client
        finally:
            for server in servers:
                server.should_exit = True
        running.result(SECONDS_TO_START)
        assert servers, f"`vlssl {command}` ended without serving"


def page_counts(client):
    """What the labelling page shows. No other test knows a route of the page, which may change."""
    state = client.get("/api/state").raise_for_status().json()
    labels = {entry["name"]: entry["labels"] for entry in state["classes"]}
    none = state["none_of_these"]
    return {"labels": labels, "images": state["images"], "none": none, "skipped": state["skipped"]}
