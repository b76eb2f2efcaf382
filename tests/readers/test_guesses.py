"""A model's guess becomes a label only by a person's doing."""

import pytest
from reading import read_data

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
        (OLD_PREDICTIONS + "1.jpg,cat,0.9,cat,\n2.jpg,cat,0.8,dog,", "1= 2=cat"),
        (OLD_POOL.strip() + ",Confirmed\n1.jpg,cat,0.9,,yes\n2.jpg,dog,0.8,,", "1=cat 2="),
        ("path,label,guess,confidence\n1.jpg,cat,cat,0.9\n2.jpg,,dog,0.8", "1=cat 2="),
        ("path,label,confidence\n1.jpg,cat,sure\n2.jpg,dog,unsure", "1=cat 2=dog"),
    ],
)
def test_only_changed_or_confirmed_rows_count(lay, reading, table, expected):
    root = lay("1.jpg 2.jpg", {"t.csv": table})
    assert reading(root, classes="cat,dog", labels=[root / "t.csv"]) == expected


def test_a_table_that_hides_its_edits_is_refused_or_taken_whole(lay, reading):
    root = lay("1.jpg 2.jpg", {"t.csv": OLD_POOL + "1.jpg,cat,0.9,\n2.jpg,dog,0.8,"})
    with pytest.raises(VlsslError, match=r"confirmed.*--accept-guesses"):
        read_data(root, labels=[root / "t.csv"])
    assert reading(root, labels=[root / "t.csv"], accept_guesses=True) == "1=cat 2=dog"
    assert reading(root, classes="cat,dog") == "1= 2="
    with pytest.raises(VlsslError, match="a model's guesses"):
        read_data(root / "t.csv")
