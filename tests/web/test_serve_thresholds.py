"""The page of `vlssl serve` shows what a model's thresholds decide."""

from playwright.sync_api import expect
from served import RED, png

import vlssl
from vlssl.web.access import Access
from vlssl.web.serve.app import Limits, service


def test_the_page_marks_an_image_for_review(served_folder, colour_photos, serving, tab):
    model = vlssl.load(served_folder, "cpu")
    (found,) = vlssl.threshold(model, {"blue": colour_photos / "test/blue"}, class_name="blue", recall=0.3)
    # Every image is now sought as blue, and red accepts all its guesses, so the two want the red one.
    model.class_thresholds = [
        found.model_copy(update={"threshold": 0.0}),
        found.model_copy(update={"name": RED, "measure": "precision", "threshold": 0.0}),
    ]
    with serving(service(model, "colours", Access(), Limits())) as address:
        page = tab(address, width=390)
        expect(page.get_by_role("heading", level=1)).to_have_text("colours")
        files = [{"name": name, "mimeType": "image/png", "buffer": png(name)} for name in ("red", "green")]
        page.locator("#files").set_input_files(files)
        expect(page.locator(".result h3")).to_have_text(["Needs review", "blue"])
        expect(page.locator(".result")).to_contain_text(["for a person to decide", "over a likelier one"])
