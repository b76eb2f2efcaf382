"""The screen "Audit", and how the other screens keep away from an audit's images."""

import re
from pathlib import Path

import pytest
from colours import colour_of, teach
from label_pages import CLASSES, KEYS, LAYOUT_FAULTS, on_disk, on_show, resize, search
from PIL import Image
from playwright.sync_api import expect
from released.common import read_rows, write_rows
from tiny import COLOURS

import vlssl
from vlssl.commands.audit.audits import list_audits
from vlssl.runtime.errors import VlsslError
from vlssl.web.label.schema import Delivery, Mark, NotFound, PageAnswer

RED, BLUE, OPEN = Mark("class", "red"), Mark("class", "blue"), Mark("open")


@pytest.fixture
def saved(labelling):
    """A session with six labels and a saved model, which leaves a pool of 30, and its address."""
    session, address = labelling(classes=CLASSES)
    teach(session, 2)
    vlssl.fit(session.project.folder)
    return session, address


def labels_of(audit):
    return ["skip" if item.is_skipped else item.label for item in audit.items()]


def audit_on_show(page, audit, position):
    """Wait for the image at that position to be seen, and give its true class."""
    expect(page.locator(f".audit .stage .shown[data-id^='{audit.name}-{position}-']")).to_be_visible()
    return colour_of(audit.items()[position].path)


def test_nothing_else_offers_or_labels_an_audits_images_until_it_is_released(saved):
    session, _ = saved
    folder = session.project.folder
    pool = vlssl.open_pool(folder)
    audit = vlssl.audit(folder, number=8)
    audit.enlarge(2)
    held, paths = {item.digest for item in audit.items()}, {item.path for item in audit.items()}
    session.prepare_search()
    session.snapshot()
    session.wait()
    offered = [
        [card.id for card in session.next()],
        [id for name in COLOURS for id in session.subset("guessed", name).ids]
        + session.subset("flagged").ids,
        session.search(name="red").ids,
    ]
    assert [(len(ids), held & set(ids)) for ids in offered] == [(20, set())] * 3
    for found in (pool.search(like=min(paths)), vlssl.suggest(folder)):
        assert (len(found), paths & {image.path for image in found}) == (20, set())
    assert not any(session.card(id).guesses for id in held)
    with pytest.raises(NotFound, match="An open audit holds 1 image"):
        session.answer([PageAnswer(min(held), RED), PageAnswer(offered[0][0], Mark("skip"))])
    with pytest.raises(VlsslError, match="An open audit holds"):
        pool.label(min(paths), "red")

    ids = session.auditor.sample(audit.name).ids
    marks = [Mark("class", colour_of(item.path)) for item in audit.items()]
    session.answer([*map(PageAnswer, ids[:4], marks)])
    status = session.status()
    assert (status.labelled, status.skipped, status.held, status.audits.audits[0].answered) == (6, 1, 10, 4)
    assert vlssl.fit(folder).info["labelled"] == 6

    assert session.auditor.release(audit.name) == 4
    status = session.status()
    assert (status.labelled, status.held, len(session.next())) == (10, 0, 25)
    with pytest.raises(NotFound, match="No open audit takes 1 answer"):
        session.answer([PageAnswer(ids[5], RED)])


def test_an_audit_of_a_new_batch_and_what_can_go_wrong_with_it(saved, tmp_path):
    session, _ = saved
    folder, batch = session.project.folder, tmp_path / "batch"
    batch.mkdir()
    for number, (name, colour) in enumerate([*COLOURS.items()] * 2):
        Image.new("RGB", (20 + number, 20), colour).save(batch / f"{number}x{name}x.png")
    audit = vlssl.audit(folder, batch)
    ids = session.auditor.sample(audit.name).ids

    session.answer([PageAnswer(ids[0], RED), PageAnswer(ids[1], RED)], Delivery("first"))
    audit.record({1: "blue"})  # in another tab, or in the sheet
    receipt = session.answer([PageAnswer(id, OPEN, undoes="first") for id in ids[:2]])
    assert (labels_of(audit)[:2], receipt.marks, receipt.not_undone) == ([None, "blue"], {ids[1]: BLUE}, 1)
    for wrong in (PageAnswer(ids[0], Mark("class", "pink")), PageAnswer(ids[0] + "0", RED)):
        with pytest.raises(NotFound):
            session.answer([wrong])

    lost = Path(audit.items()[0].path)
    lost.rename(tmp_path / "away.png")
    with pytest.raises(VlsslError, match="gone or have changed"):
        session.picture(ids[0], "small")
    assert session.picture(ids[1], "small")[1] == "image/png"
    (tmp_path / "away.png").rename(lost)

    assert session.status().finish.is_current
    session.auditor.release(audit.name)
    assert not session.status().finish.is_current  # although the page's own images have no new label

    (audit.folder / "audit.json").write_text("{")
    assert "audit.json" in session.status().audits.fault
    assert len(session.next()) == 30


def test_the_page_takes_the_answers_of_a_sheet_and_names_a_bad_one(saved):
    session, _ = saved
    sheet = vlssl.audit(session.project.folder, number=3).write_sheet()
    rows = read_rows(sheet)
    write_rows(sheet, [row | {"label": "pink"} for row in rows])
    assert all("row 2, has the label 'pink'" in session.status().audits.fault for _ in range(2))
    write_rows(sheet, [row | {"label": "red"} for row in rows[:2]])
    status = session.status().audits
    assert (status.fault, status.audits[0].answered) == (None, 2)


def test_draw_answer_blind_undo_enlarge_and_release(saved, tab):
    session, address = saved
    folder = session.project.folder
    page, before = tab(address), on_disk(session.project.folder)
    on_show(page)
    page.keyboard.press("u")
    page.get_by_label("Images to label").fill("4")
    page.keyboard.press("Enter")
    expect(page.locator(".audit .caption")).to_contain_text("0 of 4 answered")
    (audit,) = list_audits(folder)

    first = audit_on_show(page, audit, 0)
    assert not re.search(r"%|\.png", page.locator(".audit").inner_text())
    expect(page.locator(".audit .guess")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("cannot be confirmed")
    page.keyboard.press("x")
    audit_on_show(page, audit, 1)
    page.keyboard.press("z")
    given = []
    for position in range(4):
        given.append(audit_on_show(page, audit, position))
        page.keyboard.press(KEYS[given[-1]])
    expect(page.locator(".results")).to_contain_text("For all 30 images, from 4 labels")
    assert (labels_of(audit), given[0], on_disk(folder, page)) == (given, first, before)
    results = audit.results()
    expect(page.locator(".results .figure")).to_have_text(f"{results.accuracy.value:.1%}")
    red = page.get_by_role("row").filter(has_text="red").locator("[data-heading='True count'] span").first
    expect(red).to_have_text(f"{results['red'].count.value:.0f}")

    page.get_by_label("Wanted interval").select_option("10")
    needed = page.locator(".labels-needed[aria-busy=false] .row").first
    expect(needed).to_contain_text(f"Accuracy: about {audit.labels_needed(0.2)} more labels")
    needed.get_by_role("button").click()
    page.get_by_label("Images to add").fill("1")
    page.keyboard.press("Enter")
    audit_on_show(page, audit, 4)
    page.keyboard.press("s")
    expect(page.locator(".results")).to_contain_text("1 skipped image")

    page.get_by_role("button", name="Release the labels").click()
    page.get_by_role("button", name="Release", exact=True).click()  # which is not enough
    expect(page.locator("dialog input:invalid")).to_be_focused()
    assert not audit.is_released
    page.get_by_label("End this audit").check()
    page.get_by_role("button", name="Release", exact=True).click()
    expect(page.locator(".results")).to_contain_text("This audit has ended")
    released = {Path(item.path).name: item.label for item in audit.items()[:4]}
    assert on_disk(folder, page) == before | released


def test_an_audit_from_the_command_leaves_other_screens_and_keeps_its_classes(saved, tab):
    session, address = saved
    page = tab(address)
    on_show(page)
    audit = vlssl.audit(session.project.folder, number=30)
    expect(page.get_by_role("heading", name="Only an audit’s images are left")).to_be_visible()
    session.project.merge_classes("blue", "red")
    page.reload()
    page.get_by_role("main").get_by_role("link", name="Audit").click()
    audit_on_show(page, audit, 0)
    page.keyboard.press("Space")
    expect(page.locator("#viewer .shown")).to_be_visible()
    assert not re.search(r"%|\.png|similar|[Hh]eat", page.locator("#viewer").inner_text())
    search(page, "blue")
    page.keyboard.press("Escape")
    audit_on_show(page, audit, 1)
    page.get_by_role("link", name="Answers").click()
    expect(page.locator(".tile:has(.shown)")).to_have_text(["blue"])
    on_disk(session.project.folder, page)
    assert labels_of(audit)[:2] == ["blue", None]
    page.keyboard.press("2")
    expect(page.locator(".tile")).to_have_text(["green"])
    on_disk(session.project.folder, page)
    assert labels_of(audit)[:2] == ["green", None]


@pytest.mark.parametrize("tab", ["touch"], indirect=True)
def test_every_view_fits_a_phone_and_many_classes_come_in_no_order_of_likelihood(labelling, tab):
    names = [f"Gray_crowned_Rosy_Finch number {number}" for number in range(12)]
    session, address = labelling(classes=names)
    session.answer(
        [PageAnswer(id, Mark("class", name)) for id, name in zip(session.dataset.ids, names, strict=False)]
    )
    session.wait()
    vlssl.fit(session.project.folder)
    vlssl.audit(session.project.folder, number=6).record({0: names[0], 1: names[11]})
    page = tab(address)
    views = {
        "view=label": ".stage .shown",
        "view=answers": ".tile .shown",
        "view=results": "tbody",
        "name=new": "form",
    }
    for query, sign in views.items():
        page.evaluate("query => { location.hash = `audit?${query}`; }", query)
        expect(page.locator(f".audit {sign}").first).to_be_visible()
        if query == "view=label":
            expect(page.locator(".audit .choice")).to_have_text(names)
        for width, height in [(390, 844), (640, 360)]:
            resize(page, width, height)
            assert page.evaluate(LAYOUT_FAULTS) == [], (query, width)
