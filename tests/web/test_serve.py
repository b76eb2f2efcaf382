import asyncio
import csv
import http.client
import io
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import HTTPException
from fastapi.testclient import TestClient
from served import FORM_HEADERS, RED, form, hold, png, upload

import vlssl
from vlssl.cli import app as command
from vlssl.web.access import Access
from vlssl.web.serve.app import Limits, service
from vlssl.web.serve.batcher import Batcher
from vlssl.web.serve.upload import UploadedFile, read_form
from vlssl.web.server import Endpoint


@pytest.fixture
def model(served_folder):
    return vlssl.load(served_folder, "cpu")


def client(model, access=None, **limits):
    return TestClient(service(model, "colours", access or Access(), Limits(**limits)), "http://127.0.0.1")


def test_the_command_answers_with_the_fields_and_scores_of_predict(
    served_folder, photos, tmp_path, monkeypatch, capsys
):
    folder = served_folder
    files = [*sorted(photos.rglob("*.png")), tmp_path / "empty.jpg"]
    files[-1].touch()
    options = ["--top-k", "9", "--min-confidence", "0.5", "-o", str(tmp_path / "p.csv")]
    command(["predict", str(folder), *map(str, files), *options], standalone_mode=False)
    answers = []

    def run(endpoint, app):  # the command's own socket and server, until one client has been
        server = endpoint.server(app)
        (thread := threading.Thread(target=server.run, args=([endpoint.listener],))).start()
        try:
            with httpx.Client(base_url=endpoint.address, trust_env=False, timeout=60) as program:
                sent = [("files", (str(file), file.read_bytes())) for file in files]
                answers.extend(program.post("/predict?top_k=9&min_confidence=0.5", files=sent).json())
                assert program.get("/health").json()["limits"]["waiting"] == 7
            assert f"{endpoint.address}/predict" in capsys.readouterr().out
        finally:
            server.should_exit = True
            thread.join()

    monkeypatch.setattr(Endpoint, "run", run)
    command(["serve", str(folder), "--port", "0", "--max-waiting", "7"], standalone_mode=False)
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert len(rows) == 28 and answers[-1]["error"] == "an empty file"
    cells = {"None": "", "True": "yes", "False": "no"}
    assert [{key: cells.get(str(v), str(v)) for key, v in answer.items()} for answer in answers] == rows


def test_what_is_refused(model):
    program = client(model, megabytes=0.01, files=2, megapixels=0.001)
    multipart = {"content-type": "multipart/form-data; boundary=x"}
    for request, status, words in [
        ({}, 422, "no files"),
        ({"content": png("red"), "headers": {"content-type": "image/png"}}, 422, "curl -F"),
        ({"files": {"file": png("red")}}, 422, "'file' is not"),
        ({"data": {"files": "/a/path.png"}}, 422, "no files"),
        ({"files": {"files": (None, "/a/path.png")}}, 422, "'files' is not"),
        ({"content": b"--x--", "headers": {"content-type": "multipart/form-data"}}, 400, "multipart"),
        ({"content": b"nonsense", "headers": multipart}, 400, "multipart"),
        ({"files": upload("red"), "params": {"top_k": 0}}, 422, "top_k"),
        ({"files": upload("red"), "params": {"min_confidence": "nan"}}, 422, "min_confidence"),
        ({"files": upload("red") * 3}, 400, "Too many files"),
        ({"files": {"files": bytes(10_000)}}, 413, "0.01 MB"),
    ]:
        answer = program.post("/predict", **request)
        assert answer.status_code == status and words in answer.json()["error"], request
    large, small = program.post("/predict", files=[("files", png("red", (40, 26))), *upload("blue")]).json()
    assert "0.001 megapixels" in large["error"] and small["label"] == "blue"
    assert program.get("/health").json()["waiting"] == 0


def test_openapi_describes_the_real_answer(model):
    program = client(model, Access("t" * 16))
    program.headers["authorization"] = f"Bearer {'t' * 16}"
    api = program.get("/openapi.json").json()
    schema = api["paths"]["/predict"]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    answer = program.post("/predict?probabilities=1&heatmaps=1", files=upload("green")).json()[0]
    fields = schema["items"]["properties"]
    assert list(answer) == list(fields) and api["security"]
    assert (
        all(field["description"] for field in fields.values()) and fields["confidence"]["type"][0] == "number"
    )
    assert answer["probabilities"]["green"] == pytest.approx(answer["confidence"], abs=1e-4)


def test_waiting_images_share_a_batch_but_not_a_failure(model, monkeypatch):
    gate, entered, batches = hold(model, monkeypatch)
    batcher = Batcher(model, 1)

    def submit(name, colour):
        return batcher.submit([UploadedFile(name, io.BytesIO(png(colour)), 0, len(png(colour)))])[0]

    submit("first", "red")
    assert entered.wait(60)
    green, bad, gone, blue = map(submit, ["a", "bad", "gone", "b"], ["green", "red", "red", "blue"])
    gone.cancel()
    gate.set()
    assert (green.result().label, blue.result().label) == ("green", "blue") and bad.exception()
    assert batches[:2] == [["first"], ["a", "bad", "b"]]


def test_a_full_server_refuses_at_once_and_a_stalled_upload_loses_its_place(model, serving, monkeypatch):
    app = service(model, "colours", Access(), Limits(waiting=2))
    impatient = service(model, "colours", Access(), Limits(upload_seconds=0.05))
    gate, *_ = hold(model, monkeypatch)
    with serving(app) as address, httpx.Client(base_url=address, trust_env=False, timeout=60) as program:
        with ThreadPoolExecutor(2) as threads:
            answers = threads.map(
                lambda name: program.post("/predict", files=upload(name)), ["green", "blue"]
            )
            while program.get("/health").json()["waiting"] < 2:
                time.sleep(0.02)
            refused = program.post("/predict", files=upload("red"))
            gate.set()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert [answer.json()[0]["label"] for answer in answers] == ["green", "blue"]
        assert program.post("/predict", files=upload("red")).json()[0]["label"] == RED
    with serving(impatient) as address:
        connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=60)
        headers = {"content-type": "multipart/form-data; boundary=x", "content-length": "99"}
        connection.request("POST", "/predict", b"--x", headers)
        assert connection.getresponse().status == 408
        connection.close()


def parse(body, piece_sizes):
    """The names and contents that `read_form` finds in a body that arrives in pieces."""

    async def pieces():
        stream = io.BytesIO(body)
        while piece := stream.read(piece_sizes()):
            yield piece

    files = asyncio.run(read_form(FORM_HEADERS["content-type"], pieces(), io.BytesIO(), 10))
    return [(file.name, file.read()) for file in files]


def test_a_form_gives_the_same_files_however_it_is_split():
    rng = random.Random(0)
    for _ in range(30):
        names = rng.choices(["a.png", "Vögel 猫.png", "a;b=c.jpg"], k=rng.randint(1, 5))
        fragments = [b"\r\n", b"--", b"\r\n--boun", b"\0\xff"]
        files = [(name, b"".join(rng.choices(fragments, k=rng.randint(0, 9)))) for name in names]
        body = form([("files", file) for file in files])
        assert parse(body, lambda: rng.randint(1, 40)) == files


def test_a_form_that_is_cut_off_anywhere_is_refused(model):
    body = form([("files", ("a.png", b"first")), ("files", ("b.png", b"second"))])
    for length in range(len(body.rstrip())):
        with pytest.raises(HTTPException, match="400"):
            parse(body[:length], lambda: 1000)
    answer = client(model).post("/predict", content=form(upload("red", "blue"))[:-60], headers=FORM_HEADERS)
    assert answer.status_code == 400 and "not a whole" in answer.json()["error"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_a_503(model, monkeypatch):
    program = client(model)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "r+b"))  # noqa: SIM115
    answer = program.post("/predict", files={"files": bytes(2_000_000)})
    assert answer.status_code == 503 and "No space left" in answer.json()["error"]
    assert program.post("/predict", files=upload("blue")).json()[0]["label"] == "blue"


def test_a_browser_gets_an_error_as_a_page_and_a_program_as_json(model):
    program = client(model, Access("t" * 16))
    browser = {"accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
    for path, host, status, words in [
        ("/health", "127.0.0.1", 401, "needs its token"),
        ("/openapi.json?token=old", "127.0.0.1", 401, "needs its token"),
        (f"/predict?token={'t' * 16}", "127.0.0.1", 405, "Not Allowed"),
        ("/", "a&b.test", 403, "a&amp;b.test"),
    ]:
        page = program.get(path, headers=browser | {"host": host})
        assert (page.status_code, page.headers["content-type"]) == (status, "text/html; charset=utf-8")
        assert words in page.text
        assert list(program.get(path, headers={"accept": "text/html, */*", "host": host}).json()) == ["error"]
