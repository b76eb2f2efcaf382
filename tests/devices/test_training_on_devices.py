"""Every method, and every part of the trainer, on the simulated devices."""

import math
import shutil

import pytest
import torch
from simulated_device import CARD, simulated
from tiny import same_weights, tiny_recipe, weights_of, write_photos

from vlssl.methods import METHODS
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

pytestmark = pytest.mark.usefixtures("common_cache")
# So that a method selects images, and reaches its later branches, within a few steps.
EARLY = {
    "threshold": 0.35,
    "abc_threshold": 0.35,
    "open_threshold": 0.2,
    "queue_batches": 1,
    "darp_warmup": 0.25,
    "darp_every": 1,
    "rotation_weight": 0.5,
}
CACHED = ["encoder.tune=frozen", "head.adapter=8", "encoder.cached_views=2"]
ALIGNED = "distillation=on alignment=on head.kind=text text.model={clip} probe.encoders=[{clip}]"


def train_on(device, photos, folder, *overrides):
    result = train(tiny_recipe(photos, folder, "train.steps=3", *overrides))
    assert result.summary.device == {"cuda": CARD, "mps": "mps"}[device.device.type]
    losses = [row["loss"] for row in read_metrics(folder)]
    assert losses and all(map(math.isfinite, losses))
    return result


@pytest.mark.parametrize("name", METHODS)
def test_every_method_trains_with_guidance_and_edits(device, colour_photos, text_model, tmp_path, name):
    overrides = [f"method.name={name}", "guidance=on", f"text.model={text_model}", "train.precision=auto"]
    method = tiny_recipe(colour_photos, tmp_path, *overrides).method
    overrides += [f"method.{key}={value}" for key, value in EARLY.items() if key in method.options]
    if method.kind.student_view == "strong":
        overrides.append("token_edits=on")
    train_on(device, colour_photos, tmp_path / "run", *overrides)


@pytest.mark.parametrize(
    "overrides",
    [
        "teacher.kind=supervised teacher.student=teacher method.debias=0.4",
        "teacher.kind=synthetic teacher.accuracy=0.7 history=on train.eval_every=1 train.ema=0.5",
        "method.name=fixmatch teacher.kind=synthetic teacher.accuracy=0.5 teacher.wrong_labels=correct "
        "history=on train.replay=true",
        "train.compare=true",
        "teacher.kind=probe head.init=probe probe.encoders=[{vit}]",
        "encoder.name={clip} encoder.weights=pretrained head.init=names guidance.weak_rows=true",
        "encoder.name={vit} encoder.weights=pretrained encoder.tune=lora train.gradient_checkpointing=true",
        "encoder.name=wrn-10-1 token_edits=on optimizer.name=sgd train.accumulate=2 train.eval_every=2",
        "train.device_views=true train.workers=1 train.batch_size=16 encoder.drop_path=0.2",
        "guidance.projector=held text.centre=true train.replay=true",
        "train.precision=fp16 optimizer.clip=1 token_edits.log_gradients=true",
        "train.select=best data.val={val} train.eval_every=1",
        f"{' '.join(CACHED)} head.init=fitted teacher=on guidance=on",
        f"{ALIGNED} method.name=supervised head.init=probe token_edits=on train.replay=true",
        "encoder.name=wrn-10-1 optimizer.name=soap train.steps=12",
    ],
)
def test_every_part_of_the_trainer_runs(device, colour_photos, vit, text_model, tmp_path, overrides):
    val = write_photos(tmp_path / "other", train=0, seed=1) / "test"
    settings = overrides.format(vit=vit, clip=text_model, val=val).split()
    if "guidance" in overrides:
        settings.append(f"text.model={text_model}")
    train_on(device, colour_photos, tmp_path / "run", *settings)


def test_a_run_resumes_exactly(device, colour_photos, tmp_path):
    settings = ["token_edits=on", "train.save_every=2", "train.ema=0.5", "encoder.drop_path=0.1"]
    whole = train_on(device, colour_photos, tmp_path / "whole", *settings).folder
    broken = shutil.copytree(whole, tmp_path / "broken")
    shutil.rmtree(broken / "model")
    max((broken / "checkpoints").iterdir()).unlink()
    train_on(device, colour_photos, broken, *settings)
    assert same_weights(whole, broken)


@pytest.mark.parametrize("name", [name for name, kind in METHODS.items() if vars(kind).get("replayable")])
def test_a_captured_step_trains_as_the_cpus_eager_one(colour_photos, text_model, tmp_path, name):
    settings = [f"method.name={name}", "guidance=on", f"text.model={text_model}", "optimizer.name=sgd"]
    settings += ["train.steps=3", "train.device_views=true"]
    if METHODS[name].student_view == "strong":
        settings.append("token_edits=on")
    eager = train(tiny_recipe(colour_photos, tmp_path / "eager", *settings, "train.device=cpu")).folder
    with simulated("cuda") as device:
        replayed = train_on(device, colour_photos, tmp_path / "replayed", *settings, "train.replay=true")
    assert device.replays == 3
    torch.testing.assert_close(weights_of(replayed.folder), weights_of(eager), atol=1e-5, rtol=0)
