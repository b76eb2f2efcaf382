"""The speed and memory of our training step beside USB's, on one ViT with random weights.

    python -m benchmarks.training.step --batch 4 --rounds 3      # on a CPU
    python -m benchmarks.training.step --batch 128 --rounds 7    # on a GPU

The method is FreeMatch with text guidance, with as many unlabelled as labelled images. USB's step puts the
labelled, weak and strong views in one batch, and runs forward and backward through all three. Here both steps
share the network, the losses, the precision and the optimiser, so only the passes differ.
"""

import argparse
import ctypes
import itertools
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.recording import Recorder, benchmark_parser
from vlssl.data.batches import Batch
from vlssl.inference.classifier import Classifier
from vlssl.methods import Setup, Targets
from vlssl.methods.freematch import FreeMatch
from vlssl.models.encoders import Encoder, load_encoder
from vlssl.models.heads import LinearHead
from vlssl.models.tuning import checkpoint_blocks, compile_blocks
from vlssl.objective.loss import Objective, StepOutput
from vlssl.objective.terms.text_guidance import Guidance
from vlssl.objective.token_edits import TokenEdits
from vlssl.runtime import processes
from vlssl.training.optimiser import build_optimiser
from vlssl.training.precision import autocast_type, choose_precision
from vlssl.training.recipe.settings import OptimizerSettings
from vlssl.training.state import TrainState
from vlssl.training.step import eager_backward, take_step

CLASSES = 101
TEXT_WIDTH = 512
PATCH_SIDE = 16
GPU_STEPS = 5  # are timed together, since one is too short
VIEWS = ("labelled", "weak", "strong")
USB, ALL, HALF, EDITED = "USB", "all selected", "half selected", "all selected, token edits"


class FixedSelection(FreeMatch):
    """FreeMatch that selects every `stride`-th unlabelled image, so that the selected share is known."""

    stride = 1

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        labels = super().select(probs, index, step).labels
        return Targets(labels, (index % self.stride == 0).to(probs.dtype))


class OneBatchObjective(Objective):
    """The same loss, from one pass over all three views, as USB computes it."""

    def forward(self, batch: Batch) -> StepOutput:
        assert self.guidance is not None
        features = self.model.features([torch.cat([batch.views[view] for view in VIEWS])])
        labelled, weak, strong = self.model.head(features).chunk(3)
        targets = self.method.select(weak.detach().softmax(1), batch.index, batch.step)
        loss = F.cross_entropy(labelled, batch.labels) + self.method.loss(strong, targets, batch.step)

        labelled_features, _, strong_features = features.chunk(3)
        guidance_terms = self.guidance(
            torch.cat([labelled_features, strong_features]),
            torch.cat([batch.labels, targets.labels]),
            torch.cat([torch.ones_like(targets.weights), targets.weights]),
        )
        terms = guidance_terms | self.method.extra_losses(strong, targets)
        return StepOutput(loss + sum(terms.values()), {})


def random_batch(encoder: Encoder, size: int) -> Batch:
    shape = (size, *encoder.blank().shape[1:])
    views = {view: torch.randint(256, shape, dtype=torch.uint8) for view in VIEWS}
    draws = {"keys": torch.rand(size, 4, (shape[-1] // PATCH_SIDE) ** 2), "noise": torch.zeros(size, 0)}
    return Batch(0, 1, torch.randint(CLASSES, (size,)), torch.arange(size), views, draws)


def build_steps(
    options: argparse.Namespace, device: torch.device, precision: str
) -> dict[str, Callable[[], object]]:
    """Each variant's step. All of them update the same network."""
    encoder = load_encoder(options.encoder, weights="random")
    encoder.autocast = autocast_type(precision)
    if options.checkpointing:
        checkpoint_blocks(encoder)
    if options.compile:
        compile_blocks(encoder)
    model = Classifier([encoder], LinearHead(encoder.width, CLASSES), [str(c) for c in range(CLASSES)])
    guidance = Guidance(torch.randn(CLASSES, TEXT_WIDTH), encoder.width)

    def objective(kind: type[Objective], stride: int = 1, edits: TokenEdits | None = None) -> Objective:
        method = FixedSelection(Setup(CLASSES, options.batch, 1000, options.batch))
        method.stride = stride
        return kind(model, method, guidance=guidance, edits=edits).to(device).train()

    objectives = {
        USB: objective(OneBatchObjective),
        ALL: objective(Objective),
        HALF: objective(Objective, stride=2),
        EDITED: objective(Objective, edits=TokenEdits(encoder.width)),
    }
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
    optimiser = build_optimiser(objectives[USB], OptimizerSettings())
    state = TrainState(objectives[USB], model, optimiser, scaler, "")
    batches = itertools.repeat(random_batch(encoder, options.batch).to(device))
    return {
        name: partial(take_step, state, eager_backward(state, variant, 1), batches, 1, None)
        for name, variant in objectives.items()
    }


def measure_on_gpu(step: Callable[[], object]) -> tuple[float, int]:
    """A step's seconds, and the peak of allocated bytes."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    for _ in range(GPU_STEPS):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / GPU_STEPS, torch.cuda.max_memory_allocated()


def measure_on_cpu(step: Callable[[], object]) -> tuple[float, int]:
    """A step's CPU seconds, and the peak of the process's resident bytes. This needs Linux and glibc."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start = time.process_time()
    step()
    seconds = time.process_time() - start
    (peak_kib,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return seconds, 1024 * int(peak_kib)


def main() -> None:
    parser = benchmark_parser("training.step", __doc__)
    parser.add_argument("--encoder", default="timm:vit_base_patch16_224")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--checkpointing", action="store_true")
    options = parser.parse_args()
    recorder = Recorder(options)
    torch.manual_seed(0)
    device = processes.start()
    precision = choose_precision(options.precision, device)
    steps = build_steps(options, device, precision)
    measure = measure_on_gpu if device.type == "cuda" else measure_on_cpu
    clock = "seconds" if device.type == "cuda" else "CPU seconds"

    for step in steps.values():  # to warm up
        measure(step)
    trials = []
    for _ in range(options.rounds):
        figures: dict[str, float] = {}
        seconds = {}
        for name, step in steps.items():
            seconds[name], peak_bytes = measure(step)
            figures |= {f"{name}: {clock}": seconds[name], f"{name}: peak GiB": peak_bytes / 2**30}
        figures |= {f"{name}: speed over USB's": seconds[USB] / seconds[name] for name in (ALL, HALF)}
        trials.append(figures | {"cost of token edits": seconds[EDITED] / seconds[ALL]})

    switches = [name for name in ("compile", "checkpointing") if getattr(options, name)]
    machine = recorder.header["card"] or "CPU"
    entry = ", ".join([machine, options.encoder, f"batch {options.batch}", precision, *switches])
    recorder.record(entry, trials, seeds=[0])


if __name__ == "__main__":
    main()
