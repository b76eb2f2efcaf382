import numpy as np
from blobs import blobs, first, predict

from vlssl.probe.solvers.distillation import distil

PARTS = [[("pooled", 48)]]


def test_a_student_averages_its_teachers_mistakes_away():
    (features,), truth, _ = blobs([150] * 4, widths=(48,), noise=1.5)
    rng = np.random.default_rng(1)
    said = np.where(rng.random(600) < 0.4, rng.integers(4, size=600), truth)[:400]
    taught = (0.8 * np.eye(4)[said] + 0.05).astype(np.float32)
    head = distil([features[:400]], PARTS, taught, first(truth[:400], 1), np.ones(400, bool))
    assert (said == truth[:400]).mean() < 0.75
    assert (predict(head, [features[400:]]) == truth[400:]).mean() > 0.95


def test_labels_overrule_the_teacher_and_filtered_images_have_no_say():
    (features,), truth, _ = blobs([100] * 3, widths=(48,))
    wrong, inside = np.eye(3, dtype=np.float32)[(truth + 1) % 3], np.arange(300) < 60
    head = distil([features], PARTS, wrong, np.where(inside, truth, -1), inside)
    assert (predict(head, [features]) == truth).all()
