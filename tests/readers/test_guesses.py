"""A model's guess becomes a label only by a person's doing."""

import pytest
from reading import read_data

from vlssl.commands.suggest.earlier_rounds import rounds_so_far
from vlssl.runtime.errors import VlsslError

POOL = "path,label,confidence,error,guess,confirmed\n"
OLD_POOL = "path,label,confidence,error\n"
OLD_PREDICTIONS = "path,label,confidence,guess,error\n"


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (POOL + "1.jpg,cat,0.9,,cat,no\n2.jpg,dog,0.8,,dog,no", "1= 2="),
        (POOL + "1.jpg,dog,0.9,,cat,no\n2.jpg,dog,0.8,,dog,no", "1=dog 2="),
        (POOL + "1.jpg,cat,0.9,,cat,yes\n2.jpg,dog,0.8,,dog,", "1=cat 2="),
        (POOL + "1.jpg,cat,0.9,,cat,no\n2.jpg,dog,0.4,,dog,", "1= 2=dog"),  # left empty, and then filled in
        (POOL + "1.jpg,cat,,not embedded,,\n2.jpg,dog,0.8,,dog,no", "1=cat 2="),
        (
            (POOL + "1.jpg,cat,0.9,,cat,x\n2.jpg,dog,0.8,,dog,no").replace(",", ";").replace("0.", "0,"),
            "1=cat 2=",
        ),
        (POOL + "1.jpg,cat,90%,,cat,no\n2.jpg,dog,40%,,dog,", "1= 2=dog"),
        (POOL + "1.jpg,cat,0.9,,cat,no\n2.jpg,dog,#REF!,,dog,", "1= 2="),
        (",path,label,confidence,guess\n0,1.jpg,cat,0.9,cat\n1,2.jpg,cat,0.8,dog", "1= 2=cat"),
        (OLD_PREDICTIONS + "1.jpg,cat,0.9,cat,\n2.jpg,cat,0.8,dog,", "1= 2=cat"),
        (OLD_POOL.strip() + ",Confirmed\n1.jpg,cat,0.9,,yes\n2.jpg,dog,0.8,,", "1=cat 2="),
        ("path,label,guess,confidence\n1.jpg,cat,cat,0.9\n2.jpg,,dog,0.8", "1=cat 2="),
        ("path,label,confidence\n1.jpg,cat,sure\n2.jpg,dog,unsure", "1=cat 2=dog"),
    ],
)
def test_only_changed_or_confirmed_rows_count(lay, reading, table, expected):
    root = lay("1.jpg 2.jpg", {"t.csv": table})
    assert reading(root, classes="cat,dog", labels=[root / "t.csv"]) == expected


@pytest.mark.parametrize(
    ("table", "asked"),
    [
        ("Round 1\n\nPATH;Label;Guess;Confidence\n1.jpg;;cat;0,9", True),
        ("confidence,guess,label,path\n0.9,cat,,1.jpg", True),
        (",,path,notes,label,guess,confidence\n,,1.jpg,blurred,,cat,0.9", True),
        (POOL + "1.jpg,cat,0.9,,cat,no", False),
    ],
)
def test_a_round_is_known_however_it_was_rearranged(lay, table, asked):
    root = lay("photos/1.jpg photos/2.jpg", {"t.csv": table})
    images = read_data(root / "photos", classes="cat,dog").train
    assert rounds_so_far(images, [str(root / "t.csv")])[1].tolist() == [asked, False]


def test_padding_with_nul_makes_no_new_class(lay, reading):
    root = lay("1.jpg 2.jpg 3.jpg", {"t.json": {"1.jpg": "cat\0", "2.jpg": "cat", "3.jpg": "dog"}})
    assert reading(root / "t.json") == "1=cat 2=cat 3=dog"


def test_a_table_that_hides_its_edits_is_refused_or_taken_whole(lay, reading):
    root = lay("1.jpg 2.jpg", {"t.csv": OLD_POOL + "1.jpg,cat,0.9,\n2.jpg,dog,0.8,"})
    with pytest.raises(VlsslError, match=r"confirmed.*--accept-guesses"):
        read_data(root, labels=[root / "t.csv"])
    assert reading(root, labels=[root / "t.csv"], accept_guesses=True) == "1=cat 2=dog"
    assert reading(root, classes="cat,dog") == "1= 2="
    with pytest.raises(VlsslError, match="a model's guesses"):
        read_data(root / "t.csv")
