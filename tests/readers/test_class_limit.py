"""The one limit on classes, and finding a misspelt name among many."""

from difflib import SequenceMatcher, get_close_matches

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import tiny_recipe

import vlssl
from vlssl import VlsslError
from vlssl.readers.classes import limit, matching
from vlssl.readers.classes.matching import ClassList
from vlssl.runtime.errors import explaining_memory
from vlssl.training.recipe import to_yaml


def test_the_limit_is_five_thousand(put):
    photos = put("1.png")
    names = [f"class {number}" for number in range(5001)]
    assert len(vlssl.inspect(photos, classes=names[:-1]).classes) == 5000
    with pytest.raises(VlsslError, match=r"--classes would give 5,001 classes, and the limit is 5,000"):
        vlssl.inspect(photos, classes=names)


@pytest.mark.parametrize("command", ["inspect", "fit", "suggest", "label", "train"])
def test_each_command_refuses_before_it_decodes_an_image(cli, photos, tmp_path, monkeypatch, command):
    monkeypatch.setattr(limit, "MAX_CLASSES", 2)
    monkeypatch.setattr("vlssl.readers.resolve.draft.check", lambda *_, **__: pytest.fail("decoded"))
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(to_yaml(tiny_recipe(photos, tmp_path / "run")))
    arguments = {"train": [recipe], "inspect": [photos]}.get(command, [photos, "-o", tmp_path / "out"])
    with pytest.raises(VlsslError, match="3 classes, and the limit is 2"):
        cli(command, *arguments)


def test_added_labels_count_but_other_spellings_and_none_of_these_do_not(put, tmp_path, monkeypatch):
    monkeypatch.setattr(limit, "MAX_CLASSES", 2)
    photos, table = put("cat/1.png", "dog/2.png", "3.png"), tmp_path / "t.csv"
    table.write_text("path,label\n3.png,CAT\n")
    assert vlssl.inspect(photos, labels=table).classes == ["cat", "dog"]
    table.write_text("path,label\n3.png,None of these\n")
    found = repr(vlssl.inspect(photos, labels=table))
    assert "Found 2 classes: 2 labelled, 1 of none of the classes, 0 unlabelled" in found
    table.write_text("path,label\n3.png,owl\n")
    with pytest.raises(VlsslError, match=r"t\.csv would give 3 classes.*--label-column"):
        vlssl.inspect(photos, labels=table)


def test_a_stored_model_beyond_the_limit_still_works(fitted, flawed_photos, tmp_path, monkeypatch):
    monkeypatch.setattr(limit, "MAX_CLASSES", 2)
    assert len(vlssl.load(fitted).predict(flawed_photos / "test")) == 9
    assert vlssl.evaluate(fitted, flawed_photos / "test").images == 9
    assert vlssl.export(fitted, arrays=tmp_path / "a.npz", data=flawed_photos / "test").images == 9


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_running_out_of_memory_names_a_cure(allocate):
    with pytest.raises(VlsslError, match=r"out of memory.*--max-pool"), explaining_memory():
        allocate(2**55)


NAMES = st.text("abc", min_size=3, max_size=11)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(NAMES, st.lists(NAMES, min_size=1, max_size=3, unique=True))
def test_counting_letters_rules_out_no_name_that_a_full_comparison_finds(name, names):
    close = get_close_matches(name, names)
    is_similar = [sorted(name) == sorted(x) or SequenceMatcher(None, name, x).ratio() >= 0.75 for x in close]
    assert ClassList(names).has_similar(name) == any(is_similar)
    assert ClassList(names).has_typo(name) == any(matching._is_typo(name, meant) for meant in close)
