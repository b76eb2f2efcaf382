from vlssl.inference.drift import Drift, DriftMonitor


def after(scores, *, window=None, shifted=0):
    monitor = DriftMonitor(window)
    for index, score in enumerate(scores):
        monitor.add(score, index < shifted)
    return monitor.result()


def test_a_batch_differs_from_a_mean_score_of_0_6_and_a_standard_error():
    assert after([0.79] * 25) == Drift(25, 0.79, 0, False) and after([0.79] * 25).warning() is None
    assert after([0.81] * 25).differs and "is 0.8" in after([0.81] * 25).warning()


def test_few_images_and_images_without_a_score_say_nothing():
    assert after([9.0] * 9 + [None]) == Drift(9, 9.0, 0, None)
    assert after([0.93] * 10).differs and not after([0.91] * 10).differs
    assert after([None] * 30) == Drift(0, None, 0, None)


def test_images_of_a_source_without_labels_are_counted():
    assert not after([0.0] * 40, shifted=1).differs
    assert "Of these 40 images, 2 are like" in after([0.0] * 40, shifted=2).warning()


def test_a_window_forgets_earlier_images():
    assert after([5.0] * 30 + [0.25] * 20, window=20, shifted=30) == Drift(20, 0.25, 0, False)
