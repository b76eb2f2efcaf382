"""The headline recipe, end to end from image files, beside USB's own loop. `./run gpu-check speed` runs it.

Every loop starts from random weights. Every unlabelled image is selected, so no loop skips any work.
USB has no text guidance, which only flatters it.
"""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.gpu import usb_loop
from benchmarks.gpu.meter import Measured, Meter
from benchmarks.training.callbacks import train_with_callbacks
from benchmarks.usb import package
from vlssl.runtime.errors import VlsslError
from vlssl.text import bank

USB, EAGER, REPLAYED, EDITED = "USB", "eager", "replayed", "replayed with edits"
_REPLAY = ["train.replay=true", "train.device_views=true"]
LOOPS = {USB: [], EAGER: [], REPLAYED: _REPLAY, EDITED: [*_REPLAY, "token_edits=on"]}
VIT_B16 = {"img_size": 224, "patch_size": 16, "embed_dim": 768, "depth": 12, "num_heads": 12}
TEXT_WIDTH = 512  # of CLIP's embeddings

Figures = dict[str, Any]  # what `Meter` measured of one loop in one round


@dataclass(frozen=True)
class Workload:
    """What every loop is given. For a fair comparison, `encoder` and `usb_shape` are one architecture."""

    folder: Path  # with train/ and test/, each with a folder of images for each class
    usb_home: Path  # where semilearn is installed
    workers: int
    encoder: str
    usb_shape: dict[str, int] = field(default_factory=VIT_B16.copy)
    batch: int = 32
    warm_steps: int = 120
    timed_steps: int = 300


def _run_usb(work: Workload, meter: Meter) -> None:
    if not package.is_installed(work.usb_home):
        raise VlsslError(f"{work.usb_home} lacks semilearn. Run `./run gpu-check prepare` with a network.")
    package.make_importable(work.usb_home)
    usb_loop.run(str(work.folder), work.usb_shape, work.batch, work.workers, meter)


def _run_ours(work: Workload, meter: Meter, overrides: list[str], output: Path) -> None:
    settings = [
        f"data.source={work.folder}",
        f"output={output}",
        "method.initial_threshold=0",
        f"encoder.name={work.encoder}",
        "encoder.weights=random",
        f"encoder.image_size={work.usb_shape['img_size']}",
        f"train.batch_size={work.batch}",
        f"train.workers={work.workers}",
    ]
    # Random text embeddings cost a step the same time as real ones, and need no download.
    with patch.object(bank, "embed_texts", lambda model, texts, **_: torch.randn(len(texts), TEXT_WIDTH)):
        train_with_callbacks("food101_404", [*settings, *overrides], meter.before_step, meter.after_step)


def measure(name: str, work: Workload, scratch: Path) -> Figures:
    """Time one of `LOOPS`. It patches the libraries, so it needs a process of its own."""
    meter = Meter(work.warm_steps, work.timed_steps)
    try:
        if name == USB:
            _run_usb(work, meter)
        else:
            _run_ours(work, meter, LOOPS[name], scratch / "run")
    except Measured as measured:
        return measured.args[0]
    raise VlsslError(f"The loop {name!r} ended before it was measured. Lower --steps.")


def median_of(rounds: list[dict[str, Figures]], name: str, key: str) -> float | None:
    """The median of one loop's figure, or None if no round has it."""
    values = [taken[name][key] for taken in rounds if taken.get(name, {}).get(key) is not None]
    return median(values) if values else None


def median_ratio(rounds: list[dict[str, Figures]], name: str, other: str, key: str) -> float | None:
    """The median of a figure's ratio between two loops, over the rounds in which both have it."""
    pairs = [(taken.get(name, {}).get(key), taken.get(other, {}).get(key)) for taken in rounds]
    ratios = [ours / theirs for ours, theirs in pairs if ours and theirs]
    return median(ratios) if ratios else None
