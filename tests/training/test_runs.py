"""What a run does with its folder, its labels and its accidents."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors import SafetensorError
from tiny import same_weights, tiny_recipe, weights_of, write_photos

from vlssl import VlsslError, load
from vlssl.cli import main
from vlssl.inference import scoring
from vlssl.objective.loss import Objective
from vlssl.storage import run_folder
from vlssl.training import checkpoints
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import read_recipe
from vlssl.training.run import train


@pytest.fixture
def run(colour_photos, tmp_path):
    def run(name, *overrides, photos=colour_photos):
        return train(tiny_recipe(photos, tmp_path / name, "train.device=cpu", *overrides))  # exact on a CPU

    return run


def unfinish(folder):
    """Leave the folder as a kill just before the model was saved would."""
    shutil.rmtree(folder / "model")
    (folder / "summary.json").unlink()
    return sorted((folder / "checkpoints").iterdir())


def test_the_folder_holds_the_whole_record(run, colour_photos):
    result = run("a", "train.trackers=[tensorboard]", "train.compare=true")
    folder = result.folder
    assert read_recipe(folder / "recipe.yaml") == tiny_recipe(
        colour_photos, folder, "train.device=cpu", "train.trackers=[tensorboard]", "train.compare=true"
    )
    assert json.loads((folder / "run.json").read_text())["versions"]["torch"].startswith(
        torch.__version__[:3]
    )
    with (folder / "labels.csv").open(encoding="utf-8-sig") as file:
        assert (
            sorted(row["label"] for row in csv.DictReader(file)) == ["blue"] * 2 + ["green"] * 2 + ["red"] * 2
        )
    assert json.loads((folder / "summary.json").read_text()) == result.summary.as_json()
    assert result.summary.label_share == 0.25
    assert result.summary.labels_only == run("b", "method.name=supervised").summary.test
    assert b"loss_labelled" in next(folder.rglob("events.out.*")).read_bytes()


def test_a_moved_model_evaluates_the_same_from_the_command_line(run, colour_photos, tmp_path):
    result = run("a")
    shutil.move(result.folder / "model", tmp_path / "moved")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(
            ["evaluate", str(tmp_path / "moved"), str(colour_photos / "test"), "-o", str(tmp_path / "s.json")]
        )
    assert json.loads((tmp_path / "s.json").read_text()) == {"format": 1, **result.summary.test.as_json()}


def test_seeds_matter_and_workers_evaluation_and_accumulation_do_not(run):
    common = ["token_edits=on", "encoder.drop_path=0.2", "train.ema=0.5"]
    plain = run("plain", *common).folder
    assert same_weights(plain, run("workers", *common, "train.workers=2").folder)
    assert same_weights(plain, run("evaluated", *common, "train.eval_every=1").folder)
    assert not same_weights(plain, run("seed", *common, "seed=1").folder)
    exact = ["method.name=fixmatch", "method.threshold=0.35", "optimizer.name=sgd", "train.precision=fp64"]
    whole, parts = run("whole", *exact).folder, run("parts", *exact, "train.accumulate=2").folder
    torch.testing.assert_close(weights_of(whole), weights_of(parts), atol=1e-7, rtol=0)


def test_hidden_labels_and_test_labels_cannot_reach_the_weights(run, colour_photos, text_model, tmp_path):
    common = [
        "guidance=on",
        f"text.model={text_model}",
        "token_edits=on",
        "head.init=fitted",
        "train.eval_every=1",
    ]
    honest = run("honest", *common)
    scrambled = shutil.copytree(colour_photos, tmp_path / "scrambled")
    chosen, rng = (honest.folder / "labels.csv").read_text(), np.random.default_rng(0)
    for path in sorted(scrambled.rglob("*.png")):
        if path.name not in chosen:
            path.rename(path.parents[1] / rng.choice(["red", "green", "blue"]) / path.name)
    blind = run("blind", *common, f"data.chosen_labels={honest.folder / 'labels.csv'}", photos=scrambled)
    assert same_weights(honest.folder, blind.folder)
    logged = [[row["pseudo_label_accuracy"] for row in read_metrics(r.folder)] for r in (honest, blind)]
    assert logged[0] != logged[1]


def test_the_result_is_the_last_model_or_the_best_on_validation(run, tmp_path):
    with pytest.raises(VlsslError, match="never the test set"):
        run("a", "train.select=best", "train.eval_every=1")
    # With its classes swapped, the validation set scores worst when the model is at its best.
    val = write_photos(tmp_path / "other", seed=1) / "test"
    for source, target in (("red", "x"), ("green", "red"), ("blue", "green"), ("x", "blue")):
        (val / source).rename(val / target)
    common = [f"data.val={val}", "train.eval_every=1", "train.steps=20", "train.warmup=10"]
    last, best = run("last", *common), run("best", *common, "train.select=best")
    curve = [row["val_accuracy"] for row in read_metrics(best.folder)]
    assert last.summary.model_step == 20
    assert best.summary.val.accuracy == max(curve) > last.summary.val.accuracy


@pytest.mark.parametrize(("warms_up", "decay"), [(False, 0.75), (True, 0.1)])
def test_ema_is_the_average_of_the_steps(run, warms_up, decay):
    common = ["train.steps=1", "optimizer.name=sgd"]
    start, end = (
        weights_of(run("a", *common, "optimizer.lr=1e-30").folder),
        weights_of(run("b", *common).folder),
    )
    expected = {key: decay * start[key] + (1 - decay) * end[key] for key in start}
    averaged = run("c", *common, "train.ema=0.75", f"train.ema_warmup={warms_up}")
    torch.testing.assert_close(weights_of(averaged.folder), expected, atol=1e-6, rtol=0)


def test_a_loaded_teacher_is_the_trained_one_and_belongs_to_the_run(run, tmp_path):
    common = ["method.name=fixmatch", "method.threshold=0.4", "train.save_every=2"]
    inline = run("inline", *common, "teacher.steps=6").folder
    saved = run("saved", "method.name=supervised", "train.steps=6").folder
    loading = [*common, "teacher.kind=model", f"teacher.path={saved}"]
    assert same_weights(inline, run("loaded", *loading).folder)
    unfinish(tmp_path / "loaded")[-1].unlink()
    shutil.rmtree(saved)
    assert same_weights(inline, run("loaded", *loading).folder)


def test_changed_settings_or_data_are_refused_with_the_difference(run, colour_photos, tmp_path):
    photos = shutil.copytree(colour_photos, tmp_path / "photos")
    first = run("a")
    with pytest.raises(VlsslError, match=r"seed was 0 and is now 1; token_edits was null and is now on\."):
        run("a", "seed=1", "token_edits=on")
    assert run("a", "train.save_every=7", photos=photos).summary == first.summary
    next((photos / "train" / "red").iterdir()).unlink()
    with pytest.raises(VlsslError, match=r"changed: train images.*18 unlabelled.*17 unlabelled"):
        run("a", photos=photos)


def test_a_folder_in_use_or_of_the_users_is_refused(run, tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "thesis.txt").write_text("precious")
    with pytest.raises(VlsslError, match=r"thesis\.txt.*output="):
        run("mine")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["thesis.txt"]
    monkeypatch.setattr(run_folder, "_LOCK_SECONDS", 0.1)
    with FileLock(run("a").folder / ".lock"), pytest.raises(VlsslError, match="Another run is writing"):
        run("a")


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]]
)
def test_a_damaged_checkpoint_falls_back_aloud_and_never_to_zero(run, tmp_path, capsys, damage):
    whole, folder = run("whole").folder, run("a", "train.save_every=2").folder
    newest = unfinish(folder)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    assert same_weights(whole, run("a").folder)
    printed = capsys.readouterr()
    assert "is damaged" in printed.err
    assert "Resuming from step 2" in printed.out
    for path in unfinish(folder):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(VlsslError, match="Every checkpoint"):
        run("a")


def test_a_full_disk_loses_no_checkpoint(run, tmp_path, monkeypatch):
    save_file = checkpoints.save_file

    def fills_up(tensors, path, metadata):
        if json.loads(metadata["values"])["step"] < 3:
            return save_file(tensors, path, metadata)
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(VlsslError, match="No space left"):
        patch.setattr(checkpoints, "save_file", fills_up)
        run("a", "train.save_every=1")
    assert sorted(path.name[-13] for path in (tmp_path / "a" / "checkpoints").iterdir()) == ["1", "2"]
    assert same_weights(run("a").folder, run("whole").folder)


def test_a_nan_loss_stops_the_run_and_spares_the_checkpoint(run, tmp_path, monkeypatch):
    forward = Objective.forward

    def poisoned(self, batch):
        if batch.step == 2:
            self.model.head.bias.data.fill_(torch.nan)
        return forward(self, batch)

    monkeypatch.setattr(Objective, "forward", poisoned)
    with pytest.raises(VlsslError, match="nan at step 3"):
        run("a", "train.save_every=1")
    assert checkpoints.latest_checkpoint(tmp_path / "a" / "checkpoints").values["step"] == 2


@pytest.mark.parametrize("workers", [0, 1])
def test_a_file_that_goes_bad_during_a_run_is_passed_over(colour_photos, tmp_path, capfd, workers):
    from vlssl.readers.reading import read_data

    photos = shutil.copytree(colour_photos, tmp_path / "photos")
    data, victim = read_data(photos), next((photos / "train" / "red").iterdir())
    victim.write_bytes(b"")
    result = train(tiny_recipe(photos, tmp_path / "a", "train.steps=6", f"train.workers={workers}"), data)
    assert result.summary.steps == 6
    assert victim.name in capfd.readouterr().err
    shutil.rmtree(photos / "train")
    with pytest.raises(VlsslError, match=r"^20 images in a row cannot be read"):
        train(tiny_recipe(photos, tmp_path / "b", f"train.workers={workers}"), data)


def test_three_labels_and_no_pool_run_with_a_large_batch(run, tmp_path, capsys):
    photos = write_photos(tmp_path / "few", train=1)
    result = run("a", "data.labels_per_class=null", "train.batch_size=32", "train.steps=10", photos=photos)
    assert "no unlabelled images" in capsys.readouterr().err
    assert {p.label for p in load(result.folder).predict(photos / "train")} == {"red", "green", "blue"}


def test_starvation_is_warned_of(run, capsys):
    run("a", "method.name=fixmatch", "method.threshold=1", "train.steps=10")
    assert "No unlabelled image has been selected for 10 steps" in capsys.readouterr().err


def test_layer_decay_and_weight_decay_reach_the_right_parameters():
    from tiny import TIMM_VIT

    from vlssl import Classifier
    from vlssl.methods import METHODS, Setup
    from vlssl.models.encoders import load_encoder
    from vlssl.models.heads import LinearHead
    from vlssl.training.optimiser import build_optimiser
    from vlssl.training.recipe.settings import OptimizerSettings

    model = Classifier([load_encoder(**TIMM_VIT)], LinearHead(16, 2), "ab")
    objective = Objective(model, METHODS["supervised"](Setup(2, 2, 2, 2)))
    groups = build_optimiser(
        objective, OptimizerSettings(lr=8, head_lr=9, layer_decay=0.5, weight_decay=3)
    ).param_groups
    got = {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    net = model.encoders[0].net
    assert [got[net.pos_embed], got[net.cls_token], got[net.patch_embed.proj.weight]] == [
        (1, 0),
        (1, 0),
        (1, 3),
    ]
    assert [got[net.blocks[0].attn.qkv.weight], got[net.blocks[1].mlp.fc1.bias]] == [(2, 3), (4, 0)]
    assert [got[net.norm.weight], got[model.head.weight]] == [
        (4, 0),
        (9, 3),
    ]  # the final norm goes with the last block


def test_validation_labels_do_not_steer_a_teachers_student(run, tmp_path):
    common = ["method.name=fixmatch", "method.threshold=0.6", "teacher.steps=15"]
    val = write_photos(tmp_path / "other", seed=1) / "test"
    assert same_weights(run("a", *common).folder, run("b", *common, f"data.val={val}").folder)
    assert load(tmp_path / "b" / "teacher").temperature != 1


def test_changed_descriptions_are_refused(run, text_model, tmp_path):
    common = ["guidance=on", f"text.model={text_model}", f"text.descriptions={tmp_path / 'texts.txt'}"]
    (tmp_path / "texts.txt").write_text("red: a photo\ngreen: a photo\nblue: a photo")
    run("a", *common)
    (tmp_path / "texts.txt").write_text("red: this\ngreen: a photo\nblue: a photo")
    with pytest.raises(VlsslError, match=r"text\.descriptions .* has changed"):
        run("a", *common)


def test_a_class_without_labels_is_refused_before_training(run, colour_photos, tmp_path):
    photos = shutil.copytree(colour_photos, tmp_path / "photos")
    (photos / "train" / "pink").mkdir()
    with pytest.raises(VlsslError, match="'pink' has no labelled image"):
        run("a", "data.labels_per_class=null", photos=photos)
    with pytest.raises(VlsslError, match=r"train\.compare=false"):
        run("a", "data.labels_per_class=null", "head.init=probe", "train.compare=true", photos=photos)


@pytest.mark.parametrize("select", ["last", "best"])
def test_the_last_weights_are_scored_on_the_test_set_once(run, tmp_path, monkeypatch, select):
    val = write_photos(tmp_path / "other", test=2, seed=1) / "test"
    sizes, score = [], scoring._local_outputs

    def counting(model, images, *arguments):
        sizes.append(len(images))
        return score(model, images, *arguments)

    monkeypatch.setattr(scoring, "_local_outputs", counting)
    finished = run("a", "train.eval_every=4", f"data.val={val}", f"train.select={select}")
    test, last_row = finished.summary.test, list(read_metrics(finished.folder))[-1]
    assert sizes.count(test.images) == 1
    assert (last_row["test_accuracy"], last_row["val_accuracy"]) == (
        test.accuracy,
        finished.summary.val.accuracy,
    )
