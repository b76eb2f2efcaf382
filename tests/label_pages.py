"""Driving the labelling page in Chromium. A test reads an image's true class from its file's name."""

from pathlib import Path

from colours import colour_of
from playwright.sync_api import expect

from vlssl.project.project import Project

CLASSES = "red,green,blue"
KEYS = {"red": "1", "green": "2", "blue": "3"}
NONE = "none of these"
ON_SHOW = ".desk .stage .shown img"
ENLARGED = "#viewer .shown img >> nth=0"

# What is cut, and what cannot be pressed even after the scrolling that a user can do.
LAYOUT_FAULTS = """() => {
    const root = document.querySelector("dialog") ?? document.body;
    const visible = (selector) => [...root.querySelectorAll(selector)].filter(
        (item) => item.checkVisibility({ visibilityProperty: true }) && !item.closest("[inert]"));
    const overflows = (item) =>
        item.scrollWidth > item.clientWidth + 1 || item.scrollHeight > item.clientHeight + 3;
    const faults = [];
    for (const name of visible(".whole")) {
        const holders = [name, name.closest("button, a, th, h2, .tile")].filter(Boolean);
        const isCut = holders.some((item) => item.clientWidth && overflows(item));
        if (isCut) faults.push(`cut: ${name.textContent}`);
    }
    for (const control of visible("a, button, input")) {
        control.scrollIntoView({ block: "center", inline: "center" });
        const { left, right, top, bottom } = control.getBoundingClientRect();
        const hit = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
        const isOffScreen = left < -1 || right > innerWidth + 1;
        if (isOffScreen || !control.contains(hit)) faults.push(`out of reach: ${control.textContent}`);
    }
    if (document.body.scrollTop || scrollX || scrollY) faults.push("the page itself has moved");
    return faults;
}"""


def resize(page, width, height):
    """Change the window's size, and wait until the page is drawn again."""
    page.set_viewport_size({"width": width, "height": height})
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")


def file_in(page, selector):
    """The name of the file whose picture is there, once it can be seen."""
    return Path(page.locator(selector).get_attribute("alt")).name


def on_show(page):
    return file_in(page, ON_SHOW)


def answer(page, key=None):
    """Press `key`, or that of the image's true class. Gives the file that was on show."""
    file = on_show(page)
    page.keyboard.press(key or KEYS[colour_of(file)])
    return file


def on_disk(folder, page=None):
    """Each answered file's label, or `skip`, once the page says that all is saved."""
    if page:
        expect(page.locator("#saved")).to_have_text("✓ Saved")
    pictures = [picture for picture in Project(folder).state().pictures.values() if picture.decisions]
    return {Path(picture.path).name: picture.labels[0] if picture.labels else "skip" for picture in pictures}


def truth(files):
    return {file: colour_of(file) for file in files}


def search(page, text, *keys):
    """Type into the search for a class, and press Enter after any other `keys`."""
    page.keyboard.press("/")
    page.get_by_role("dialog").get_by_role("combobox").fill(text)
    for key in (*keys, "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog")).to_have_count(0)


def tile_files(page, session, count):
    """The files of the grid's tiles in order, once `count` of them can be seen."""
    expect(page.locator(".tile .shown")).to_have_count(count)
    by_position = "all => all.sort((a, b) => a.ariaPosInSet - b.ariaPosInSet).map(tile => tile.id)"
    ids = [id.removeprefix("tile-") for id in page.locator(".tile").evaluate_all(by_position)]
    return [Path(session.card(id).file).name for id in ids]


def set_press_interval(page, milliseconds):
    """The time that the page sees between one key or tap and the next, whatever the machine's load."""
    page.evaluate("interval => { window.pressInterval = interval; }", milliseconds)
