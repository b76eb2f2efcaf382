import numpy as np
import pytest

from vlssl import VlsslError
from vlssl.readers.classes.prior import read_shares

CLASSES = ["robin", "Fish_Crow", "wren, winter"]


@pytest.mark.parametrize("seed", range(40))
def test_any_way_of_typing_them_gives_the_same_shares(seed):
    rng = np.random.default_rng(seed)
    wanted = rng.multinomial(997, rng.dirichlet([1] * 3)) + 1
    scale, sign = [(1000, ""), (10, "%"), (10, " %"), (1, "")][rng.integers(4)]
    mark, equals, between = (rng.choice(own) for own in ([".", ","], ["=", " = ", ": "], [", ", ";", "\n"]))
    named = rng.permutation(3)[: 3 if scale == 1 else rng.integers(2, 4)]
    case = [str, str.upper, str.lower][rng.integers(3)]
    numbers = [f"{count / scale:g}".replace(".", mark) for count in wanted]
    text = between.join(f"{case(CLASSES[c])}{equals}{numbers[c]}{sign}" for c in named)
    np.testing.assert_allclose(read_shares(text, CLASSES), wanted / 1000, atol=1e-6, err_msg=text)


def test_words_a_dict_and_the_rest():
    assert read_shares(" Auto", CLASSES) is None
    assert read_shares("EQUAL", CLASSES).tolist() == pytest.approx([1 / 3] * 3)
    assert read_shares({"robin": 0.8}, CLASSES).tolist() == pytest.approx([0.8, 0.1, 0.1])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("robin=70", "leaves nothing for Fish_Crow"),
        ("robin=70%,fish crow=0.2", "with % and without"),
        ("robin=10%,Robin=20%", "twice"),
        ("owl=10%", "owl"),
        ("robin 70%", "cannot be read"),
        ({"robin": -1}, "a number from 0"),
        ({"robin": float("nan")}, "a number from 0"),
        ([0.5, 0.3, 0.2], "cannot be"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(VlsslError, match=message):
        read_shares(given, CLASSES)
