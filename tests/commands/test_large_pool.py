"""A pool that is larger than the sample from which the probe learns."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny import COLOURS

import vlssl
from vlssl.commands.fit import large_pool, measurement, plan, waiting
from vlssl.commands.pool_sample import PoolSample
from vlssl.features.progress import no_progress
from vlssl.project.project import Project
from vlssl.project.saved_model import open_saved_model, recorded_data
from vlssl.web.label.learning import LiveProbe
from vlssl.web.label.snapshot import SessionDataset, Snapshot

POOL = {"red": 120, "green": 120, "blue": 6}


@pytest.fixture(scope="module")
def many_photos(tmp_path_factory):
    """Blue is rare. A file's name begins with its class."""
    folder, rng = tmp_path_factory.mktemp("many"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for number in range(3 + POOL[name]):
            path = folder / (name if number < 3 else "unlabelled") / f"{name}-{number}.png"
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(rng.normal(colour, 40, (32, 32, 3)).clip(0, 255).astype(np.uint8)).save(path)
    return folder


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    """A pool of over 200 images is large. Noisy pictures of one colour must not pass for a burst."""
    monkeypatch.setattr(plan, "MIN_SAMPLE", 80)
    monkeypatch.setattr(plan, "SAMPLE_PER_CLASS", 1)
    monkeypatch.setattr(large_pool, "CHUNK_IMAGES", 64)
    monkeypatch.setattr(
        "vlssl.probe.solvers.single_label.find_groups", lambda _, points, __: (np.arange(len(points)), False)
    )


def colour_of(path):
    return Path(path).name.partition("-")[0]


def pool_of(project):
    with (project / "pool.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def sample_of(project):
    train = recorded_data(open_saved_model(project)).train
    return {train.name(row) for row in np.flatnonzero(train.labels < 0).tolist()}


def test_the_sample_keeps_the_rare_class_and_a_fast_model_labels_the_rest(
    many_photos, siglip, vit, tiny_student, embedded, tmp_path
):
    model = vlssl.fit(many_photos, encoders=siglip, output=tmp_path / "run")
    assert (model.info["unlabelled"], model.info["student"], model.info["fast"]["max_loss"]) == (
        80,
        "fast",
        1,
    )
    assert Counter(embedded)[vit] == 9 + 246
    assert Counter(embedded)[siglip] <= 9 + 80 + 3 * 10  # ten images time each of the probe's passes
    sample = sample_of(tmp_path / "run")
    assert len(sample) == 80 and Counter(map(colour_of, sample))["blue"] == 6
    rows = pool_of(tmp_path / "run")
    assert len(rows) == 246 and all(row["label"] == colour_of(row["path"]) for row in rows)
    assert model.info["shares"]["blue"] == pytest.approx(9 / 255, abs=0.015)

    embedded.clear()
    vlssl.fit(tmp_path / "run")
    assert len(vlssl.suggest(tmp_path / "run", number=2)) == 2
    assert sample_of(tmp_path / "run") == sample and not embedded


@pytest.mark.parametrize("shares", [None, "blue=2%"])
def test_precision_is_weighted_to_the_pools_shares_and_not_the_samples(
    many_photos, siglip, tiny_student, monkeypatch, shares
):
    priors, score = [], measurement.scores
    monkeypatch.setattr(
        measurement, "scores", lambda *x, **y: priors.append(y["class_prior"]) or score(*x, **y)
    )
    vlssl.fit(many_photos, encoders=siglip, shares=shares)
    # Blue is 6 of the pool's 246 images, and 9 of the 89 that the probe learns from.
    assert priors and all(prior[sorted(COLOURS).index("blue")] < 0.06 for prior in priors)


def test_the_labelling_page_weighs_precision_likewise(many_photos, siglip, tiny_student, tmp_path):
    vlssl.fit(many_photos, encoders=siglip, output=tmp_path / "run")
    project = Project(tmp_path / "run")
    sample = PoolSample(project.data(), project.options, project.folder)
    dataset, probe = SessionDataset(sample), LiveProbe(project.options, sample, project.folder)
    embedded, _ = probe.embed(dataset.images, np.flatnonzero(dataset.is_sampled), no_progress)
    findings = probe.problem(Snapshot.of(project, dataset), embedded).findings()
    blue = sorted(COLOURS).index("blue")
    assert findings.held_out.class_prior[blue] < 0.06 < findings.probe.solution.class_prior[blue]


def test_the_first_estimate_covers_every_pass(many_photos, siglip, vit, tiny_student, monkeypatch, capsys):
    def seconds_per_image(extractor, images, cache):
        (spec,) = extractor.specs
        return 1 if spec.encoder.name == vit else 10

    monkeypatch.setattr(waiting, "seconds_per_image", seconds_per_image)
    vlssl.fit(many_photos, encoders=siglip)
    said = " ".join(capsys.readouterr().out.split())
    least = 89 * 10 + 255 * 1  # the probe on the sample, and the student on everything
    most = least + 89 * 10 + 166 * 10  # and the probe in cheaper arithmetic on both parts
    estimate = f"In all, embedding takes between {least / 60:.0f} minutes and {most / 60:.0f} minutes."
    assert said.index(estimate) < said.index("Embedding")


def test_with_no_loss_allowed_the_probe_labels_the_rest(many_photos, siglip, tiny_student, tmp_path):
    model = vlssl.fit(many_photos, encoders=siglip, max_loss=0, shares="blue=3%", output=tmp_path / "run")
    assert "student" not in model.info and model.text_side and model.info["unlabelled"] == 80
    rows = pool_of(tmp_path / "run")
    by_probe = model.predict([row["path"] for row in rows])
    assert len(rows) == 246 and [row["label"] for row in rows] == [each.label for each in by_probe]
    assert all(each.label == colour_of(each.path) for each in by_probe if not each.outsider)
    assert model.info["shares"]["blue"] == 0.03  # and not its share of the sample
    assert vlssl.fit(many_photos, encoders=siglip, max_pool=1000).info["unlabelled"] == 246


def test_an_image_that_vanishes_from_the_rest_gets_a_row(photos, vit, monkeypatch, tmp_path):
    def after_deleting(result, loaded, options):
        gone.append(loaded.rest.name(0))
        Path(gone[0]).unlink()
        return large_pool.label_rest(result, loaded, options)

    gone = []
    monkeypatch.setattr("vlssl.commands.fit.command.label_rest", after_deleting)
    vlssl.fit(photos, encoders=vit, max_pool=0, output=tmp_path / "run")
    rows = pool_of(tmp_path / "run")
    assert len(rows) == 12 and [row["path"] for row in rows if row["error"]] == gone
