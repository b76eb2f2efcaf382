"""The screen "Search", and the index behind it."""

import threading
from pathlib import Path

import pytest
from colours import colour_of, ids_of, teach
from label_pages import CLASSES, on_disk, on_show, tile_files, truth
from PIL import Image
from playwright.sync_api import expect
from tiny import COLOURS

from vlssl.probe import search
from vlssl.runtime.errors import VlsslError
from vlssl.web.label.schema import Mark, PageAnswer


def test_images_beyond_the_sample_are_found_labelled_and_learnt_from(labelling, embedded):
    session, _ = labelling(classes=CLASSES, max_pool=9)
    session.wait()
    assert (len(embedded), session.status().search.indexed) == (9, 0)  # until somebody wants to search
    assert session.search(like=session.dataset.ids[:1]).searched == 0
    session.prepare_search()
    session.wait()
    beyond = [id for id in ids_of(session, "red") if not session.dataset.is_sampled[session.dataset.row(id)]]
    found = session.search(like=beyond[:2])
    assert (found.searched, set(found.ids[:12])) == (36, set(ids_of(session, "red")))

    teach(session, 1)
    session.answer([PageAnswer(id, Mark("class", "red")) for id in beyond])
    session.wait()
    status = session.status()
    assert status.learnt_from == status.labelled >= len(beyond) + 2
    assert not set(beyond) & set(session.search(name="red").ids)
    assert len(embedded) == 36


def test_a_pool_of_which_the_model_learns_nothing_is_searched_and_labelled(labelling):
    session, _ = labelling(classes=CLASSES, max_pool=0)
    session.prepare_search()
    session.wait()
    blues = ids_of(session, "blue")
    assert set(session.search(like=blues[:1]).ids[:12]) == set(blues)
    teach(session, 1)
    assert session.status().learnt_from == 3


def test_what_cannot_be_searched_for_is_explained(labelling):
    session, _ = labelling(classes=CLASSES)
    session.prepare_search()
    session.wait()
    assert "needs an image-text encoder" in session.status().search.no_text
    for call, message in [
        (lambda: session.search("red"), "needs an image-text encoder"),
        (lambda: session.search(name="red"), "no example to search by"),
        (lambda: session.search(name="pink"), "no class 'pink'"),
        (lambda: session.search(like=["0" * 32]), "no such image"),
        (lambda: session.search_by_file(b"text"), "Could not read that file"),
    ]:
        with pytest.raises(VlsslError, match=message):
            call()


def test_search_by_text_label_in_bulk_undo_and_find_more(labelling, tab, siglip, tmp_path):
    session, address = labelling(classes=CLASSES, encoders=[siglip])
    session.prepare_search()
    session.wait()
    page, run = tab(address, width=1700, height=1100), tmp_path / "run"
    on_show(page)
    page.keyboard.press("q")
    page.keyboard.type("a <b>red photo\n")  # none of these letters may act as a key
    shown = tile_files(page, session, 36)
    assert shown == [Path(file).name for file in session.search("a <b>red photo").files]
    expect(page.locator(".about")).to_contain_text("“a <b>red photo”")

    reds = [file for file in shown if colour_of(file) == "red"][:3]
    for file in reds:
        page.locator(".tile", has=page.get_by_text(file, exact=True)).click()
    page.keyboard.press("1")
    assert on_disk(run, page) == truth(reds)
    page.keyboard.press("z")
    assert tile_files(page, session, 36) == shown
    assert on_disk(run, page) == {}

    page.keyboard.press("1")  # the cursor is back on the first of them
    page.keyboard.press("l")
    expect(page.locator(".about")).to_contain_text("Like the images labelled red")
    assert {colour_of(file) for file in tile_files(page, session, 35)[:11]} == {"red"}
    assert on_disk(run, page) == truth(reds[:1])


@pytest.mark.parametrize("tab", ["touch"], indirect=True)
def test_search_by_images_on_a_phone_while_the_pool_is_embedded(labelling, tab, tmp_path, monkeypatch):
    gate, embed_missing = threading.Event(), search.PoolIndex.embed_missing
    monkeypatch.setattr(
        search.PoolIndex, "embed_missing", lambda *given: gate.wait(60) and embed_missing(*given)
    )
    session, address = labelling(classes=CLASSES, max_pool=20)
    session.wait()
    page = tab(address, width=390, height=844)
    file, first = on_show(page), page.locator(".tile[aria-posinset='1']")
    page.get_by_role("button", name="Larger").tap()
    page.get_by_role("button", name="Find similar").tap()
    expect(first).to_have_text(file)
    expect(page.locator("div.coverage")).to_contain_text("Searched 20 of 36 images. Embedding the others")
    expect(page.get_by_label("Search by text")).to_be_disabled()
    expect(page.locator(".no-text")).to_contain_text("needs an image-text encoder")
    gate.set()
    session.wait()
    page.get_by_role("button", name="Search again").tap()
    expect(first).to_have_attribute("aria-setsize", "36")
    expect(page.locator("div.coverage")).to_be_hidden()

    chooser = page.locator("input[type=file]")
    chooser.set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"no image"})
    expect(page.locator(".search .nothing")).to_contain_text("Could not read that file")
    Image.new("RGB", (32, 32), COLOURS["blue"]).save(tmp_path / "mine.png")
    chooser.set_input_files(tmp_path / "mine.png")
    expect(first).to_contain_text("xbluex")
    file = first.inner_text()
    first.locator(".shown").tap()
    page.locator(".class-buttons").get_by_role("button", name="blue").tap()
    assert on_disk(tmp_path / "run", page) == {file: "blue"}


@pytest.mark.parametrize("tab", ["touch"], indirect=True)
def test_a_list_of_classes_shows_on_which_side_it_goes_on(labelling, tab):
    session, address = labelling(classes=[f"A kind of bird with a long name, number {n}" for n in range(10)])
    session.close()  # the model has no part in this
    page = tab(address, width=390, height=844)
    for key, selector, (start, end) in [
        ("n", ".desk .choices", ("above", "below")),
        ("b", ".subsets", ("left", "right")),
    ]:
        on_show(page)
        page.keyboard.press(key)
        cue = page.locator(f".scroll-cue:has(> {selector.split()[-1]})").locator("visible=true")
        expect(cue).to_have_attribute("data-more", end)
        assert cue.evaluate("cue => getComputedStyle(cue, '::after').content") != "none"
        page.locator(selector).evaluate("list => list.scrollTo(1e5, 1e5)")
        expect(cue).to_have_attribute("data-more", start)


def test_the_small_encoder_serves_searches_until_the_others_are_done(
    labelling, tab, siglip, tiny_student, monkeypatch
):
    reached, gate, embed_missing = threading.Event(), threading.Event(), search.PoolIndex.embed_missing
    added = []

    def held(index, progress):
        if index.extractor.encoders[0].library != "compact":
            reached.set()
            assert gate.wait(60)
            add = index.vectors.add
            index.vectors.add = lambda rows, arrays: (added.extend(rows.tolist()), add(rows, arrays))
        embed_missing(index, progress)

    monkeypatch.setattr(search.PoolIndex, "embed_missing", held)
    monkeypatch.setattr(search, "SPACE_IMAGES", 20)
    session, address = labelling(classes=CLASSES, encoders=[siglip], max_pool=9)
    session.prepare_search()
    assert reached.wait(60)
    reds = ids_of(session, "red")
    found = session.search(like=reds[:1])
    assert (found.searched, set(found.ids[:12])) == (36, set(reds))
    found = session.search("red")
    assert (found.searched, found.estimated, len(found.ids)) == (36, 27, 36)
    page = tab(f"{address}#search?text=red")
    expect(page.locator("div.coverage")).to_contain_text("Searched 36 of 36 images, 27 of them roughly.")
    gate.set()
    session.wait()
    best_first = [session.dataset.row(id) for id in found.ids]
    assert added == [row for row in best_first if not session.dataset.is_sampled[row]]
    page.get_by_role("button", name="Search again").click()
    expect(page.locator("div.coverage")).to_be_hidden()
    assert session.search("red").estimated == 0
