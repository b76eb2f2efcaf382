from colours import colour_of, striped_photos
from playwright.sync_api import expect

from vlssl.web.label.schema import Mark, PageAnswer


def test_the_estimate_says_that_it_leaves_out_another_source(labelling, tab, tmp_path):
    phone = striped_photos(tmp_path / "phone", 5)
    session, address = labelling(classes="red,green,blue", unlabelled=phone, batches=phone)
    files = {id: session.dataset.file(row) for row, id in enumerate(session.dataset.ids)}
    first_four = {id: file for id, file in files.items() if file[:8] in [f"loose/{n}x" for n in range(4)]}
    session.answer([PageAnswer(id, Mark("class", colour_of(file))) for id, file in first_four.items()])
    session.wait()

    notice = tab(address).locator("#shifted")
    expect(notice).to_contain_text("15 images seem to come from another source")
    expect(notice).to_contain_text("This estimate speaks only for the other images.")
