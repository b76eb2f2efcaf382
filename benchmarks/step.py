"""Our training step against USB's, on one ViT with random weights, as ratios of interleaved runs.

    python benchmarks/step.py --batch 8

USB's step puts the labelled, weak and strong views in one batch, forward and backward through all three.
Here both steps share the network, the losses, the precision and the optimiser, so only the passes differ.
"""

import argparse
import ctypes
import itertools
import re
import time
from pathlib import Path
from statistics import median

import torch
import torch.nn.functional as F

from vlssl.data.batches import Batch
from vlssl.inference.classifier import Classifier
from vlssl.methods import Setup, Targets
from vlssl.methods.freematch import FreeMatch
from vlssl.models.encoders import load_encoder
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


class EveryNth(FreeMatch):
    """FreeMatch, with the selection fixed so that its share is known."""

    nth = 1

    def select(self, probs, index, step):
        return Targets(super().select(probs, index, step).labels, (index % self.nth == 0).to(probs.dtype))


class OneBatch(Objective):
    def forward(self, batch):
        features = self.model.features([torch.cat([batch.views[v] for v in ("labelled", "weak", "strong")])])
        labelled, weak, strong = self.model.head(features).chunk(3)
        targets = self.method.select(weak.detach().softmax(1), batch.index, batch.step)
        loss = F.cross_entropy(labelled, batch.labels) + self.method.loss(strong, targets, batch.step)
        rows = torch.cat(features.chunk(3)[::2])
        weights = torch.cat([torch.ones_like(targets.weights), targets.weights])
        terms = self.guidance(rows, torch.cat([batch.labels, targets.labels]), weights)
        return StepOutput(loss + sum((terms | self.method.extra_losses(strong, targets)).values()), {})


def measure(step, device):
    """Seconds and peak bytes. On a CPU the latter is the process's resident size, which needs Linux."""
    if device.type == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        for _ in range(5):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / 5, torch.cuda.max_memory_allocated()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    step()
    seconds = time.perf_counter() - start
    return seconds, 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="timm:vit_base_patch16_224")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--checkpointing", action="store_true")
    args = parser.parse_args()

    device = processes.start()
    precision = choose_precision(args.precision, device)
    encoder = load_encoder(args.encoder, weights="random")
    encoder.autocast = autocast_type(precision)
    if args.checkpointing:
        checkpoint_blocks(encoder)
    if args.compile:
        compile_blocks(encoder)
    model = Classifier([encoder], LinearHead(encoder.width, CLASSES), [str(c) for c in range(CLASSES)])
    guidance = Guidance(torch.randn(CLASSES, 512), encoder.width)
    shape = (args.batch, *encoder.blank().shape[1:])
    views = {name: torch.randint(256, shape, dtype=torch.uint8) for name in ("labelled", "weak", "strong")}
    draws = {"keys": torch.rand(args.batch, 4, (shape[-1] // 16) ** 2), "noise": torch.zeros(args.batch, 0)}
    labels, index = torch.randint(CLASSES, (args.batch,)), torch.arange(args.batch)
    batch = Batch(0, 1, labels, index, views, draws).to(device)

    def objective(kind, nth=1, edits=None):
        method = EveryNth(Setup(CLASSES, args.batch, 1000, args.batch))
        method.nth = nth
        return kind(model, method, guidance=guidance, edits=edits).to(device).train()

    learners = {
        "USB's": objective(OneBatch),
        "ours, all selected": objective(Objective),
        "ours, half selected": objective(Objective, nth=2),
        "ours, all selected, token edits": objective(Objective, edits=TokenEdits(encoder.width)),
    }
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
    state = TrainState(
        learners["USB's"], model, build_optimiser(learners["USB's"], OptimizerSettings()), scaler, ""
    )
    taken = {name: [] for name in learners}
    for _ in range(args.rounds + 1):  # the first round warms up
        for name, module in learners.items():
            taken[name].append(
                measure(
                    lambda m=module: take_step(
                        state, eager_backward(state, m, 1), itertools.repeat(batch), 1, None
                    ),
                    device,
                )
            )

    def ratio(slow, fast):
        ratios = [a[0] / b[0] for a, b in zip(taken[slow][1:], taken[fast][1:], strict=True)]
        return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    where = (
        torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    )
    print(f"{vars(args)}, {precision}, {where}")
    for name, runs in taken.items():
        seconds, peak = (median(column) for column in zip(*runs[1:], strict=True))
        print(
            f"{name:32} {seconds:8.4f} s  {peak / 2**30:6.2f} GiB  speed against USB's", ratio("USB's", name)
        )
    print("cost of token edits", ratio("ours, all selected, token edits", "ours, all selected"))


if __name__ == "__main__":
    main()
