"""What the last release stored still opens, predicts the same and goes on training."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from tiny import tiny_recipe, weights_of

import vlssl
from vlssl.cli import app
from vlssl.storage.run_folder import read_record
from vlssl.training.checkpoints import latest_checkpoint, write_checkpoint
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import read_recipe
from vlssl.training.run import train
from vlssl.training.stored_settings import recipe_to_resume

STORED = Path(__file__).parents[1] / "fixtures" / "format_1"
SCORES = json.loads((STORED / "confidences.json").read_text()) | json.loads(
    (STORED / "scores.json").read_text()
)


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    home = shutil.copytree(STORED, tmp_path / "copy")
    for file in [*home.rglob("*.json"), *home.rglob("*.csv")]:
        file.write_bytes(file.read_bytes().replace(b"$HERE", home.as_posix().encode()))
    monkeypatch.chdir(home)


def assert_stored_scores(name, folder=None):
    predictions = vlssl.load(folder or name, "cpu").predict("photos/test")
    assert [p.probabilities.tolist() for p in predictions] == [
        pytest.approx(row, abs=1e-4) for row in SCORES[name]
    ]


def steered_weights(run):
    """All but the bias of the attention's keys, whose gradient is rounding error that AdamW magnifies."""
    weights = weights_of(run)
    return weights | {
        key: value.view(3, -1)[::2] for key, value in weights.items() if key.endswith("qkv.bias")
    }


def assert_resumes(name, *overrides):
    shutil.rmtree(f"{name}/model")
    Path(name, "summary.json").unlink()
    train(read_recipe(f"{name}/recipe.yaml", overrides))
    torch.testing.assert_close(steered_weights(name), steered_weights(STORED / name), atol=1e-5, rtol=0)
    for resumed, stored in zip(read_metrics(Path(name)), read_metrics(STORED / name), strict=True):
        assert {key: resumed[key] for key in stored} == pytest.approx(stored, abs=1e-4)
    assert_stored_scores(name)


@pytest.mark.parametrize("name", SCORES)
def test_models_give_the_same_scores(name):
    assert_stored_scores(name)


@pytest.mark.parametrize("name", ["run", "taught", "custom", "soc", "wide"])
def test_a_checkpoint_resumes_to_the_same_model(name, capsys):
    assert_resumes(name)
    said = capsys.readouterr().out
    assert f"Resuming from step {2 if name == 'run' else 3}" in said
    kept = {"taught": "decay_final_norm=false", "soc": "clusters=even", "wide": "norm_momentum=0.1"}
    kept |= {"run": "ema_warmup=false", "custom": "data.framing=encoder"}
    assert kept[name] in said
    assert "channels_last" not in said


@pytest.mark.parametrize("channels_last", [True, False])
def test_a_free_setting_is_the_users_to_choose(channels_last):
    recipe = read_recipe("wide/recipe.yaml", [f"train.channels_last={channels_last}"])
    resumed = recipe_to_resume(Path("wide"), recipe)
    assert (resumed.train.channels_last, resumed.encoder.norm_momentum) == (channels_last, 0.1)


@pytest.mark.parametrize("name", ["run", "taught"])
@pytest.mark.parametrize("lost", ["exp_avg", "exp_avg_sq", "/step", "method.threshold", "ema/", "the step"])
def test_that_check_fails_when_any_state_is_lost(name, lost):
    checkpoint = latest_checkpoint(Path(name, "checkpoints"))
    for key, tensor in checkpoint.tensors.items():
        if key.endswith(lost) or key.startswith(lost):
            checkpoint.tensors[key] = torch.full_like(tensor, 1 / 3 if "threshold" in lost else 0)
    checkpoint.values["step"] -= lost == "the step"
    shutil.rmtree(Path(name, "checkpoints"))
    write_checkpoint(Path(name, "checkpoints"), checkpoint)
    with pytest.raises(AssertionError):
        assert_resumes(name)


def test_a_run_keeps_its_settings_when_its_shipped_recipe_has_changed(capsys):
    assert_resumes("run", "guidance.weak_rows=true", "data.framing=photo", "data.flip_vertical=true")
    kept = "data.framing=encoder, data.flip_vertical=false, train.ema_warmup=false, guidance.weak_rows=false"
    assert kept in capsys.readouterr().out
    with pytest.raises(vlssl.VlsslError, match=r"optimizer\.lr was 0\.001 and is now 0\.5"):
        train(read_recipe("run/recipe.yaml", ["optimizer.lr=0.5"]))


def test_a_new_run_is_not_let_off_those_changes():
    train(tiny_recipe("photos", "new", "optimizer.lr=1e-4"))
    with pytest.raises(vlssl.VlsslError, match=r"optimizer\.lr was"):
        train(tiny_recipe("photos", "new", "optimizer.lr=5e-5"))


def test_a_fit_is_reported_on_and_fitted_again():
    app(["report", "fit"], standalone_mode=False)
    assert "Labelled images" in Path("fit/report.html").read_text(encoding="utf-8")
    assert_stored_scores("fit")
    fresh = vlssl.fit("pool", encoders=["siglip"], device="cpu").predict("photos/test")
    assert [p.probabilities.argmax() for p in fresh] == [row.index(max(row)) for row in SCORES["fit"]]
    for source, options in [("fit", {}), ("pool", {"encoders": ["siglip"], "output": "fit"})]:
        vlssl.fit(source, device="cpu", **options)
        assert [p.probabilities.tolist() for p in vlssl.load("fit", "cpu").predict("photos/test")] == [
            pytest.approx(p.probabilities.tolist(), abs=1e-4) for p in fresh
        ]


def test_a_study_is_redrawn_and_goes_on_with_a_further_seed(capsys):
    stored = json.loads(Path("studies/study/results.json").read_text())["runs"]
    app(["study", "studies/study/results.json", "-o", "redrawn"], standalone_mode=False)
    assert "66.7 ± 0.0" in Path("redrawn/study/table.md").read_text(encoding="utf-8")
    Path("study.yaml").write_text(Path("study.yaml").read_text().replace("[0, 1]", "[0, 1, 2]"))
    capsys.readouterr()
    app(["study", "study.yaml", "-o", "studies"], standalone_mode=False)
    assert capsys.readouterr().out.count("Training timm") == 2
    runs = json.loads(Path("studies/study/results.json").read_text())["runs"]
    assert [{key: run[key] for key in old} for run, old in zip(runs, stored, strict=False)] == stored
    assert [run["status"] for run in runs] == ["done"] * 6
    optimizers = [read_record(Path("studies/runs", run["run"]))["recipe"]["optimizer"] for run in runs]
    assert [optimizer["decay_final_norm"] for optimizer in optimizers] == [False] * 6
    app(["study", "study.yaml", "-o", "studies"], standalone_mode=False)
    assert "Training timm" not in capsys.readouterr().out


def test_a_new_study_does_not_take_runs_from_before_a_setting_for_todays(capsys):
    shutil.copy("study.yaml", "another.yaml")
    arguments = [
        "study",
        "another.yaml",
        "data.framing=encoder",
        "data.flip=true",
        "-o",
        "studies",
        "--dry-run",
    ]
    app(arguments, standalone_mode=False)
    assert "Left: 4 runs" in capsys.readouterr().out
    app([*arguments, "optimizer.decay_final_norm=false"], standalone_mode=False)
    assert "Left: 0 runs" in capsys.readouterr().out
