"""Heat maps in the API and on the page of `vlssl serve`, and in the labelling page's larger view."""

import base64
import io
import re

import pytest
from colours import colour_of, ids_of, teach
from fastapi.testclient import TestClient
from label_pages import CLASSES, ENLARGED, file_in, on_show
from PIL import Image
from playwright.sync_api import expect
from served import RED, png

import vlssl
from vlssl.web.access import Access
from vlssl.web.label.schema import NotFound
from vlssl.web.serve.app import Limits, service


@pytest.fixture
def model(served_folder):
    return vlssl.load(served_folder, "cpu")


def test_the_api_gives_the_map_that_python_gives(model):
    image = Image.new("RGB", (900, 300), "grey")
    image.paste("red", (450, 0, 900, 150))
    image.save(file := io.BytesIO(), "PNG")
    files = [("files", ("a.png", file.getvalue())), ("files", ("b.png", b"no picture"))]
    program = TestClient(service(model, "colours", Access(), Limits()), "http://127.0.0.1")
    good, bad = program.post("/predict?heatmaps=true", files=files).json()
    (heat_map,) = good.pop("heatmaps")
    assert good == program.post("/predict", files=files).json()[0]
    assert bad["error"] and bad["heatmaps"] is None
    assert heat_map["label"] == good["label"] and heat_map["cropped"] is False
    assert heat_map["peak"] == pytest.approx(model.heatmap(image).peak, abs=0.01)
    assert Image.open(io.BytesIO(base64.b64decode(heat_map["picture"].partition(",")[2]))).size == (640, 213)


def test_the_serve_page_adds_maps_to_the_answers_that_it_has(model, serving, tab):
    with serving(service(model, "colours", Access(), Limits())) as address:
        page = tab(address, width=390)
        expect(page.locator("#drop")).to_contain_text("megapixels")
        page.locator("#files").set_input_files({"name": "a", "mimeType": "image/png", "buffer": png("red")})
        expect(page.locator(".result h3")).to_have_text(RED)
        expect(page.get_by_alt_text("Heat map")).to_have_count(0)

        page.get_by_label("Heat maps").check()
        expect(page.locator(".heat-map")).to_have_text(f"Evidence for {RED}")
        expect(page.get_by_alt_text("Heat map")).to_have_js_property("naturalWidth", 256)
        expect(page.locator("#legend")).to_be_visible()
        page.get_by_label("Heat maps").uncheck()
        expect(page.locator(".heat-map")).to_be_hidden()
        expect(page.locator("#legend")).to_be_hidden()


def test_the_larger_view_shows_the_evidence_for_the_guess(labelling, tab):
    session, address = labelling(classes=CLASSES)
    session.wait()
    with pytest.raises(NotFound, match="no model yet"):
        session.heatmap(session.dataset.ids[0])
    teach(session, 3)
    session.project.rename_class("red", RED)
    assert session.heatmap(ids_of(session, "red")[-1])["label"] == RED  # before the model has caught up
    session.wait()

    page = tab(address, width=390)
    on_show(page)
    page.keyboard.press("Space")
    page.keyboard.press("h")
    for _ in range(2):  # it stays on for the next image
        file = file_in(page, ENLARGED)
        colour = colour_of(file)
        expect(page.locator(".heat-caption")).to_contain_text(
            f"Evidence for {RED if colour == 'red' else colour}"
        )
        expect(page.get_by_alt_text("Heat map")).to_have_js_property("naturalWidth", 256)
        expect(page.get_by_role("button", name="Heat map")).to_be_in_viewport(ratio=1)
        expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
        page.keyboard.press("s")
        expect(page.locator(ENLARGED)).not_to_have_attribute("alt", re.compile(f"/{file}$"))
    page.get_by_role("button", name="Heat map").click()
    expect(page.get_by_alt_text("Heat map")).to_have_count(0)
    expect(page.locator(".heat-caption")).to_be_hidden()
