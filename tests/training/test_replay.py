"""The step that a CUDA graph replays, checked without a GPU. test_cuda.py has the real graph."""

import itertools
import shutil

import pytest
import torch
from tiny import TIMM_VIT, same_weights, tiny_recipe, tiny_vit, weights_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from vlssl import VlsslError
from vlssl.methods import METHODS
from vlssl.models.encoders import load_encoder
from vlssl.models.tuning import compile_blocks
from vlssl.objective.loss import Objective
from vlssl.runtime import processes
from vlssl.training import build, replay
from vlssl.training.hidden_labels import make_split
from vlssl.training.metrics import read_metrics
from vlssl.training.precision import choose_precision
from vlssl.training.run import train
from vlssl.training.run_data import read_run_data
from vlssl.training.step import eager_backward, take_step

pytestmark = pytest.mark.usefixtures("common_cache")
MATCHES = ["fixmatch", "flexmatch", "freematch", "softmatch"]
CPU = torch.device("cpu")


class Trace(TorchDispatchMode):
    """Notes each operation with its tensors. As in a CUDA graph, a replay reuses the same memory."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        if torch.Tag.inplace_view not in operation.tags:  # those only change what Python knows of a tensor
            call = (operation, arguments, options or {}, result)
            self.calls.append(tree_map_only(torch.Tensor, torch.Tensor.detach, call))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, result in self.calls:
            again = operation(*arguments, **options)
            for fixed, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(fixed, torch.Tensor) and fixed.data_ptr() != new.data_ptr():
                    fixed.copy_(new)

    def outline(self):
        """The operations, with the shapes and the plain values that they were given."""
        return [
            (
                operation,
                [(x.shape, x.dtype) if isinstance(x, torch.Tensor) else x for x in tree_leaves(given)],
            )
            for operation, *given, _ in self.calls
        ]


@pytest.fixture
def traced(monkeypatch):
    """Runs take the replayed path on the CPU, with a trace for the graph. Gives the list of traces."""
    traces, obstacle = [], replay.why_not_replayable

    def record(work, device):
        work()
        with Trace() as trace:
            work()
        traces.append(trace)
        return trace.replay

    monkeypatch.setattr(replay, "capture_graph", record)
    monkeypatch.setattr(
        replay, "why_not_replayable", lambda losses, _, more: obstacle(losses, torch.device("cuda"), more)
    )
    monkeypatch.setattr(build, "compile_blocks", lambda *_, **__: None)
    return traces


def assembled(photos, folder, *overrides):
    recipe = tiny_recipe(photos, folder, *overrides)
    split = make_split(recipe.data, 0, read_run_data(recipe.data))
    return build.build_trainer(recipe, split, folder, CPU, False, lambda: None)


@pytest.fixture(scope="module")
def teacher(colour_photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", f"{folder}-cache")
        train(tiny_recipe(colour_photos, folder, "method.name=supervised"))
    return ["teacher.kind=model", f"teacher.path={folder}"]


@pytest.mark.parametrize(
    ("method", "guided", "edited", "taught"), list(itertools.product(MATCHES, *[[0, 1]] * 3))
)
def test_the_step_reads_nothing_and_is_the_same_for_every_batch(
    traced, colour_photos, text_model, vit, teacher, tmp_path, method, guided, edited, taught
):
    """A meta tensor has a shape and no values, so any read, or any shape that depends on a value, fails."""
    overrides = [f"method.name={method}", "train.replay=true", "encoder.drop_path=0.1", *teacher * taught]
    overrides += [f"encoder.name={vit}"] * (
        method in ("freematch", "softmatch")
    )  # transformers' ViT, as MAE is
    overrides += guided * [f"guidance.weak_rows={not taught}", f"text.model={text_model}"]
    parts = assembled(colour_photos, tmp_path, *overrides, *edited * ["token_edits.log_gradients=true"])
    objective, outlines = parts.state.objective.train().to("meta"), []
    for step in (1, 2):
        batch = parts.batches[step].to(torch.device("meta"))
        with Trace() as trace:
            objective(batch).loss.backward()
        objective.zero_grad()
        made = [x for *_, result in trace.calls for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        assert {x.device.type for x in made if x.numel()} == {"meta"}
        outlines.append(trace.outline())
    assert outlines[0] == outlines[1]


def test_that_check_fails_for_the_step_that_skips(colour_photos, tmp_path):
    parts = assembled(colour_photos, tmp_path)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match="meta tensors"):
        patch.setattr("vlssl.objective.forward_passes.SharedGenerators.__init__", lambda *_: None)
        patch.setattr("vlssl.objective.forward_passes.SharedGenerators._swap", lambda *_: None)
        parts.state.objective.to("meta")(parts.batches[1].to(torch.device("meta")))


@pytest.mark.parametrize(
    "overrides",
    [
        ["method.name=fixmatch", "method.threshold=0.4", "token_edits.perturb_direction=random"],
        ["method.name=flexmatch", "method.threshold=0.4", "train.accumulate=2", "optimizer.clip=0.5"],
        ["method.name=freematch", "guidance.weak_rows=true", "method.debias=0.4", "train.ema=0.5"],
        ["method.name=softmatch", "token_edits=on", "teacher.steps=3", "encoder.tune=lora"],
        ["encoder.name=wrn-10-1", "token_edits=on", "train.eval_every=2"],
    ],
    ids=" ".join,
)
def test_a_replayed_run_is_the_eager_one(traced, colour_photos, text_model, tmp_path, overrides):
    common = [
        *overrides,
        "guidance=on",
        f"text.model={text_model}",
        "train.precision=fp64",
        "train.device=cpu",
    ]
    eager = train(tiny_recipe(colour_photos, tmp_path / "eager", *common)).folder
    assert not traced
    replayed = train(tiny_recipe(colour_photos, tmp_path / "replayed", *common, "train.replay=true")).folder
    assert len(traced) == 1 + ("teacher.steps=3" in overrides)
    torch.testing.assert_close(weights_of(replayed), weights_of(eager), atol=1e-6, rtol=0)
    for ours, expected in zip(read_metrics(replayed), read_metrics(eager), strict=True):
        assert ours == pytest.approx(expected, abs=1e-5)
    assert any(row["selected"] for row in read_metrics(replayed))


def test_a_replayed_run_resumes_bit_for_bit(traced, colour_photos, tmp_path):
    common = ["train.replay=true", "train.device_views=true", "token_edits=on", "encoder.drop_path=0.3"]
    common += ["train.save_every=2", "train.eval_every=1", "train.accumulate=2", "train.device=cpu"]
    whole = train(tiny_recipe(colour_photos, tmp_path / "whole", *common)).folder
    broken = shutil.copytree(whole, tmp_path / "broken")
    shutil.rmtree(broken / "model")
    max((broken / "checkpoints").iterdir()).unlink()
    train(tiny_recipe(colour_photos, broken, *common))
    assert len(traced) == 2 and same_weights(whole, broken)
    assert list(read_metrics(whole)) == list(read_metrics(broken))


def test_a_replayed_run_stops_on_nan(traced, colour_photos, tmp_path, monkeypatch):
    def poison(objective, batch):
        if batch.step == 2:
            objective.model.head.bias.data.fill_(torch.nan)

    monkeypatch.setattr(Objective, "before_step", poison)
    with pytest.raises(VlsslError, match="nan at step 3"):
        train(tiny_recipe(colour_photos, tmp_path / "run", "train.replay=true"))
    assert traced


def test_what_cannot_be_replayed_runs_eagerly_and_says_so_once(colour_photos, tmp_path, capsys, monkeypatch):
    train(tiny_recipe(colour_photos, tmp_path / "run", "train.replay=true", "train.device=cpu"))
    assert capsys.readouterr().out.count("runs eagerly: it needs an NVIDIA GPU") == 1
    cuda = torch.device("cuda")
    assert {name for name, kind in METHODS.items() if not replay.why_not_replayable([kind], cuda)} == {
        *MATCHES,
        "supervised",
        "supervised_strong",
    }
    assert "checkpointing" in replay.why_not_replayable(
        [METHODS["fixmatch"]], cuda, checkpoints_gradients=True
    )
    monkeypatch.setattr(processes, "count", lambda: 2)
    assert "several processes" in replay.why_not_replayable([METHODS["fixmatch"]], cuda)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_blocks_compile_whole_and_once_for_each_kind_of_pass(library, tmp_path):
    """Twelve blocks with twelve drop rates share two graphs: one is for the first, which drops nothing."""
    from transformers import ViTConfig

    if library == "timm":
        request = TIMM_VIT | {"options": TIMM_VIT["options"] | {"depth": 12}}
    else:
        request = {"name": tiny_vit(tmp_path), "weights": "random"}
        ViTConfig.from_pretrained(tmp_path, num_hidden_layers=12).save_pretrained(tmp_path)
    encoder, graphs, runs = load_encoder(**request, drop_path=0.5).train(), [], []

    def counting(graph, inputs):
        graphs.append(graph)
        return lambda *given: runs.append(graph) or graph(*given)

    torch.compiler.reset()
    compile_blocks(encoder, fixed_shapes=True)
    pixels = torch.rand(8, *encoder.blank().shape[1:]) * 255
    with torch.compiler.set_stance(force_backend=counting):
        features = [encoder(pixels), encoder(pixels)]
        encoder(pixels).sum().backward()
    assert len(graphs) == 2 and len(runs) == 3 * 12  # a break would make more graphs, and more runs
    assert not torch.equal(*features)


def test_nothing_on_the_device_is_float64_or_needs_cuda(colour_photos, text_model, tmp_path, monkeypatch):
    """What Apple's MPS asks of a step, as far as a CPU can tell."""
    with pytest.raises(VlsslError, match="no float64"):
        choose_precision("fp64", torch.device("mps"))
    assert choose_precision("auto", torch.device("mps")) == "fp32"
    for name, method in METHODS.items():
        overrides = [
            f"method.name={name}",
            "guidance=on",
            f"text.model={text_model}",
            "train.device_views=true",
        ]
        overrides += ["token_edits=on"] * (method.student_view == "strong")
        parts = assembled(colour_photos, tmp_path, *overrides, "train.ema=0.5")
        state = parts.state
        with monkeypatch.context() as patch, Trace() as trace:
            for call in ("current_stream", "synchronize", "manual_seed", "get_rng_state", "current_device"):
                patch.setattr(torch.cuda, call, None)
            batch = iter([parts.batches[0].to(CPU)])
            take_step(state, eager_backward(state, state.objective.train(), 1), batch, 1, 1.0)
        assert torch.float64 not in {getattr(x, "dtype", None) for x in tree_leaves(trace.calls)}, name
