import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reading import read_data

from vlssl import VlsslError
from vlssl.objective.teachers import transition_labels
from vlssl.readers.teacher_tables import read_pseudo_labels, read_transitions

CLASSES = ["cat", "dog", "fox"]
CAT, DOG, FOX, EVEN = [1, 0, 0], [0, 1, 0], [0, 0, 1], [1 / 3] * 3
MATRIX = [[0.8, 0.2, 0], [0.3, 0.7, 0], [0, 0.5, 0.5]]


@pytest.fixture
def read(put, tmp_path):
    """Gives the rows of a labelled dog, and then of the unlabelled a, b and c."""
    root = put("dog/d.png", "unlabelled/a.png", "unlabelled/b.png", "unlabelled/c.png")
    pool = read_data(root, classes=CLASSES).train
    pool = pool.subset(np.argsort([pool.name(index) for index in range(4)]))
    shutil.copy(root / "unlabelled/b.png", tmp_path / "copy.png")

    def read(text, name="t.csv"):
        (tmp_path / name).write_text(text.replace("DIGEST", pool.digest(1)), encoding="utf-8")
        return read_pseudo_labels(tmp_path / name, pool, CLASSES, None)

    return read


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("path,label\nphotos/unlabelled/a.png,Cat\ncopy.png,fox\nc.png,\n", [DOG, CAT, FOX, EVEN]),
        (
            "Guesses\n\nFile;Pseudo label;Confidence\nC:\\x\\a.png;cat;0,8\nb.png;fox;50%\n",
            [DOG, [0.8, 0.1, 0.1], [0.25, 0.25, 0.5], EVEN],
        ),
        ("a.png,fox,0.6\nd.png,cat,1\n", [CAT, [0.2, 0.2, 0.6], EVEN, EVEN]),
        ("PATH,P_FOX,P Cat,Prob Dog\na.png,０.1,10 %,0.3\n", [DOG, [0.2, 0.6, 0.2], EVEN, EVEN]),
        ("path,p_fox,p_cat,p_dog\na.png,0.1,0.1,0.3\n", [DOG, [0.2, 0.6, 0.2], EVEN, EVEN]),
        (
            "path,label,confidence,guess\na.png,fox,0.4,cat\nb.png,cat,0.4,cat\n",
            [DOG, FOX, [0.4, 0.3, 0.3], EVEN],
        ),
        ("step,path,digest,label\n1,gone.png,DIGEST,cat\n2,gone.png,DIGEST,dog\n", [DOG, DOG, EVEN, EVEN]),
    ],
)
def test_a_table_gives_these_probabilities(read, text, rows):
    np.testing.assert_allclose(read(text), rows, atol=1e-6)


def test_an_unsure_label_stays_the_likeliest_and_gaps_are_named(read, capsys):
    rows = read(
        '[{"path": "a.png", "label": "fox", "score": 0.01}, {"path": "z.png", "label": "x"}]', "t.json"
    )
    assert rows[1].argmax() == 2 and rows[1] == pytest.approx(EVEN, abs=1e-3)
    warned = capsys.readouterr().err
    assert "not in the pool: z.png" in warned and "nothing of 2 unlabelled images" in warned


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,dgo\n", "row 2, has a class that the data lacks: 'dgo'"),
        ("path,label,confidence\na.png,dog,80\n", "row 2, has '80'. Give a number from 0 to 1"),
        ("path,cat,dog\na.png,0.5,0.5\n", "none for 'fox'"),
        ("path,cat,dog,fox\na.png,0,0,0\n", "all zeros"),
        ("path,cat,dog,fox\na.png,-2,1,0\n", "'-2'"),
        ("path,label\nb.png,cat\ncopy.png,dog\n", "row 3, and row 2 give one picture two labels"),
        ("path,label\nz.png,cat\n", "labels no image of the pool"),
    ],
)
def test_bad_tables_are_refused(read, text, message):
    with pytest.raises(VlsslError, match=message):
        read(text)


def matrix(folder, text, classes=CLASSES):
    (folder / "m.csv").write_text(text, encoding="utf-8")
    return read_transitions(folder / "m.csv", classes, None)


@pytest.mark.parametrize(
    "text",
    [
        "true,cat,dog,fox\ncat,80,20,0\ndog,30,70,0\nfox,0,50,50\n",
        "Confusions;;;\n\n;Fox;cat;dog\ndog;0;0,3;0,7\nfox;50%;0;50%\ncat;0;0,8;0,2\n",
        "fox,dog,cat\n1,1,0\n0,7,3\n0,1,4\n",
        "cat,8,2,0,\ndog,3,7,0,\nfox,0,1,1,\n",
        "8e-01 2e-01 0\n0.3 0.7 0\n0 .5 .5\n",
    ],
)
def test_a_matrix_is_read_however_it_is_laid_out(tmp_path, text):
    np.testing.assert_allclose(matrix(tmp_path, text), MATRIX)


def test_numerals_can_be_names(tmp_path):
    assert matrix(tmp_path, ",1,0\n0,1,3\n1,1,0\n", ["0", "1"]).tolist() == [[0.75, 0.25], [0, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,0\n0,1\n", "3 rows of 3 numbers"),
        ("cat,1,0,0\ncat,0,1,0\nfox,0,0,1\n", "a class twice"),
        ("cat,1,0,0\nwolf,0,1,0\nfox,0,0,1\n", "row 2, has a class that the data lacks"),
        ("1,0,0\n0,0,0\n0,0,1\n", "row 2, is all zeros"),
        ("1;0;0\n5;1,200;0\n0;0;1\n", "a count or a fraction"),
        ("1,0,0\n0,nan,0\n0,0,1\n", "'nan'"),
    ],
)
def test_bad_matrices_are_refused(tmp_path, text, message):
    with pytest.raises(VlsslError, match=message):
        matrix(tmp_path, text)


CELLS = st.sampled_from(
    ["", "0", "1", "0.5", "1e999", "-1", "%", "cat", "dog", "fox", "a.png", "path", "label"]
)


@settings(derandomize=True, max_examples=100, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(CELLS, min_size=1, max_size=4), min_size=2, max_size=4))
def test_any_file_gives_probabilities_or_our_error(read, tmp_path, cells):
    text = "\n".join(map(",".join, cells))
    for reader in (lambda: read(text), lambda: matrix(tmp_path, text)):
        try:
            assert reader().sum(1) == pytest.approx(1)
        except VlsslError as error:
            assert ".csv" in str(error)


def test_labels_follow_the_matrix_to_within_one_image():
    truth = np.repeat(range(3), [10, 20, 7])
    labels = transition_labels(truth, np.array(MATRIX), np.random.default_rng(0))
    counts = np.bincount(3 * truth + labels, minlength=9).tolist()
    assert counts[:7] == [8, 2, 0, 6, 14, 0, 0] and sorted(counts[7:]) == [3, 4]
