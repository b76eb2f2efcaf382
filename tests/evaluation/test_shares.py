import pytest

from vlssl.evaluation.scores import scores
from vlssl.evaluation.summary import Summary

RARE = {"crack": 0.13, "ok": 0.87}
EVEN = {"cat": 0.5, "dog": 0.5}


@pytest.mark.parametrize(
    ("shares", "ranges", "start"),
    [
        (
            RARE,
            {"crack": (0.004, 0.3), "ok": (0.7, 0.996)},
            "About 13% of the training images seem to be crack (95% range 0.4% to 30%).",
        ),
        (
            RARE,
            None,
            "About 13% of the training images seem to be crack. The labels are too few or too easy to check",
        ),
        ({"a": 0.1, "b": 0.8, "c": 0.1}, None, "About 80% of the training images seem to be b."),
        (EVEN, None, "The labels are too few or too easy to check how common each class is"),
        (
            EVEN,
            {"cat": (0.1, 0.8), "dog": (0.25, 0.9)},
            "The classes' shares are uncertain: cat could be 10% to 80%",
        ),
    ],
)
def test_an_estimated_prior_is_given_with_its_uncertainty(shares, ranges, start):
    summary = Summary(shares=shares, share_ranges=ranges, shares_are_estimated=True)
    assert Summary.of(summary.as_json()).shares_remark().startswith(start)


def test_nothing_is_said_of_stated_shares_or_of_surely_equal_ones():
    assert Summary(shares=RARE).shares_remark() is None
    ranges = dict.fromkeys(EVEN, (0.45, 0.55))
    assert Summary(shares=EVEN, share_ranges=ranges, shares_are_estimated=True).shares_remark() is None


def test_the_thirds_have_their_precision_and_a_class_that_is_given_up_counts_as_none_right():
    classes = ["common", "rare", "rarest"]
    scored = scores([0, 0, 0, 1, 0], [0, 0, 1, 1, 2], classes)
    summary = Summary(test=scored, thirds={"head": classes[:1], "tail": classes[1:]})
    assert summary.precision_by_third() == {"head": 0.5, "tail": 0.5}
    assert "tail 25.0%. Mean precision of the classes" in summary.thirds_remark()
