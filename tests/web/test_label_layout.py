"""On every screen of the labelling page, at every size, names are whole and controls can be reached."""

import pytest
from colours import ids_of
from label_pages import LAYOUT_FAULTS, on_disk, on_show, resize, search
from playwright.sync_api import expect

from vlssl.web.label.schema import Mark, PageAnswer

SIZES = [(390, 844), (844, 390), (640, 360), (768, 1024), (1280, 800)]
FEW = ["Northern cardinal", "Gray_crowned_Rosy_Finch", "Painted Bunting", *(f"Sparrow {n}" for n in range(7))]
MANY = [f"Kind {number} of a bird in its breeding plumage, {'VeryLong' * 7}" for number in range(12)]

ALL_IN_SIGHT = """(buttons) => buttons.every((button) => {
    const { left, right, top, bottom } = button.getBoundingClientRect();
    const x = (left + right) / 2;
    return [top + 2, bottom - 2].every((y) => button.contains(document.elementFromPoint(x, y)));
})"""
# The key that opens each view from the one before, and what shows that it is there.
TOUR = [
    ("n", ".desk .shown"),
    ("Space", "#viewer .shown"),
    ("/", "dialog [role=option]"),
    ("Escape", "#viewer .shown"),
    ("m", ".search .tile .shown"),
    ("b", ".by-class .tile .shown"),
    ("d", ".doubt"),
    ("c", "tbody tr"),
    ("p", ".progress .needs"),
    ("f", ".finish h2"),
]


@pytest.mark.parametrize("tab", ["touch"], indirect=True)
@pytest.mark.parametrize("names", [FEW, MANY], ids=["few", "many and long"])
def test_names_are_whole_and_controls_in_reach_at_every_size(labelling, tab, names):
    session, address = labelling(classes=names)
    reds, others = ids_of(session, "red"), ids_of(session, "green") + ids_of(session, "blue")
    labels = [*((id, names[0]) for id in reds[:3]), *zip(others, 2 * names[1:], strict=False)]
    session.answer([PageAnswer(id, Mark("class", name)) for id, name in labels])
    session.wait()
    page = tab(address)
    on_show(page)
    page.keyboard.press("s")  # so that the status bar and the last answers have something to show
    for key, sign in TOUR:
        page.keyboard.press(key)
        expect(page.locator(sign).first).to_be_visible()
        for width, height in SIZES:
            resize(page, width, height)
            if key == "n" and names is FEW:
                assert page.locator(".desk .answers button, #undo").evaluate_all(ALL_IN_SIGHT), (
                    width,
                    height,
                )
            assert page.evaluate(LAYOUT_FAULTS) == [], (sign, width, height)


def test_one_long_name_takes_a_row_and_pushes_no_class_out_of_sight(labelling, tab):
    session, address = labelling(classes=[*FEW[:5], "Rose-breasted grosbeak in winter plumage"])
    session.close()  # the model has no part in this
    page = tab(address, width=844, height=390)
    expect(page.locator(".desk .choice")).to_have_count(6)
    assert page.locator(".desk .choice").evaluate_all(ALL_IN_SIGHT)


def test_a_long_list_of_classes_is_drawn_in_part_and_searched_in_full(labelling, tab, tmp_path):
    session, address = labelling()
    session.close()  # the model has no part in this
    names = [f"kind {number}" for number in range(1000)]
    page = tab(address)
    page.get_by_label("New classes").fill(", ".join(names))
    page.keyboard.press("Enter")
    expect(page.locator(".chips li").last).to_have_text("and 800 more")
    page.get_by_role("button", name="Start labelling").click()
    file = on_show(page)
    expect(page.locator(".desk .choice")).to_have_count(9)
    search(page, "kind 999")
    assert on_disk(tmp_path / "run", page) == {file: "kind 999"}

    page.keyboard.press("c")
    expect(page.get_by_role("rowheader")).to_have_count(200)
    page.get_by_label("Find a class").fill("999")
    page.locator("tbody a").first.click()
    expect(page.locator(".subsets [aria-current]")).to_contain_text("kind 999")
    expect(page.locator(".subsets .class-name")).to_have_count(200)
