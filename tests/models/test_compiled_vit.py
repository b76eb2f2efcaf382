"""The ViT that runs in OpenVINO, against the float32 one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import forks
import pytest
import torch

from vlssl.data.views import Preprocess
from vlssl.models import compiled_vit
from vlssl.models.compiled_vit import CompiledVit
from vlssl.models.encoders.plain import PlainEncoder
from vlssl.models.fast import Approximated
from vlssl.models.vit import Vit

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO is installed only on x86")

SHAPE = {"width": 64, "depth": 3, "heads": 2, "hidden": 96, "patch": 8, "eps": 1e-6}

ON_AN_OLD_PROCESSOR = f"""
import sys, torch
from vlssl.models.compiled_vit import CompiledVit
from vlssl.models.vit import Vit
torch.manual_seed(0)
vit, pixels = Vit(**{SHAPE}, tokens=17).requires_grad_(False), torch.randn(2, 3, 32, 32)
ours, exact = CompiledVit(vit)(pixels), vit(pixels)
print(float((ours - exact).norm() / exact.norm()), "reporting" in sys.modules)
"""
ACROSS_A_FORK = f"""
import os, signal, tempfile, torch
from vlssl.data.views import Preprocess
from vlssl.models.compiled_vit import CompiledVit
from vlssl.models.encoders.compact import CompactEncoder
from vlssl.models.frozen import EncoderSource, FrozenEncoder
from vlssl.models.vit import Vit
shape = {SHAPE} | dict(tokens=17)
preprocess = Preprocess(32, None, (0.5,) * 3, (0.5,) * 3, "bilinear")
encoder = CompactEncoder("tiny", shape, Vit(**shape).state_dict(), preprocess)
with tempfile.TemporaryDirectory() as folder:
    frozen, pixels = FrozenEncoder(EncoderSource(folder, None, lambda: encoder)), torch.rand(2, 3, 32, 32)
assert isinstance(frozen.runner("int8").net, CompiledVit)
before = frozen.runner("int8")(255 * pixels)
if not os.fork():
    signal.alarm(60)  # so that it cannot hang
    print(float((frozen.runner("int8")(255 * pixels) - before).norm() / before.norm()), flush=True)
    os._exit(0)
assert os.wait()[1] == 0
"""


def random_vit(leading=1, **changes):
    """Its biases, norms and layer scales are random too, so that none can be mixed up."""
    torch.manual_seed(0)
    vit = Vit(**SHAPE | changes, tokens=16 + leading, leading=leading).requires_grad_(False)
    for name, weight in vit.named_parameters():
        if weight.ndim == 1 or name.endswith(("scales", "start")):
            weight += 0.3 * torch.randn_like(weight)
    for block in vit.blocks:
        block.attn.qkv.weight *= 2  # so that attention is far from a plain mean
    return vit


def error(ours, exact):
    assert ours.shape == exact.shape and ours.dtype == torch.float32
    return float((ours - exact).norm() / exact.norm())


@pytest.mark.parametrize("leading", [0, 1, 3])
def test_features_are_close_for_any_number_of_images(leading):
    vit, pixels = random_vit(leading), torch.randn(3, 3, 32, 32)
    pairs = zip(CompiledVit(vit)(pixels), vit(pixels), strict=True)
    assert all(1e-4 < error(ours, exact) < 0.03 for ours, exact in pairs)


def test_each_blocks_tokens_are_close_at_another_image_size():
    vit, pixels = random_vit(), torch.randn(2, 3, 24, 40)
    ours, exact = CompiledVit(vit).states(pixels, 2), vit.states(pixels, 2)
    assert torch.equal(ours[0], exact[0]) and len(ours) == 3
    assert error(ours[1], exact[1]) < 0.02 and error(ours[2], exact[2]) < 0.02


def test_an_image_depends_neither_on_its_neighbour_nor_on_other_threads():
    compiled = CompiledVit(random_vit())
    batches = list(torch.randn(8, 2, 3, 32, 32))
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(compiled, batches))
    assert all(torch.equal(compiled(batch), ours) for batch, ours in zip(batches, together, strict=True))
    batches[0][1] *= 1000
    assert torch.equal(compiled(batches[0])[0], together[0][0])


@pytest.mark.parametrize(("heads", "is_compiled"), [(2, True), (4, False)])
def test_fast_uses_it_where_each_head_has_whole_groups_of_channels(heads, is_compiled):
    preprocess = Preprocess(32, None, (0.5,) * 3, (0.5,) * 3, "bilinear")
    encoder = PlainEncoder("tiny", "transformers", random_vit(heads=heads), preprocess)
    fast, pixels = Approximated(encoder, "int8"), 255 * torch.rand(2, 3, 32, 32)
    assert isinstance(fast.net, CompiledVit) == is_compiled
    assert 1e-4 < error(fast(pixels), encoder(pixels)) < 0.03


def test_it_is_close_with_only_avx2_and_loads_no_telemetry_and_writes_nothing(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (tmp_path / "reporting.py").touch()
    (tmp_path / "openvino_telemetry.py").write_text("import reporting\nraise ImportError")
    variables = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "HOME": str(home)}
    variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    printed = subprocess.check_output([sys.executable, "-c", ON_AN_OLD_PROCESSOR], env=os.environ | variables)
    relative_error, has_telemetry = printed.split()
    assert float(relative_error) < 0.02 and has_telemetry == b"False"
    assert not list(home.iterdir())


@pytest.mark.parametrize("is_broken", [False, True])
def test_without_a_working_openvino_fast_stays_in_pytorch(monkeypatch, capsys, is_broken):
    monkeypatch.setattr(compiled_vit, "_openvino", compiled_vit._openvino.__wrapped__)
    monkeypatch.setattr(compiled_vit, "find_spec", lambda name: is_broken or None)
    monkeypatch.setitem(sys.modules, "openvino", None)
    preprocess = Preprocess(32, None, (0.5,) * 3, (0.5,) * 3, "bilinear")
    encoder = PlainEncoder("tiny", "transformers", random_vit(), preprocess)
    fast, pixels = Approximated(encoder, "int8"), 255 * torch.rand(2, 3, 32, 32)
    assert not isinstance(fast.net, CompiledVit)
    assert 1e-4 < error(fast(pixels), encoder(pixels)) < 0.03
    assert ("OpenVINO could not be loaded" in capsys.readouterr().err) == is_broken


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_embeds_with_an_encoder_that_its_parent_has_used():
    done = forks.python("-c", ACROSS_A_FORK)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) < 0.03
