"""The names' similarity as a prior on the class means."""

import numpy as np
import pytest
import torch

import vlssl
from vlssl import VlsslError
from vlssl.probe.solvers.name_prior import NOISE, mixing_matrix, name_kernel
from vlssl.probe.solvers.single_label import solve
from vlssl.text.bank import centred
from vlssl.text.geometry import cosine_matrix


def test_the_mixed_means_are_the_posterior_of_a_gaussian_process():
    kernel = name_kernel(np.array([[1, 0.9, -0.5], [0.9, 1, -0.2], [-0.5, -0.2, 1]]))
    labels, values = np.array([0, 0, 0, 1]), np.array([1.0, 2, 3, -1])
    among_images = kernel[np.ix_(labels, labels)] + NOISE * np.eye(4)
    posterior = kernel[:, labels] @ np.linalg.solve(among_images, values)

    sizes = np.bincount(labels, minlength=3)
    independent = np.bincount(labels, values, 3) / (sizes + NOISE)
    np.testing.assert_allclose(independent @ mixing_matrix(kernel, sizes), posterior, atol=1e-6)
    np.testing.assert_allclose(mixing_matrix(np.eye(3), sizes), np.eye(3), atol=1e-6)


def test_real_names_help_dinov2_with_one_label_a_class(shared):
    stored = np.load(shared / "features" / "food101.npz")
    classes = stored["classes"].tolist()
    truth = np.array([classes.index(path.split("/")[1]) for path in stored["paths"]])
    rows = np.flatnonzero(np.char.startswith(stored["paths"], "train/"))[::2]
    features, truth = stored["dinov2"][rows].astype(np.float32), truth[rows]
    labels = np.full(len(truth), -1)
    labels[np.unique(truth, return_index=True)[1]] = np.arange(len(classes))
    kernel = name_kernel(cosine_matrix(centred(torch.from_numpy(stored["text"]).float())))

    def accuracy(class_kernel):
        solution = solve([features], labels, len(classes), [None], class_kernel=class_kernel)
        return np.mean(solution.probabilities.argmax(1)[labels < 0] == truth[labels < 0])

    assert accuracy(kernel) > accuracy(None) + 0.01


def test_fit_takes_a_text_model_only_beside_encoders_that_read_no_text(photos, vit, text_model, tmp_path):
    plain = vlssl.fit(photos, encoders=vit)
    vlssl.fit(photos, encoders=vit, text_model=text_model, output=tmp_path / "project")
    remembered = vlssl.fit(tmp_path / "project")
    assert not torch.allclose(remembered.head.weight, plain.head.weight, atol=1e-3)
    assert [encoder.name for encoder in remembered.encoders] == [vit]
    with pytest.raises(VlsslError, match="reads the names itself"):
        vlssl.fit(photos, encoders=text_model, text_model=text_model)
