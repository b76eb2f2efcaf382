import csv
import http.client
import io
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from playwright.sync_api import expect
from tiny import COLOURS

import vlssl
from vlssl.cli import app as command
from vlssl.web.access import Access
from vlssl.web.serve.app import Limits, service
from vlssl.web.serve.batcher import Batcher
from vlssl.web.server import Endpoint

RED = "<b>red</b>"


def png(colour, size=(20, 20)):
    Image.new("RGB", size, COLOURS[colour]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def upload(*colours):
    return [("files", (f"{colour}.png", png(colour))) for colour in colours]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, colour_photos, vit):
    folder = tmp_path_factory.mktemp("served")
    images = {RED if name == "red" else name: colour_photos / "train" / name for name in COLOURS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        vlssl.fit(images, encoders=[vit]).save(folder / "colours")
    return folder / "colours"


@pytest.fixture
def model(folder):
    return vlssl.load(folder, "cpu")


def client(model, access=None, **limits):
    return TestClient(service(model, "colours", access or Access(), Limits(**limits)), "http://127.0.0.1")


def test_the_command_answers_with_the_fields_and_scores_of_predict(
    folder, photos, tmp_path, monkeypatch, capsys
):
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
        ({"data": {"files": "/a/path.png"}}, 422, "'files' is not"),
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
    answer = program.post("/predict?probabilities=1", files=upload("green")).json()[0]
    fields = schema["items"]["properties"]
    assert list(answer) == list(fields) and api["security"]
    assert (
        all(field["description"] for field in fields.values()) and fields["confidence"]["type"][0] == "number"
    )
    assert answer["probabilities"]["green"] == pytest.approx(answer["confidence"], abs=1e-4)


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


def test_waiting_images_share_a_batch_but_not_a_failure(model, monkeypatch):
    gate, entered, batches = hold(model, monkeypatch)
    batcher = Batcher(model, 1)

    def submit(name, colour):
        return batcher.submit([(name, io.BytesIO(png(colour)))])[0]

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


def test_the_page_in_chromium(model, serving, tab, tmp_path):
    (tmp_path / "<i>.png").write_bytes(png("red"))
    shutil.copy(__file__, tmp_path / "text.jpg")
    Image.new("RGB", (20, 20), "yellow").save(tmp_path / "odd.png")
    app = service(model, "colours", Access("t" * 16), Limits())
    with serving(app) as address:
        expect(tab(address).locator("#fault")).to_contain_text("Open the address that it printed")
        page = tab(f"{address}/?token={'t' * 16}", width=768)
        page.on("filechooser", lambda _: None)  # early, or a busy browser opens the real one before it hears
        expect(page.get_by_role("heading", level=1)).to_have_text("colours")
        page.get_by_role("button", name="Choose photos").focus()
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Enter")
        chooser.value.set_files([tmp_path / name for name in ("<i>.png", "text.jpg", "odd.png")])
        cards = page.locator(".result")
        expect(cards).to_contain_text([f"<i>.png{RED}", "not an image", "none of the classes"])
        expect(cards.first).not_to_contain_text("none of the classes")
        page.get_by_role("link", name="API", exact=True).click()
        expect(page.locator("#routes")).to_contain_text("Bearer TOKEN")
        assert page.evaluate("document.documentElement.scrollWidth") == 768
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop, list(png("blue")))
    expect(cards.first).to_contain_text("does not answer")
    with serving(app, int(address.rpartition(":")[2])):
        page.get_by_role("button", name="Try again").click()
        expect(cards.first.get_by_role("heading")).to_have_text("blue")
    page.get_by_role("button", name="Clear").click()
    expect(cards).to_have_count(0)
