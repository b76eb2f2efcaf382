"""Whatever the damage, a reader gives a result or a VlsslError."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reading import read_data

from vlssl.runtime.errors import VlsslError

quick = settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))

WORDS = [
    *("path", "label", "id", "split", "is_valid", "guess", "confidence", "error", "annotation_id", "name"),
    *("images", "annotations", "categories", "file_name", "image_id", "category_id", "labels", "classes"),
    *("data", "result", "type", "value", "choices", "taxonomy", "train", "test"),
    *("1.jpg", "img/2.jpg", "1", "0", "cat", "dog", "cat dog", "['cat']", "", "²", "..", "/"),
]
keys = st.sampled_from([*WORDS, "\ud800", "\udc80.jpg", "\0"])
values = st.recursive(
    keys | st.sampled_from([None, True, 0, 1, -1, 0.5, 10**30, float("nan"), float("inf")]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=10,
)
documents = st.one_of(
    values,
    st.lists(st.builds(lambda more: {"path": "img/1.jpg"} | more, st.dictionaries(keys, values, max_size=3))),
    st.fixed_dictionaries({"images": st.lists(values), "annotations": values, "categories": values}),
    st.fixed_dictionaries({"labels": st.dictionaries(keys, values, max_size=3), "classes": values}),
)


def survives(source, **options):
    with suppress(VlsslError):
        read_data(source, **options).summary().encode(errors="surrogateescape")


def in_every_role(table):
    for source in (table, table.parent, table.parent / "img"):
        survives(source)
    survives(table.parent / "img", labels=[table], classes="cat,dog")
    survives(table.parent / "img", classes=table)


@pytest.fixture
def root(lay):
    return lay("img/1.jpg img/2.jpg")


@quick
@given(documents)
def test_json(root, document):
    (root / "t.json").write_text(json.dumps(document))
    in_every_role(root / "t.json")


@quick
@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=4), max_size=4), st.sampled_from(",; \t"))
def test_cells(root, rows, delimiter):
    (root / "t.csv").write_text("\n".join(map(delimiter.join, rows)), encoding="utf-8")
    in_every_role(root / "t.csv")


@pytest.mark.parametrize("name", ["t.zip", "t.tar.gz", "t.xlsx", "t.xml"])
@settings(quick, max_examples=25)
@given(position=st.integers(0, 10**4), patch=st.binary(max_size=4))
def test_bytes(root, tmp_path, name, position, patch):
    sound = tmp_path / name
    if not sound.exists():
        shutil.make_archive(tmp_path / "t", "gztar" if name == "t.tar.gz" else "zip", root)
        (tmp_path / "t.xml").write_text(
            '<annotations><image name="1.jpg"><tag label="a"/></image></annotations>'
        )
        book = openpyxl.Workbook()
        book.active.append(["1.jpg", "cat"])
        book.save(tmp_path / "t.xlsx")
    content = sound.read_bytes()
    position %= len(content)
    (root / name).write_bytes(content[:position] + patch + content[position + len(patch) :])
    survives(root / name)


folders = st.sampled_from(
    ["train", "test", "a_train", "a_val", "unlabelled", "images", "masks", "x", "y", "0"]
)


@quick
@given(st.lists(st.lists(folders, max_size=3), min_size=1, max_size=6), st.sampled_from([None, "x,y"]))
def test_every_image_of_any_tree_is_used_once_or_accounted_for(put, tmp_path, trails, classes):
    paths = ["/".join([*trail, f"{number}.jpg"]) for number, trail in enumerate(trails)]
    root = put(*paths, root=Path(tempfile.mkdtemp(dir=tmp_path)).name)
    with suppress(VlsslError):
        data = read_data(root, classes=classes)
        names = [s.name(i) for s in (data.train, data.val, data.test) for i in range(len(s))]
        names += [entry.path for entry in data.skipped]
        assert len(set(names)) == len(names)
        assert len(names) == len(paths) or "Did not use these parts" in data.summary()
