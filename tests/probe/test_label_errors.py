import numpy as np
import pytest
from blobs import blobs, first

from vlssl.probe.solvers.single_label import solve


@pytest.mark.parametrize("named", [False, True])
def test_flipped_labels_lead_a_short_list(named):
    features, truth, text = blobs([30] * 5, widths=(48,))
    text = text if named else [None]
    labels = first(truth, 8)
    assert solve(features, labels, 5, text).label_errors == []
    flips = np.flatnonzero(labels >= 0)[::10]
    labels[flips] = (labels[flips] + 1) % 5
    suspects = solve(features, labels, 5, text).label_errors
    assert {(s.index, s.likelier_class) for s in suspects[:4]} == {(i, truth[i]) for i in flips}
    assert len(suspects) <= 8 and suspects[0].score > 0.5


@pytest.mark.parametrize("count", [0, 1])
def test_no_suspects_without_labels_to_compare(count):
    features, truth, text = blobs([10] * 3)
    assert solve(features, first(truth, count), 3, text).label_errors == []


def test_one_slip_among_few_labels_is_listed():
    features, truth, text = blobs([16] * 4, noise=3.5)
    labels = first(truth, 3)
    labels[slip := np.flatnonzero(labels == 0)[0]] = 1
    (suspect,) = solve(features, labels, 4, text).label_errors
    assert suspect.index == slip and suspect.score < 0.3
