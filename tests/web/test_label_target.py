"""The page's rule: a key or tap acts on exactly the images that are visibly its target, once."""

import numpy as np
import pytest
from colours import colour_of, ids_of, teach
from label_pages import (
    CLASSES,
    ENLARGED,
    NONE,
    answer,
    file_in,
    on_disk,
    on_show,
    search,
    set_press_interval,
    tile_files,
    truth,
)
from playwright.sync_api import expect

from vlssl.web.label import learning
from vlssl.web.label.schema import Mark, PageAnswer

DOUBLE_PRESS_MS = 100
QUICK_TYPIST_MS = 160


@pytest.fixture
def taught(labelling, tmp_path):
    """Gives a session with `count` labels a class, its address, and a function for the labels given since."""

    def start(count, mistaken=0):
        session, address = labelling(classes=CLASSES)
        teach(session, count)
        session.answer([PageAnswer(id, Mark("class", "blue")) for id in ids_of(session, "red")[:mistaken]])
        session.wait()
        before = on_disk(tmp_path / "run").items()
        return session, address, lambda page: dict(on_disk(tmp_path / "run", page).items() - before)

    return start


def centre(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_in_a_grid_the_enlarged_image_the_selection_and_the_outline_are_each_the_whole_target(taught, tab):
    session, address, changes = taught(3)
    page = tab(f"{address}#class")
    files, tiles = tile_files(page, session, 9), page.get_by_role("option")
    tiles.nth(0).click()
    tiles.nth(1).click()
    tiles.nth(4).dblclick()
    for key, file in [("2", files[4]), ("x", files[5])]:
        expect(page.locator("#viewer .file")).to_contain_text(file)
        expect(page.locator(ENLARGED)).to_be_visible()
        page.keyboard.press(key)
    page.keyboard.press("Escape")
    given = {files[4]: "green", files[5]: NONE}
    assert changes(page) == given

    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_have_text("Labelled 2 images “red”.")
    page.keyboard.press("Enter")  # however much later
    expect(page.locator("#message")).to_contain_text("No image is selected")
    given |= truth(files[:2])
    assert changes(page) == given

    page.keyboard.press("ArrowRight")
    expect(page.locator(".tile.cursor")).to_have_attribute("aria-posinset", "1")
    page.keyboard.press("Enter")
    assert changes(page) == given | truth([files[2]])
    page.get_by_role("button", name="Undo").click()
    assert changes(page) == given


def test_images_that_were_never_on_screen_get_no_answer(taught, tab):
    session, address, changes = taught(1)
    page = tab(f"{address}#class", width=320, height=560)
    files = tile_files(page, session, 2)
    page.locator(".grid").evaluate("grid => grid.scrollTo(0, grid.scrollHeight)")
    expect(page.locator(".tile.cursor .shown")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("the image was not on screen")
    assert changes(page) == {}

    page.keyboard.press("Shift+End")
    expect(page.locator(".tile.cursor .shown")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("that you have not seen")
    given = changes(page)
    assert set(files[:2]) < set(given) and not set(files[2:4]) & set(given)
    expect(page.locator(".actions")).to_contain_text(f"{11 - len(given)} selected")


def test_a_double_press_counts_once_and_a_quick_typist_loses_nothing(taught, tab):
    _, address, changes = taught(3)
    page, given = tab(address), {}
    on_show(page)
    set_press_interval(page, QUICK_TYPIST_MS)
    given |= {answer(page, "1"): "red" for _ in range(5)}
    set_press_interval(page, 30)  # and another key is never a repeat
    given |= {answer(page, key): name for key, name in [("2", "green"), ("x", NONE), ("s", "skip")]}
    assert len(given) == 8 and changes(page) == given

    set_press_interval(page, DOUBLE_PRESS_MS)
    first, second = answer(page, "3"), answer(page, "3")
    expect(page.locator("#message")).to_have_text("Labelled 1 image “blue”. A double press counts once.")
    assert on_show(page) == second
    position = centre(page.get_by_role("button", name="green").first)
    page.mouse.click(*position)
    third = on_show(page)
    page.mouse.click(*position, click_count=2)
    given |= {first: "blue", second: "green"}
    assert changes(page) == given

    set_press_interval(page, -2e9)  # a key that went down before the image came, on a machine that lags
    assert answer(page, "1") == third
    expect(page.locator("#message")).to_contain_text("the image was not on screen")
    assert changes(page) == given


@pytest.mark.parametrize("tab", ["touch"], indirect=True)
def test_a_double_tap_counts_once_whatever_comes_to_lie_under_the_finger(taught, tab):
    _, address, changes = taught(9, mistaken=2)
    page = tab(address, width=390, height=844)

    def double_tap(locator, shown):
        """The second tap comes once the page has moved on, so only its time tells it from a new one."""
        expect(page.locator(shown).first).to_be_visible()
        position = centre(locator)
        set_press_interval(page, 1000)
        page.touchscreen.tap(*position)
        expect(page.locator(shown).first).to_be_visible()
        set_press_interval(page, 300)
        page.touchscreen.tap(*position)
        set_press_interval(page, 1000)

    first = on_show(page)
    double_tap(page.get_by_role("button", name="green"), ".stage .shown")
    second = on_show(page)
    double_tap(page.get_by_role("button", name="Other class"), ".stage .shown")
    double_tap(page.get_by_role("option", name="blue"), ".stage .shown")
    assert changes(page) == {first: "green", second: "blue"}
    double_tap(page.get_by_role("button", name="Undo"), ".stage .shown")
    assert changes(page) == {first: "green"}
    page.get_by_role("button", name="Undo").tap()
    assert changes(page) == {}

    page.get_by_role("link", name="Doubts").tap()
    for verb in ("Keep", "Change to"):
        expect(page.locator(".doubt").nth(1)).to_be_visible()
        file, count = file_in(page, ".doubt.cursor .shown img"), page.locator(".doubt").count()
        double_tap(page.get_by_role("button", name=verb).first, ".doubt .shown")
        expect(page.locator(".doubt")).to_have_count(count - 1)
        page.get_by_role("button", name="Undo").tap()
        assert file_in(page, ".doubt.cursor .shown img") == file
        assert changes(page) == {}
        expect(page.locator("#message")).to_contain_text("Undone")


def test_the_guess_that_is_shown_is_the_one_that_is_saved(taught, tab):
    session, address, changes = taught(1)
    page = tab(address)
    file = on_show(page)
    shown, other = colour_of(file), "new class"
    lookalikes = [id for id in ids_of(session, shown) if not session.card(id).file.endswith(f"/{file}")]
    stranger = ids_of(session, "blue" if shown == "red" else "red")[-1]
    session.add_classes([other])
    moved = [PageAnswer(id, Mark("class", other)) for id in lookalikes]
    session.answer([*moved, PageAnswer(stranger, Mark("class", shown))])
    session.wait()
    assert next(card for card in session.next() if card.file.endswith(f"/{file}")).guesses[0].name == other
    expect(page.locator(".desk .choice")).to_have_count(4)
    page.keyboard.press("Space")
    assert file_in(page, ENLARGED) == file
    expect(page.locator("#viewer .guess")).to_contain_text(shown)
    page.keyboard.press("Enter")
    assert changes(page)[file] == shown


def test_the_search_gives_what_was_typed_and_hands_enter_back(taught, tab):
    session, address, changes = taught(3)
    page = tab(address)
    page.get_by_role("button", name="Other class").wait_for()
    first = on_show(page)
    page.get_by_role("button", name="Other class").click()
    page.keyboard.press("Escape")
    page.keyboard.press("Enter")
    given = truth([first])
    assert changes(page) == given

    session.add_classes(["Northern cardinal", "Crème brûlée"])
    expect(page.locator(".desk .choice")).to_have_count(5)
    for typed, keys, expected in [
        ("Car", [], "Car"),
        ("card", ["Tab"], "Northern cardinal"),
        ("cAR", [], "Car"),
        ("creme brulee", [], "Crème brûlée"),
    ]:
        given[on_show(page)] = expected
        search(page, typed, *keys)
    assert changes(page) == given
    assert len(session.project.classes()) == 6


def test_flagged_images_have_one_place_and_are_confirmed_as_none(taught, tab, monkeypatch):
    findings = learning.LiveProblem.findings

    def flagging(problem):
        unanswered = np.flatnonzero(problem.snapshot.is_unanswered)
        return findings(problem)._replace(outsiders=unanswered[unanswered % 2 == 0])

    monkeypatch.setattr(learning.LiveProblem, "findings", flagging)
    session, address, changes = taught(8)
    flagged = session.status().flagged
    page = tab(f"{address}#class")
    page.get_by_role("link", name=f"None of these {flagged}").click()
    files = tile_files(page, session, flagged)
    expect(page.get_by_text("None of these?")).to_have_count(flagged)
    page.keyboard.press("a")
    page.keyboard.press("Enter")
    assert flagged > 1 and changes(page) == dict.fromkeys(files, NONE)

    returned = session.subset("none").ids[0]
    session.answer([PageAnswer(returned, Mark("open"))])
    expect(page.locator(f"#tile-{returned} .shown")).to_be_visible()  # an empty grid fills by itself
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("No image is selected")


def test_every_image_in_doubts_and_among_the_last_answers_can_be_corrected(taught, tab, monkeypatch):
    findings = learning.LiveProblem.findings  # as for similar classes, whose errors are never clear
    monkeypatch.setattr(learning.LiveProblem, "findings", lambda p: findings(p)._replace(label_errors=[]))
    _, address, changes = taught(11, mistaken=2)
    page = tab(f"{address}#doubts")
    cards = page.locator(".pair .doubt")
    expect(cards).to_have_count(2)
    first, second = (file_in(page, f".doubt >> nth={index} >> .shown img") for index in (0, 1))
    cards.nth(1).get_by_title("Larger view").click()
    assert file_in(page, ENLARGED) == second
    page.keyboard.press("2")
    expect(page.locator("#viewer .file")).to_contain_text(first)
    page.keyboard.press("Escape")
    assert changes(page) == {second: "green"}
    cards.get_by_role("button", name="Change to").click()
    given = {first: "red", second: "green"}
    assert changes(page) == given

    page.keyboard.press("n")
    given |= truth(answer(page) for _ in range(2))
    page.locator(".recent button").first.click()
    recent, mark = file_in(page, ENLARGED), page.locator("#viewer .mark")
    page.locator("#viewer").get_by_role("button", name="None of these").click()
    expect(mark).to_have_text("None of these")
    assert changes(page) == given | {recent: NONE}
    page.keyboard.press("z")
    expect(mark).to_have_text(colour_of(recent))
    page.keyboard.press("z")
    expect(mark).to_have_text("No label")
    page.keyboard.press("Escape")
    assert answer(page) == recent

    last = answer(page)
    expect(page.get_by_role("heading", name="Every image has an answer")).to_be_visible()
    page.get_by_role("button", name="Undo").click()
    assert on_show(page) == last and changes(page) == given


def test_renaming_the_open_class_keeps_the_view_the_selection_and_undo(taught, tab):
    session, address, changes = taught(3)
    page = tab(f"{address}#class?kind=guessed&name=blue")
    files = tile_files(page, session, 9)
    page.keyboard.press("Enter")
    page.keyboard.press("t")
    assert changes(page) == {files[0]: "blue"}
    session.project.rename_class("blue", "navy")
    expect(page.locator(".heading h2")).to_have_text("navy")
    page.keyboard.press("Enter")
    assert changes(page)[files[1]] == "navy"
    page.keyboard.press("z")
    assert files[1] not in changes(page)

    page.keyboard.press("c")
    page.get_by_role("button", name="Rename navy").click()
    page.keyboard.type("azure\n")
    expect(page.locator("dialog")).to_have_count(0)
    page.go_back()
    expect(page.locator(".heading h2")).to_have_text("azure")
    expect(page.locator("#message")).to_have_text("Renamed “navy” to “azure”.")
    page.keyboard.press("z")  # which is meant for that change
    expect(page.locator("#message")).to_contain_text("Undo does not cover changes of classes")
    assert changes(page)[files[0]] == "azure"
    page.keyboard.press("z")
    assert not set(files) & set(changes(page))
