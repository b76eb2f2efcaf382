"""The labelling page in Chromium. A test reads an image's true class from its file's name, on the page."""

import csv
import os
import pty
import queue
import re
import select
import signal
import socket
import threading
import webbrowser
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import forks
from colours import colour_of, ids_of, loose_photos, teach
from fastapi.testclient import TestClient
from label_pages import CLASSES, ENLARGED, KEYS, answer, on_disk, on_show, search, tile_files, truth
from playwright.sync_api import expect
from tiny import write_photos

import vlssl
from vlssl.cli import app as command
from vlssl.storage.permissions import mode_of
from vlssl.web.access import Access
from vlssl.web.label import learning
from vlssl.web.label.app import labelling_app
from vlssl.web.label.schema import Mark, PageAnswer
from vlssl.web.server import Endpoint

MARKUP = "<img src=x onerror=alert(1)>"
# A forked process has the streams of its parent, which were no terminal.
IN_TERMINAL = """
import sys, vlssl.cli
sys.stdout, sys.stderr = open(1, "w"), open(2, "w")
vlssl.cli.main()
"""


def test_from_unsorted_images_to_a_saved_model_by_keyboard(labelling, tab, tmp_path):
    session, address = labelling()
    page, run = tab(address), tmp_path / "run"
    before = {file: file.read_bytes() for file in (tmp_path / "loose").iterdir()}
    expect(page.locator(".gallery img")).to_have_count(24)
    page.keyboard.type("red, green, blue\n")
    expect(page.locator(".chips li")).to_have_count(3)
    page.keyboard.press("Enter")

    given = []
    while min(sum(colour_of(file) == colour for file in given) for colour in KEYS) < 3:
        given.append(answer(page))
    assert on_disk(run, page) == truth(given)
    expect(page.locator("#progress")).to_contain_text(re.compile(r"100%likely \d+% to 100%"))

    page.keyboard.press("b")
    session.wait()
    page.reload()
    guessed_red = [Path(session.card(id).file).name for id in session.subset("guessed", "red").ids]
    shown = tile_files(page, session, len(guessed_red))
    assert shown == guessed_red and set(truth(shown).values()) == {"red"}
    assert on_disk(run, page) == truth(given)  # looking at guesses makes no label
    page.keyboard.press("Shift+ArrowRight")
    page.keyboard.press("Enter")
    given += shown[:2]
    assert on_disk(run, page) == truth(given)

    page.keyboard.press("f")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="The model is saved")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the predictions").press("Enter")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    rest = {file.name for file in before} - set(given)
    assert {Path(row["path"]).name: row["label"] for row in rows} == truth(rest)
    with page.expect_popup() as report:
        page.get_by_role("link", name="Open the report").press("Enter")
    expect(report.value.locator("body")).to_contain_text("green")
    assert vlssl.load(run).info["labelled"] == len(given)
    assert {file: file.read_bytes() for file in (tmp_path / "loose").iterdir()} == before


def test_every_answer_works_while_the_images_are_embedded(labelling, tab, monkeypatch, tmp_path):
    gate, embed = threading.Event(), learning.LiveProbe.embed

    def held(learner, images, rows, advance):
        assert len(rows) != 12 or gate.wait(60)  # the second lot
        return embed(learner, images, rows, advance)

    monkeypatch.setattr(learning.LiveProbe, "embed", held)
    page = tab(labelling(classes=CLASSES)[1])
    expect(page.locator("#embedding")).to_contain_text("Embedded 24 of 36 images")
    skipped, foreign, mistaken = answer(page, "s"), answer(page, "x"), answer(page, "1")
    page.keyboard.press("z")
    assert on_show(page) == mistaken
    assert on_disk(tmp_path / "run", page) == {skipped: "skip", foreign: "none of these"}

    page.keyboard.press("Space")
    expect(page.get_by_role("dialog", name="Larger view")).to_contain_text(mistaken)
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.keyboard.down("2")
    held_over = on_show(page)
    page.keyboard.down("2")  # a key that is held down labels one image
    page.keyboard.up("2")
    assert on_show(page) == held_over
    search(page, MARKUP)
    expect(page.locator(".desk .choice").last).to_contain_text(MARKUP)
    expected = {skipped: "skip", foreign: "none of these", mistaken: "green", held_over: MARKUP}
    assert on_disk(tmp_path / "run", page) == expected
    gate.set()
    expect(page.locator("#embedding")).to_be_hidden()


def test_doubts_are_settled_and_classes_renamed_and_merged(labelling, tab, tmp_path):
    session, address = labelling(classes=CLASSES)
    page = tab(f"{address}#doubts")
    expect(page.get_by_role("heading", name="Nothing to check yet")).to_be_visible()
    teach(session, 4)
    teach(session, 8)
    expect(page.get_by_role("img", name="From 100% at 12 labels to 100% at 24 labels")).to_be_visible()
    session.answer([PageAnswer(wrong := ids_of(session, "red")[0], Mark("class", "blue"))])
    expect(page.locator(".doubt")).to_contain_text(re.compile("Keepblue.*Change tored"))
    expect(page.locator(".doubt .shown")).to_be_visible()
    expect(page.locator(".pair")).to_contain_text("redandblue")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="No doubts")).to_be_visible()
    assert session.card(wrong).mark.name == "red"

    page.keyboard.press("c")
    page.get_by_role("button", name="Rename red").press("Enter")
    page.keyboard.type("Green\n")
    expect(page.get_by_role("dialog")).to_contain_text("There is a class 'green' already")
    page.get_by_label("New name").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("button", name="Merge green").press("Enter")
    page.get_by_role("option", name="blue").click()
    page.get_by_role("button", name="Merge", exact=True).press("Enter")
    expect(page.get_by_role("rowheader")).to_have_text([MARKUP, "blue"])
    assert sorted(on_disk(tmp_path / "run").values()) == [MARKUP] * 8 + ["blue"] * 16


def test_two_tabs_a_reload_a_fit_and_a_killed_server_lose_nothing(tab, vit, tmp_path):
    photos, run = loose_photos(tmp_path / "loose", 12), tmp_path / "run"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:

        def start(token, *arguments):
            options = ["--no-browser", "--device", "cpu", "--host", "localhost", "--allow-host", "lab.test"]
            server = forks.serving(port, "label", *arguments, *options, env={"VLSSL_TOKEN": token})
            return stack.enter_context(server), f"http://127.0.0.1:{port}/?token={token}"

        server, address = start("first" * 4, photos, "-o", run, "--classes", CLASSES, "--encoder", vit)
        first, second = tab(address), tab(address)
        given = set()
        while len(set(truth(given).values())) < 3:
            given |= {answer(first), answer(second)}
        first.reload()
        expect(second.locator("#saved")).to_have_text("✓ Saved")  # each tab speaks only for its own answers
        assert on_disk(run, first) == truth(given)

        fit = threading.Thread(target=command, args=(["fit", str(run)],), kwargs={"standalone_mode": False})
        fit.start()
        given |= {answer(first) for _ in range(3)}
        fit.join()
        assert vlssl.load(run).classes == list(KEYS)
        assert on_disk(run, first) == truth(given)

        second.close()
        first.keyboard.press("Space")
        expect(first.locator(ENLARGED)).to_be_visible()
        first.evaluate("window.isPatient = false")
        os.kill(server.pid, signal.SIGSTOP)
        first.keyboard.press("x")
        expect(first.locator("#saved")).to_have_text("1 not saved yet")
        expect(first.locator("#notices .notice")).to_contain_text("It may be busy or paused")
        first.get_by_role("button", name="Undo").click()  # which fails if the larger view covers it
        first.locator("#notices .notice").click(trial=True)
        first.evaluate("window.isPatient = true")
        os.kill(server.pid, signal.SIGCONT)
        assert on_disk(run, first) == truth(given)
        expect(first.locator("#notices")).to_be_empty()
        first.keyboard.press("Escape")

        late = {on_show(first)}
        os.kill(server.pid, signal.SIGKILL)
        server.join()
        answer(first)
        expect(first.locator("#saved")).to_have_text("1 not saved yet")
        options = f"--port {port} --host localhost --allow-host lab.test --no-browser --device cpu"
        expect(first.locator("#notices code")).to_have_text(f"vlssl label {run} {options}")
        first.keyboard.press("f")
        expect(first.get_by_role("heading", name="Waiting for the server")).to_be_visible()
        first.close()
        assert on_disk(run) == truth(given)

        server, address = start("second" * 4, run)
        third = tab(address)
        expect(third.locator("#progress")).to_contain_text(f"{len(given | late)} of 36")
        assert on_disk(run, third) == truth(given | late)
        third.keyboard.press("f")
        expect(third.locator(".finish")).to_contain_text("The project has a saved model")
        os.kill(server.pid, signal.SIGINT)
        server.join()
        assert server.exitcode == 0


def test_finish_works_after_the_terminal_is_closed(tab, vit, tmp_path):
    photos = write_photos(tmp_path / "photos", train=3, test=0, unlabelled=2)
    terminal, screen = pty.openpty()
    arguments = ["label", photos, "-o", tmp_path / "run", "--encoder", vit, "--device", "cpu"]
    arguments += ["--no-browser", "--port", 0]
    server = forks.process(forks._python, ([os.ttyname(screen)] * 2, ["-c", IN_TERMINAL, *arguments]))
    server.start()
    try:
        printed = ""
        while not (address := re.search(r"(http\S+)\s+Every label", printed)):
            assert server.is_alive(), printed
            if select.select([terminal], [], [], 0.1)[0]:
                printed += os.read(terminal, 4096).decode(errors="replace")
        os.close(terminal)
        page = tab(f"{address[1]}#finish")
        page.get_by_role("button", name="Save the model").click()
        expect(page.get_by_role("link", name="Open the report")).to_be_visible()
    finally:
        server.kill()
        server.join()
        os.close(screen)


def test_the_command_has_a_token_and_hands_it_to_the_browser_in_a_private_file(
    tab, serving, vit, tmp_path, monkeypatch, capsys
):
    launched, tokens = queue.Queue(), []

    def run(endpoint, app):
        tokens.append(endpoint.access.token)
        assert endpoint.url in capsys.readouterr().out
        program = TestClient(app, endpoint.address)
        for path in ("/api/state", "/images/0/small", "/report.html", "/predictions.csv"):
            assert program.get(path).status_code == 401
        assert program.post("/api/classes/merge", json={"name": "red", "to": "blue"}).status_code == 401

        argument = launched.get(timeout=60)  # which any user could read in the list of processes
        file = Path(url2pathname(urlsplit(argument).path))
        assert endpoint.access.token not in argument
        assert (mode_of(file), mode_of(file.parent)) == (0o600, 0o700)
        port = endpoint.listener.getsockname()[1]
        endpoint.listener.close()
        with serving(app, port):
            page = tab(argument)
            on_show(page)
            assert page.url == f"{endpoint.address}/" and page.context.cookies() == []
            page.close()

    monkeypatch.delenv("VLSSL_TOKEN", raising=False)
    monkeypatch.setattr(webbrowser, "open", launched.put)
    monkeypatch.setattr(Endpoint, "run", run)
    images = [
        loose_photos(tmp_path / "loose", 2),
        "-o",
        tmp_path / "run",
        "--classes",
        CLASSES,
        "--encoder",
        vit,
    ]
    for arguments in (images, [tmp_path / "run"]):
        command(["label", *map(str, arguments), "--port", "0", "--device", "cpu"], standalone_mode=False)
    assert len(set(tokens)) == 2
    assert not list((tmp_path / "run").rglob("open.html"))


def test_an_open_tab_delivers_its_answers_to_a_server_with_a_new_token(labelling, serving, tab, tmp_path):
    session, other_port = labelling(classes=CLASSES)
    with serving(labelling_app(session, Access("first" * 4))) as address:
        page = tab(f"{address}/?token={'first' * 4}")
        on_show(page)
    with serving(labelling_app(session, Access("second" * 4)), urlsplit(address).port):
        given = answer(page)
        expect(page.locator("#saved")).to_have_text("1 not saved yet")
        expect(page.locator("#notices")).to_contain_text("Open the address that vlssl label printed")
        tab(f"{address}/?token={'second' * 4}").close()
        assert on_disk(tmp_path / "run", page) == truth([given])

        tab(f"{address}/?token={'first' * 4}").close()  # neither an old address nor another port displaces it
        tab(other_port).close()
        later = answer(page)
        assert on_disk(tmp_path / "run", page) == truth([given, later])


def test_skip_undo_and_waiting_answers_never_cost_another_tabs_label(labelling, tab, tmp_path):
    session, address = labelling(classes=CLASSES)
    session.wait()
    first, second, run = tab(address), tab(address), tmp_path / "run"
    file = on_show(first)
    assert on_show(second) == file
    second.route("**/api/next*", lambda route: route.abort())  # so that it never hears of the other's answer
    assert answer(first, "1") == file
    assert on_disk(run, first) == {file: "red"}
    assert answer(second, "s") == file
    assert on_disk(run, second) == {file: "red"}

    second.keyboard.press("z")
    assert answer(second, "2") == file
    assert on_disk(run, second) == {file: "green"}
    second.keyboard.press("z")
    assert on_disk(run, second) == {file: "red"}

    second.route("**/api/answers*", lambda route: route.abort())
    assert answer(second, "2") == file
    expect(second.locator("#saved")).to_have_text("1 not saved yet")
    (id,) = session.project.state().labels
    session.answer([PageAnswer(id, Mark("class", "blue"))])
    second.unroute("**/api/answers*")
    assert on_disk(run, second) == {file: "blue"}

    first.keyboard.press("z")
    expect(first.locator("#message")).to_contain_text("Undo changed nothing for 1 image")
    assert on_disk(run, first) == {file: "blue"}


def test_labels_go_on_when_the_model_or_an_image_fails(labelling, tab, tmp_path):
    (tmp_path / "encoder").mkdir()
    session, address = labelling(classes=CLASSES, encoders=[str(tmp_path / "encoder")])
    os.remove(lost := session.dataset.images.name(0))
    page = tab(address)
    expect(page.locator("#notices")).to_contain_text("Your labels are still being saved")
    expect(page.locator(".desk .stage")).to_contain_text("cannot be loaded")
    expect(page.locator(".desk .stage .picture")).to_be_in_viewport()
    page.keyboard.press("1")  # nobody labels what they have not seen
    page.keyboard.press("s")
    given = answer(page)
    assert on_disk(tmp_path / "run", page) == {Path(lost).name: "skip"} | truth([given])
    page.keyboard.press("f")
    page.keyboard.press("Enter")
    expect(page.locator(".finish")).to_contain_text("The model was not saved")


def test_images_come_by_id_alone_and_only_to_the_page(labelling):
    session, _ = labelling(classes=CLASSES)
    program = TestClient(labelling_app(session, Access()), "http://127.0.0.1")
    id, path = session.dataset.ids[0], session.dataset.images.name(0)
    assert program.get(f"/images/{id}/small").headers["content-type"] == "image/png"
    for address in (f"/images/{path}/small", f"/images/{Path(path).name}/small", "/labels.jsonl"):
        assert program.get(address).status_code == 404
    skip = {"key": "1", "answers": [{"id": id, "mark": {"kind": "skip"}}]}
    for status, request in [
        (403, {"headers": {"origin": "http://other.test"}}),
        (403, {"headers": {"host": "other.test"}}),
        (409, {"params": {"project": "another"}}),
    ]:
        assert program.post("/api/answers", json=skip, **request).status_code == status
    assert session.card(id).mark.kind == "open"
