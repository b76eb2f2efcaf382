"""The choice between a tuned model and its probe. test_fit.py has the tuning itself."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny import write_photos

import vlssl
from vlssl.commands.fit import tune
from vlssl.commands.fit.model_selection import SelectionSplit, selection_split
from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.probe.pipeline import ProbeOptions, fit_probe
from vlssl.readers.reading import read_data
from vlssl.storage.run_folder import SUMMARY, update_record


@pytest.fixture
def many(tmp_path, monkeypatch):
    """Eight labels a class. Images of one colour are so alike that they would be taken for one group."""
    monkeypatch.setattr(
        "vlssl.probe.solvers.single_label.find_groups", lambda _, x, __: (np.arange(len(x)), False)
    )
    return write_photos(tmp_path / "photos", train=8, test=2, unlabelled=4)


@pytest.fixture
def runs(monkeypatch):
    """The number of labels that each run of the trainer gets."""
    counts, train = [], tune.train

    def counting(recipe, data, **options):
        counts.append(int((data.train.labels >= 0).sum()))
        return train(recipe, data, **options)

    monkeypatch.setattr(tune, "train", counting)
    return counts


@pytest.mark.parametrize(
    ("wins", "losses", "group", "kept"),
    [(0, 0, -1, "probe"), (3, 0, -1, "probe"), (4, 0, -1, "tuned"), (7, 2, -1, "probe"), (9, 0, 0, "probe")],
)
def test_the_tuned_model_needs_a_lead_of_two_standard_errors(wins, losses, group, kept):
    """That is (wins - losses) / √(wins + losses), where a group counts once."""
    images = ImageSet.of(Files(f"{n}.png" for n in range(20)), np.zeros(20, int))
    theirs, ours = (np.arange(20) < wins).astype(int), (np.arange(20) >= 20 - losses).astype(int)
    tuned = SimpleNamespace(score=lambda _: (None, torch.eye(2)[ours]))
    choice = SelectionSplit(None, replace(images, groups=np.full(20, group)), theirs, True).choose(tuned, [])
    assert (choice.kept, choice.images) == (kept, 20)
    assert (choice.tuned_accuracy, choice.probe_accuracy) == pytest.approx((1 - losses / 20, 1 - wins / 20))


def test_the_held_out_labels_leave_the_data_with_their_groups_unless_there_is_a_validation_set(many, vit):
    data = read_data(many)
    data = replace(data, train=replace(data.train, groups=np.arange(len(data.train)) % 12))
    probe = fit_probe(data, ProbeOptions([vit]))
    split = selection_split(probe, probe.problem.features.subset(slice(0)))
    gone = data.train.subset(~np.isin(data.train.digests, split.data.train.digests))
    assert split.takes_training_labels and set(split.held_out.digests) == set(gone.digests[gone.labels >= 0])
    assert (gone.labels < 0).any() and not set(gone.groups) & set(split.data.train.groups)

    labelled = data.train.labels >= 0
    data = replace(data, val=data.train.subset(labelled))
    probe = replace(probe, problem=replace(probe.problem, data=data))
    split = selection_split(probe, probe.problem.features.subset(labelled))
    assert not split.takes_training_labels and split.data is data and split.held_out is data.val


def test_without_a_lead_the_probe_is_kept_unchanged(many, vit, runs, tmp_path, capsys):
    out, options = tmp_path / "out", {"tune": True, "student": vit, "student_size": 16, "steps": 1}
    vlssl.fit(many, output=out, encoders=[vit])
    pool, head = ((out / name).read_bytes() for name in ("pool.csv", "model/head.safetensors"))
    info = vlssl.fit(many, output=out, encoders=[vit], **options).info
    assert runs == [18] and (info["choice"]["kept"], info["choice"]["images"]) == ("probe", 6)
    assert "so the probe is kept" in capsys.readouterr().out
    assert (out / "pool.csv").read_bytes() == pool
    assert {(out / name / "head.safetensors").read_bytes() for name in ("model", "probe")} == {head}
    assert all(file.stat().st_nlink == 1 for file in out.rglob("*.safetensors"))
    assert vlssl.load(out / "tuning").encoders[0].preprocess.size == 16
    assert "that taught it" not in vlssl.report(out).read_text(encoding="utf-8")

    (out / "tuning/model/onnx").mkdir()
    (out / "tuning/model/onnx/model.onnx").write_text("mine")
    vlssl.fit(out, tune=False)
    assert (out / "tuned-earlier/model/onnx/model.onnx").read_text() == "mine"


def test_a_clear_winner_is_tuned_again_with_every_label(many, vit, runs, tmp_path, monkeypatch, capsys):
    def against_a_poor_probe(*given):
        split = selection_split(*given)
        return replace(split, probe_predictions=(split.held_out.labels + 1) % 3)

    monkeypatch.setattr(tune, "selection_split", against_a_poor_probe)
    out = tmp_path / "out"
    model = vlssl.fit(many, output=out, encoders=[vit], tune=True, student=vit, student_size=16, steps=1)
    assert runs == [18, 24] and model.info["choice"]["kept"] == "tuned"
    assert "the tuned model is kept" in " ".join(capsys.readouterr().out.split())
    assert vlssl.load(out).encoders[0].preprocess.size == 16 and not (out / "tuning/model").exists()
    assert '"labelled": 24' in (out / "tuning/summary.json").read_text()


def test_images_of_none_of_the_classes_are_left_out_unless_an_earlier_run_needs_them(
    photos, vit, tmp_path, monkeypatch
):
    (photos / "train/none of these").mkdir()
    for file in sorted((photos / "train/unlabelled").iterdir())[:2]:
        shutil.move(file, photos / "train/none of these")
    out, train, examples = tmp_path / "out", tune.train, []
    run = out / "tuning-unfinished"

    def interrupted(recipe, data, **options):
        examples.append(int(data.others(data.train).sum()))
        if len(examples) == 1:
            train(recipe, data, **options)
            (run / SUMMARY).unlink()
        raise SystemExit

    def fit():
        with pytest.raises(SystemExit):
            vlssl.fit(photos, output=out, encoders=[vit], tune=True, student=vit, student_size=16, steps=1)

    monkeypatch.setattr(tune, "train", interrupted)
    with monkeypatch.context() as as_released:
        as_released.setattr(tune, "_without_none_of_these", lambda recipe, data, conversion: data)
        fit()
    update_record(run, read_by_earlier_rules=True)
    fit()
    assert (run / "metrics.jsonl").exists()
    update_record(run, read_by_earlier_rules=False)
    fit()
    assert examples[0] == examples[1] > 0 and examples[2] == 0
