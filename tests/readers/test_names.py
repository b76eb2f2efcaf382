import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlssl.data.label_choice import choose_labels
from vlssl.readers.classes.lists import read_classes
from vlssl.readers.classes.names import clean_names, names_can_guide
from vlssl.runtime.errors import VlsslError


def test_names_are_cleaned_for_prompts():
    cases = {
        "SeaLake": "sea lake",
        "017.Red_winged_Blackbird": "red winged blackbird",
        "Green-Bell-Pepper": "green bell pepper",
        "n01440764_tench": "tench",
        "McLaren MP4-12C Coupe 2012": "mclaren mp4-12c coupe 2012",
        "T-shirt": "t-shirt",
        "7_up": "7 up",
        "1.5 litre bottle": "1.5 litre bottle",
        "C": "c",
        "C++": "c++",
        "01": "01",
        "猫": "猫",
    }
    assert clean_names(list(cases)) == list(cases.values())


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("aAb_- .01+", min_size=1, max_size=4), unique=True, max_size=12))
def test_distinct_names_stay_distinct(classes):
    assert len(set(clean_names(classes))) == len(classes)


@pytest.mark.parametrize(
    "names",
    ["1 01 10 NA None", "class_3 class_4", "A B C", "classA classB", "n01440764 n01443537", "sku1 sku2"],
)
def test_codes_cannot_guide(names):
    assert not names_can_guide(names.split())


@pytest.mark.parametrize("names", ["cat dog", "猫 犬", "001.Albatross 002.Auklet", "scratch dent none"])
def test_words_can_guide(names):
    assert names_can_guide(names.split())


FILES = {
    "a.txt": "# pets\r\ncafé: small, furry: yes\r\n\r\nno\r\n",
    "b.txt": "café\tsmall, furry: yes\nno:\n",
    "c.csv": 'café,"small, furry: yes"\nno\n',
    "d.csv": "Our classes\nid;Description;Name\n1;small, furry: yes;café\n2;;no\n",
    "e.json": '{"café": "small, furry: yes", "no": null}',
    "f.json": '{"classes": [{"name": "café", "description": "small, furry: yes"}, "no"]}',
    "g.yaml": 'café: "small, furry: yes"\nno:\n',
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_class_files(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(FILES[name].encode(encoding))
    assert read_classes(tmp_path / name, "cp1252") == (["café", "no"], {"café": "small, furry: yes"})


def test_classes_from_values():
    assert read_classes("cat, sea lion,") == read_classes(("cat", "sea lion")) == (["cat", "sea lion"], {})
    assert read_classes({"cat": "furry", "dog": ""}) == (["cat", "dog"], {"cat": "furry"})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cat,dog,cat", "'cat' is there twice"),
        ("clases.txt", "no file.*food101"),
        ([], "no class"),
        ({0: 1}, "list"),
    ],
)
def test_bad_classes(spec, message):
    with pytest.raises(VlsslError, match=message):
        read_classes(spec)


def test_shipped_lists():
    sizes = {
        "Food-101": (101, 101),
        "eurosat": (10, 10),
        "cifar10": (10, 0),
        "cifar100": (100, 0),
        "stl10": (10, 0),
    }
    for name, size in sizes.items():
        names, descriptions = read_classes(name)
        assert (len(names), len(descriptions)) == size and names == sorted(names)


def test_shipped_lists_match_real_folders(shared):
    for name, folder in [("food101", "food101"), ("eurosat", "eurosat"), ("cifar100", "cifar20")]:
        assert {path.name for path in (shared / "data" / folder / "train").iterdir()} <= set(
            read_classes(name)[0]
        )


LABELS = np.array([0] * 50 + [-1] * 7 + [1] * 30 + [2] * 4)


def choose(per_class=None, share=None, seed=0):
    return choose_labels(LABELS, ["a", "b", "c"], per_class=per_class, share=share, seed=seed)


def test_labels_are_chosen_class_by_class():
    assert choose().tolist() == [*range(50), *range(57, 91)]
    assert LABELS[choose(per_class=2)].tolist() == [0, 0, 1, 1, 2, 2]
    assert np.bincount(LABELS[choose(share=0.1)]).tolist() == [5, 3, 1]
    assert choose(3).tolist() == sorted(choose(3)) != choose(3, seed=1).tolist()
    assert set(choose(2)) < set(choose(4))


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"per_class": 5}, "'c' has 4"),
        ({"share": 5}, "5% is 0.05"),
        ({"per_class": 1, "share": 0.1}, "Keep one"),
    ],
)
def test_impossible_budgets(budget, message):
    with pytest.raises(VlsslError, match=message):
        choose(**budget)
