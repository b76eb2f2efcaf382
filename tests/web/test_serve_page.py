"""The page of `vlssl serve` in Chromium, against a real server that is overloaded, stopped and restarted."""

import os
import signal

import pytest
from playwright.sync_api import expect
from served import HELD, RED, png, serve, wait_until

import vlssl

TOKEN, NEXT_TOKEN = "t" * 16, "n" * 16
LONG_NAME = "Northern_rough-winged_swallow_in_its_first_winter"
DROP = """([type, content]) => {
    const dataTransfer = new DataTransfer();
    if (type) dataTransfer.setData(type, content);
    else dataTransfer.items.add(new File([new Uint8Array(content)], "dropped.png"));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
IS_CUT_OFF = """() => [document.documentElement, ...document.querySelectorAll("h1, .result *")].some(
    element => element.clientWidth && element.scrollWidth > element.clientWidth
)"""


def choose(page, **files):
    """Each keyword is a file's name, with a colour for its content."""
    chosen = [{"name": name, "mimeType": "image/png", "buffer": png(c)} for name, c in files.items()]
    page.locator("#files").set_input_files(chosen)


def answers(page):
    return page.locator(".result h3")


@pytest.fixture
def other_folder(colour_photos, vit, tmp_path):
    """A multi-label model with other classes."""
    rows = [
        f"{path},{label}"
        for colour, label in {"red": "warm", "green": "none", "blue": f"cool;{LONG_NAME}"}.items()
        for path in (colour_photos / "train" / colour).iterdir()
    ]
    (tmp_path / "tags.csv").write_text("\n".join(["path,label", *rows]))
    vlssl.fit(tmp_path / "tags.csv", multi_label=True, encoders=[vit]).save(tmp_path / "tags")
    return tmp_path / "tags"


def test_files_links_and_the_token(served_folder, tab, tmp_path):
    (tmp_path / "<i>.png").write_bytes(png("red"))
    (tmp_path / "text.jpg").write_text("no picture")
    (tmp_path / "odd.png").write_bytes(png("yellow"))
    with serve(served_folder, tmp_path, token=TOKEN) as served:
        expect(tab(f"{served.address}/health").get_by_role("main")).to_contain_text("needs its token")
        locked = tab(served.address)
        expect(locked.get_by_role("alert")).to_contain_text("Open the address that vlssl serve printed")
        expect(locked.locator("#drop")).to_be_hidden()

        page = tab(f"{served.address}/?token={TOKEN}", width=390)
        page.on("filechooser", lambda _: None)  # early, or a busy browser opens the real one before it hears
        expect(page.get_by_role("heading", level=1)).to_have_text("colours")
        page.get_by_role("button", name="Choose photos").focus()
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Enter")
        chooser.value.set_files([tmp_path / name for name in ("<i>.png", "text.jpg", "odd.png")])
        cards = page.locator(".result")
        expect(answers(page)).to_have_text([RED, "None of the classes"])
        expect(cards).to_contain_text(["<i>.png", "not an image", "odd.png"])
        expect(cards.last).not_to_contain_text("%")
        expect(page.get_by_role("status")).to_have_text("3 files, 1 not classified")

        for kind in ("text/uri-list", "text/plain"):
            page.evaluate(DROP, [kind, f"{served.address}/photo.jpg"])
            expect(page.get_by_role("alert")).to_contain_text("a link or text, and not an image file")
            page.evaluate(DROP, [None, list(png("blue"))])
            expect(answers(page).first).to_have_text("blue")
            expect(page.get_by_role("alert")).to_have_count(0)

        page.get_by_role("link", name="API", exact=True).click()
        expect(page.locator("#routes")).to_contain_text("Bearer TOKEN")
        assert not page.evaluate(IS_CUT_OFF)
        expect(locked.get_by_role("heading", level=1)).to_have_text("colours")  # the tabs share the token


def test_a_busy_server_and_clear(served_folder, tab, tmp_path):
    with serve(served_folder, tmp_path, "--max-waiting", 2) as served:
        page, other = tab(served.address), tab(served.address)
        for each in (page, other):
            expect(each.get_by_role("heading", level=1)).to_have_text("colours")
        choose(page, **{f"{HELD}{number}": "red" for number in range(5)})
        expect(page.get_by_role("status")).to_have_text("5 files, 5 to go")
        wait_until(lambda: served.waiting() == 2)

        choose(other, a="green")
        expect(other.locator(".result")).to_contain_text("The server is busy")
        page.get_by_role("button", name="Clear").click()
        choose(page, b="blue")
        expect(page.get_by_role("status")).to_have_text("1 file, 1 to go")

        served.release()
        expect(answers(other)).to_have_text(["green"])
        expect(answers(page)).to_have_text(["blue"])
        expect(page.get_by_role("status")).to_have_text("1 file")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_paused_a_stopped_and_a_restarted_server(served_folder, other_folder, tab, tmp_path):
    with serve(served_folder, tmp_path, token=TOKEN) as served:
        page = tab(f"{served.address}/?token={TOKEN}", width=390)
        alert = page.get_by_role("alert")
        expect(page.get_by_role("heading", level=1)).to_have_text("colours")
        os.kill(served.process.pid, signal.SIGSTOP)
        choose(page, a="blue", b="green")
        expect(alert).to_contain_text("does not answer")
        os.kill(served.process.pid, signal.SIGCONT)
        expect(answers(page)).to_have_text(["blue", "green"])
        expect(alert).to_have_count(0)

        choose(page, **{HELD: "red"})
        wait_until(lambda: served.waiting() == 1)
        served.process.terminate()
        expect(page.locator(".result").first).to_contain_text("does not answer")
        expect(alert).to_be_in_viewport()
        served.release()

    with serve(other_folder, tmp_path, port=served.port, token=NEXT_TOKEN):
        expect(alert).to_contain_text("needs the server's token")
        tab(f"{served.address}/?token={NEXT_TOKEN}").close()
        expect(page.get_by_role("heading", level=1)).to_have_text("tags")
        expect(page).to_have_title("tags · vlssl")
        expect(page.locator("#classes")).to_contain_text("warm")
        expect(page.get_by_text("from before the restart").locator("visible=true")).to_have_count(2)
        expect(page.locator("#outdated")).to_contain_text("now serves tags. 3 files have no answer")

        page.get_by_role("button", name="Try again").click()
        expect(answers(page)).to_have_text(["warm", "blue", "green"])
        page.get_by_role("button", name="Classify again").click()
        expect(answers(page)).to_contain_text(["warm", LONG_NAME, "None of the classes"])
        expect(page.locator(".outdated, #outdated:visible")).to_have_count(0)
        assert not page.evaluate(IS_CUT_OFF)
