"""What the methods on the open interface promise. tests/training/test_processes.py adds two processes."""

import ast
import inspect
import math
import re
import shutil

import pytest
import torch
from tiny import same_weights, tiny_recipe, weights_of

from vlssl import VlsslError, methods
from vlssl.training.checkpoints import latest_checkpoint
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import read_recipe, resolved
from vlssl.training.run import train

LOW = "method.threshold=0.4"
# Settings under which every part of a method is at work within a few steps.
TWELVE = {
    "mean_teacher": [],
    "vat": [],
    "uda": [LOW, "method.annealing=log"],
    "mixmatch": [],
    "remixmatch": [],
    "adamatch": [],
    "defixmatch": [LOW],
    "comatch": [LOW, "method.queue_batches=1"],
    "simmatch": [LOW],
    "abc": [LOW, "method.abc_threshold=0.4"],
    "darp": [LOW, "method.darp_warmup=0.25", "method.darp_every=2"],
    "iomatch": [LOW, "method.open_threshold=0.2", "train.steps=12"],
}
CACHED = ["encoder.tune=frozen", "head.adapter=8", "encoder.cached_views=2"]


def assert_every_term_works(folder):
    rows = list(read_metrics(folder))
    assert all(math.isfinite(row["loss"]) for row in rows)
    assert [name for name in rows[0] if name.startswith("loss") and not any(row[name] for row in rows)] == []
    assert {"loss_labelled", "loss_unlabelled"} < rows[0].keys()
    return rows


@pytest.mark.parametrize("name", TWELVE)
def test_it_is_one_short_file_on_the_public_interface(name):
    source = inspect.getsource(inspect.getmodule(methods.METHODS[name]))
    without_docstrings = re.sub(r'(?s)""".*?"""\n', "", source)
    assert len(without_docstrings.splitlines()) < 100
    public = {*vars(methods.Step), *methods.Step.__annotations__} - {"batch", "activation_maps"}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("vlssl") for alias in node.names)
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("vlssl")):
            assert node.module == "vlssl.methods" and {alias.name for alias in node.names} <= {
                *methods.__all__
            }
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "step":
            assert node.attr in public


@pytest.mark.parametrize("name", TWELVE)
def test_it_takes_guidance_and_resumes_exactly(colour_photos, text_model, tmp_path, name):
    settings = [f"method.name={name}", *TWELVE[name], "guidance=on", f"text.model={text_model}"]
    settings += ["train.save_every=2", "train.device=cpu", "train.ema=0.5", "encoder.drop_path=0.1"]
    whole = train(tiny_recipe(colour_photos, tmp_path / "whole", *settings)).folder
    broken = shutil.copytree(whole, tmp_path / "broken")
    shutil.rmtree(broken / "model")
    max((broken / "checkpoints").iterdir()).unlink()
    assert latest_checkpoint(broken / "checkpoints").values["step"] == len(list(read_metrics(whole))) - 2
    train(tiny_recipe(colour_photos, broken, *settings))
    assert same_weights(whole, broken)
    assert assert_every_term_works(whole) == list(read_metrics(broken))
    ends = [latest_checkpoint(run / "checkpoints").tensors for run in (whole, broken)]
    torch.testing.assert_close(*ends, rtol=0, atol=0)


@pytest.mark.parametrize("name", TWELVE)
def test_it_learns_from_cached_features(colour_photos, tmp_path, name):
    settings = [f"method.name={name}", *TWELVE[name], *CACHED, "train.steps=30", "optimizer.lr=0.02"]
    result = train(tiny_recipe(colour_photos, tmp_path / "run", *settings, "train.batch_size=6"))
    assert_every_term_works(result.folder)
    assert result.summary.test.accuracy == 1


@pytest.mark.parametrize("name", TWELVE)
def test_it_runs_in_mixed_precision_with_all_that_it_allows(colour_photos, tmp_path, name):
    settings = [f"method.name={name}", *TWELVE[name], "train.precision=bf16", "train.accumulate=2"]
    if methods.find_method(name).student_view == "strong":
        settings += ["token_edits=on", "teacher.kind=synthetic", "teacher.accuracy=0.7", "method.debias=0.4"]
    assert_every_term_works(train(tiny_recipe(colour_photos, tmp_path / "run", *settings)).folder)


@pytest.mark.parametrize(
    ("top", "base", "key"),
    [("abc", "remixmatch", "alpha"), ("abc", "mean_teacher", "ramp"), ("darp", "freematch", "momentum")],
)
def test_a_method_on_top_that_is_switched_off_is_its_base(colour_photos, tmp_path, top, base, key):
    """ABC's copy of the head predicts, so only the encoder is compared."""
    common = [f"method.{key}=0.3", "train.precision=fp64", "optimizer.name=sgd"]
    off = {"abc": "method.abc_weight=0", "darp": "method.darp_warmup=1"}[top]
    stack = [f"method.name={top}", f"method.base={base}", off]
    runs = [
        weights_of(train(tiny_recipe(colour_photos, tmp_path / name, *own, *common)).folder)
        for name, own in {"top": stack, "base": [f"method.name={base}"]}.items()
    ]
    torch.testing.assert_close(*({k: v for k, v in run.items() if "encoder" in k} for run in runs))


def test_the_keys_of_a_method_on_top_are_its_own_and_its_bases(tmp_path):
    path = tmp_path / "r.yaml"
    path.write_text("data: {source: x}\nencoder: {name: y}\nmethod: {name: abc, threshold: 0.7}")
    first = resolved(read_recipe(path))["method"]
    assert (first["base"], first["threshold"], first["abc_threshold"]) == ("fixmatch", 0.7, 0.95)
    second = resolved(read_recipe(path, ["method.base=softmatch"]))["method"]
    assert "threshold" not in second and second["n_sigma"] == 2
    for setting, message in {
        "method.base=fixmach": "method.base 'fixmach' is no method. Did you mean 'fixmatch'",
        "method.base=abc": "both have the key",
        "method.n_sigma=1": "n_sigma is no setting",
        "method.threshold=2": "threshold cannot be",
    }.items():
        with pytest.raises(VlsslError, match=message):
            read_recipe(path, [setting])
    with pytest.raises(VlsslError, match="needs a method that trains a strong view"):
        read_recipe(path, ["method.base=vat", "token_edits=on"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["method.name=remixmatch", "method.rotation_weight=1", *CACHED], "cannot be rotated"),
        (["method.name=darp", "method.darp_shares=[1,2]"], "must have 3 numbers"),
        (["method.name=darp", "method.base=supervised"], "its base has none"),
    ],
)
def test_settings_that_cannot_work_are_refused(colour_photos, tmp_path, settings, message):
    with pytest.raises(VlsslError, match=message):
        train(tiny_recipe(colour_photos, tmp_path / "run", *settings))
