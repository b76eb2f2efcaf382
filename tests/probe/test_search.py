import numpy as np
import pytest
from sklearn.linear_model import Ridge

from vlssl.probe.search import rows_by_digest
from vlssl.probe.solvers.search import SearchIndex, most_similar

LAYOUT = [[("pooled", 12)], [("pooled", 6)]]


@pytest.fixture
def features():
    rng = np.random.default_rng(0)
    return [rng.normal(size=(3000, 12)).astype(np.float32), rng.normal(size=(3000, 6)).astype(np.float32)]


def test_a_text_is_compared_by_cosine_with_its_own_tower_and_only_with_added_images(features):
    index = SearchIndex(4000, features, LAYOUT, text_tower=1)
    rows = np.random.default_rng(1).permutation(4000)[:3000]
    index.add(rows, features)
    similarity = index.text_similarity(np.array([0, 3, 0, 0, 4, 0]))
    by_hand = (0.6 * features[1][:, 1] + 0.8 * features[1][:, 4]) / np.linalg.norm(features[1], axis=1)
    assert similarity[rows] == pytest.approx(by_hand, abs=1e-3)
    assert np.isnan(np.delete(similarity, rows)).all()


def test_several_examples_find_what_they_share(features):
    for array in features:
        array[:30, 0] += 5
    index = SearchIndex(3000, features, LAYOUT, text_tower=None)
    index.add(np.arange(3000), features)

    def found(examples):
        similarity = index.image_similarity(index.points_at(np.array(examples)))
        return (most_similar(similarity, np.arange(3000) >= 5, 25) < 30).sum()

    assert index.image_similarity(index.points_at(np.array([7])))[7] == pytest.approx(1, abs=1e-3)
    assert found([0, 1, 2, 3, 4]) > found([0]) > 5


def test_missing_similarities_are_estimated_by_ridge_regression(features):
    index = SearchIndex(3010, features, LAYOUT, text_tower=None)
    index.add(np.arange(3000), features)
    similarity = np.full(3010, np.nan, np.float32)
    assert np.isnan(index.with_estimates(similarity)).all()
    similarity[:50], similarity[-1] = 0.3 + 0.1 * features[0][:50, 0], 0.9
    points = index.points_at(np.arange(3000))
    expected = Ridge(alpha=1).fit(points[:50], similarity[:50]).predict(points[50:])
    completed = index.with_estimates(similarity)
    assert completed[50:3000] == pytest.approx(expected, abs=1e-4)
    assert (completed[:50] == similarity[:50]).all() and completed[-1] == similarity[-1]
    assert np.isnan(completed[3000:-1]).all()


def test_the_most_similar_are_wanted_and_known():
    similarity = np.array([0.1, np.nan, 0.9, 0.5, -0.2, 0.5])
    is_wanted = np.array([1, 1, 0, 1, 1, 1], bool)
    assert most_similar(similarity, is_wanted, 9).tolist() == [3, 5, 0, 4]
    assert most_similar(similarity, is_wanted, 1).tolist() == [3]


def test_rows_by_digest():
    rows = rows_by_digest(np.array([b"b", b"d"]), np.array([b"d", b"a", b"c", b"e", b"b"]))
    assert rows.tolist() == [1, -1, -1, -1, 0]
