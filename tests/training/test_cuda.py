"""What only a real CUDA GPU can show. `./run gpu-check` runs these, and its tiny form simulates one."""

import math
from contextlib import nullcontext

import pytest
import torch
from simulated_device import simulated
from tiny import tiny_recipe

from vlssl import load
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

VIT_B = ["encoder.name=timm:vit_base_patch16_224", "encoder.options={}", "encoder.image_size=224"]


@pytest.fixture(autouse=True)
def cuda(request):
    simulating = request.config.getoption("--simulate-cuda")
    if not simulating and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    with simulated("cuda") if simulating else nullcontext():
        yield


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("encoder", [VIT_B, ["encoder.name=wrn-16-2"]], ids=["vit", "cnn"])
def test_half_precision_stays_finite_with_token_edits(
    colour_photos, text_model, tmp_path, precision, encoder
):
    overrides = [
        *encoder,
        f"train.precision={precision}",
        "train.steps=30",
        "optimizer.lr=1e-4",
        "train.workers=2",
    ]
    overrides += [
        "token_edits.log_gradients=true",
        "guidance=on",
        f"text.model={text_model}",
        "optimizer.clip=1",
    ]
    result = train(tiny_recipe(colour_photos, tmp_path / "run", *overrides))
    rows = list(read_metrics(result.folder))
    assert all(math.isfinite(value) for row in rows for value in row.values() if value is not None)
    assert all(row["gradient_plain"] > 0 for row in rows if row["selected"])
    assert rows[-1]["loss_labelled"] < rows[0]["loss_labelled"]
    on_gpu, on_cpu = (load(result.folder, d).predict(colour_photos / "test") for d in ("cuda", "cpu"))
    assert [p.confidence for p in on_gpu] == pytest.approx([p.confidence for p in on_cpu], abs=1e-2)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("edits", ["on", "off"])
def test_the_cuda_graph_and_views_on_the_gpu_give_the_eager_losses(colour_photos, tmp_path, precision, edits):
    common = [f"token_edits={edits}", f"train.precision={precision}", "train.steps=8", "optimizer.name=sgd"]
    common += ["train.accumulate=2", "train.eval_every=3", "train.workers=2", "train.device_views=true"]
    runs = [
        train(tiny_recipe(colour_photos, tmp_path / r, *common, f"train.replay={r}")) for r in ("on", "off")
    ]
    replayed, eager = ([row["loss"] for row in read_metrics(run.folder)] for run in runs)
    assert replayed == pytest.approx(eager, abs=1e-3 if precision == "fp32" else 3e-2)


def test_compiled_blocks_give_the_same_losses(colour_photos, tmp_path):
    common = ["token_edits=on", "train.batch_size=16", "train.steps=8", "optimizer.name=sgd"]
    runs = [
        train(tiny_recipe(colour_photos, tmp_path / c, *common, f"train.compile={c}")) for c in ("on", "off")
    ]
    compiled, eager = ([row["loss"] for row in read_metrics(run.folder)] for run in runs)
    assert compiled == pytest.approx(eager, abs=1e-2)
