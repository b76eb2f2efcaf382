"""Searching and labelling from Python. A test reads an image's true class from its file's name."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from colours import colour_of, loose_photos
from PIL import Image
from tiny import COLOURS

import vlssl
from vlssl.data.images import digest
from vlssl.probe import search
from vlssl.project.project import Project
from vlssl.project.state import Answer


@pytest.fixture
def loose(tmp_path):
    return loose_photos(tmp_path / "loose", 12)


def colours(matches):
    return [colour_of(match.path) for match in matches]


def test_a_text_ranks_the_pool_as_the_fitted_model_embeds_it(loose, siglip, vit, tmp_path, monkeypatch):
    options = {"encoders": [vit, siglip], "classes": list(COLOURS), "prompt": "a {} photo"}
    model = vlssl.fit(loose, output=tmp_path / "run", max_pool=5, **options)
    pool = vlssl.open_pool(tmp_path / "run")
    matches = pool.search(" red\n", number=100)
    assert len(matches) == len(pool) == 36  # beyond max_pool too
    cosines = model.embed([match.path for match in matches]) @ model.embed_text(["a red photo"])[0]
    similarities = [match.similarity for match in matches]
    assert similarities == pytest.approx(cosines, abs=1e-3)
    assert similarities == sorted(similarities, reverse=True)

    monkeypatch.setattr(search, "load_text_model", None)  # it is loaded once
    assert pool.search("green", number=3) != matches[:3]


def test_from_one_example_to_a_model(loose, vit, tmp_path, monkeypatch, embedded):
    monkeypatch.setattr("vlssl.commands.search.SPACE_IMAGES", 20)
    monkeypatch.setattr(search, "EMBEDDED_AT_ONCE", 7)
    shutil.copy(loose / "0xredx.png", loose / "99xredx.png")
    pool = vlssl.open_pool(loose, output=tmp_path / "run", encoders=[vit])
    for name, colour in COLOURS.items():
        matches = pool.search(like=Image.new("RGB", (32, 32), colour), number=12)
        assert colours(matches) == [name] * 12
        pool.label(matches[:3], name, new_class=True)
    example = loose / "5xbluex.png"
    pool.label(example, "BLUE")
    left = pool.search(like=[example, matches[0]])
    assert str(example) not in dict(left) and not set(dict(matches[:3])) & set(dict(left))
    assert len(embedded) == 36 + 3  # the pool once, and the three examples from outside it

    pool.label(left[0], "None of these")
    Project(tmp_path / "run").record([Answer(digest(left[1].path), left[1].path, "skip")])
    assert pool.search(like=[example, matches[0]]) == left[2:]
    model = vlssl.fit(tmp_path / "run")
    assert (model.classes, model.predict(example)[0].label) == (list(COLOURS), "blue")


def test_without_a_project_the_matches_are_a_table_to_fill_in(loose, vit):
    pool = vlssl.open_pool(loose, encoders=[vit])
    table = pool.search(like=np.asarray(Image.open(loose / "0xredx.png"))).to_frame()
    assert Path(table.path[0]).name == "0xredx.png" and table.label.isna().all()
    with pytest.raises(vlssl.VlsslError, match="no project to keep labels in"):
        pool.label(table.path[:2], "red")
    table.loc[::2, "label"] = table.path[::2].map(colour_of)
    assert vlssl.fit(loose, labels=table, encoders=[vit]).info["labelled"] == 18


def test_bad_input_is_named_and_labels_nothing(loose, vit, tmp_path):
    pool = vlssl.open_pool(loose, output=tmp_path / "run", encoders=[vit], classes=list(COLOURS))
    red, outside = loose / "0xredx.png", tmp_path / "outside.png"
    Image.new("RGB", (8, 8)).save(outside)
    for call, message in [
        (lambda: pool.search("red"), "needs an image-text encoder.*Search by an image"),
        (lambda: pool.search(" "), "1 to 1,000 characters"),
        (lambda: pool.search(), "either a text, or images"),
        (lambda: pool.search(red), "give it as `like`"),
        (lambda: pool.search(like=[]), "is empty"),
        (lambda: pool.search(like=red, number=0), "at least 1"),
        (lambda: pool.search(like="absent.png"), "Could not read .*absent.png"),
        (lambda: pool.search(like=b"no image"), "Could not read"),
        (lambda: pool.label([red, outside], "red"), "outside.png is not in the pool"),
        (lambda: pool.label(red, "redd"), "Did you mean 'red'.*new_class=True"),
    ]:
        with pytest.raises(vlssl.VlsslError, match=message):
            call()
    assert not Project(tmp_path / "run").state().labels


def test_a_large_pool_is_searched_with_what_its_fit_has_embedded(
    loose, siglip, tiny_student, tmp_path, embedded, monkeypatch
):
    monkeypatch.setattr("vlssl.commands.search.SPACE_IMAGES", 20)
    vlssl.fit(  # for a smaller sample it would not look through the pool
        loose, output=tmp_path / "run", max_pool=20, encoders=[siglip], classes=list(COLOURS), max_loss=100
    )
    embedded.clear()
    pool = vlssl.open_pool(tmp_path / "run")
    matches = pool.search(like=loose / "0xredx.png")
    assert (len(matches), colours(matches[:12]), embedded) == (36, ["red"] * 12, [])
    estimated = dict(pool.search("red"))
    assert (len(estimated), embedded) == (36, [])
    exact = dict(pool.search("red", exact=True))
    assert len(embedded) == 16
    assert np.corrcoef([(estimated[path], exact[path]) for path in exact], rowvar=False)[0, 1] > 0.8
