"""The accuracy and speed of one of USB's CIFAR-10 configs, through USB's own trainer and ours, on the CPU.

    python -m benchmarks.usb.parity USB/config/classic_cv/freematch/freematch_cifar10_40_0.yaml FOLDER

FOLDER stands in for CIFAR-10. It has train/ and test/, with a folder of images for each class, of one size.
The config is shortened by SHORTENING. Any key=value after FOLDER, in USB's vocabulary, changes it further
for both trainers.

semilearn comes from PyPI, and runs its own loop, loaders and views. It draws each seed's labels, and we read
its file of indices. Every run is a fresh process with the same threads, and the trainers take turns. USB gets
the number of workers that is fastest in a short trial. A speed includes loading, and leaves out the first
steps and the evaluation, which comes only at the end.
"""

import argparse
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context, set_start_method
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torchvision
import yaml

from benchmarks.recording import Recorder, Trial, benchmark_parser
from benchmarks.training.callbacks import train_with_callbacks
from benchmarks.usb import package
from vlssl.readers.reading import read_data
from vlssl.runtime.cores import cores
from vlssl.storage.files import cache_folder

SHORTENING = {
    "num_train_iter": 200,
    "epoch": 1,
    "batch_size": 16,
    "uratio": 3,
    "img_size": 16,
    "num_labels": 100,
    # The moving averages get a shorter memory, or they would never leave their starting values.
    "ema_m": 0.97,
    "ema_p": 0.97,
}
NORM_MOMENTUM = 0.03  # BatchNorm's, for the same reason. USB has no key for it.
UNTIMED_STEPS = 3
OUR_VARIANTS = {"vlssl": [], "vlssl in float32": ["train.precision=fp32"]}


@dataclass(frozen=True)
class Job:
    """What both trainers are given."""

    config: Path
    changes: dict[str, Any]  # to the config, in USB's vocabulary
    folder: Path
    usb: Path  # where semilearn is installed
    scratch: Path
    threads: int

    def changed(self, **changes: Any) -> Self:
        """With further changes, and with one evaluation at the end."""
        changes = self.changes | changes
        return replace(self, changes=changes | {"num_eval_iter": changes["num_train_iter"]})


class Outcome(NamedTuple):
    accuracy: float  # in percent
    steps_per_second: float
    precision: str


def steps_per_second(starts: list[float]) -> float:
    """From the time at which each step began."""
    timed = starts[UNTIMED_STEPS:]
    return (len(timed) - 1) / (timed[-1] - timed[0])


def _serve_folder_as_cifar10(folder: Path) -> None:
    """Give USB the images in memory, as torchvision would, and in our reader's order."""
    data = read_data(str(folder))

    def cifar10(root: str, train: bool, download: bool) -> SimpleNamespace:
        images = data.train if train else data.test
        pixels = np.stack([np.asarray(images.open(index)) for index in range(len(images))])
        return SimpleNamespace(data=pixels, targets=images.labels.tolist())

    torchvision.datasets.CIFAR10 = cifar10


def run_usb(job: Job) -> Outcome:
    package.make_importable(job.usb)
    import semilearn
    from semilearn.datasets import utils

    set_start_method("fork", force=True)  # as its loaders have when train.py runs on one device
    package.ignore_cuda_calls()
    _serve_folder_as_cifar10(job.folder)
    utils.base_dir = str(job.scratch)  # for its files of indices
    launch = {
        "gpu": None,
        "distributed": False,
        "multiprocessing_distributed": False,
        "resume": False,
        "save_dir": str(job.scratch / "usb"),
    }
    config = semilearn.get_config(yaml.safe_load(job.config.read_text()) | job.changes | launch)
    random.seed(config.seed)
    np.random.seed(config.seed)
    torch.manual_seed(config.seed)
    algorithm = semilearn.get_algorithm(config, semilearn.get_net_builder(config.net, False), None, None)
    for module in algorithm.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = NORM_MOMENTUM
    starts: list[float] = []
    package.train_with_callbacks(algorithm, lambda: starts.append(time.perf_counter()))
    return Outcome(100 * float(algorithm.log_dict["eval/top-1-acc"]), steps_per_second(starts), "fp32")


def run_ours(variant: str, job: Job) -> Outcome:
    seed = job.changes["seed"]
    (labels,) = job.scratch.glob(f"data/cifar10/labeled_idx/lb_labels*_seed{seed}_idx.npy")
    overrides = [
        *(f"{key}={value}" for key, value in job.changes.items()),
        f"data.source={job.folder}",
        f"data.labelled_indices={labels}",
        f"encoder.norm_momentum={NORM_MOMENTUM}",
        f"output={job.scratch / variant / str(seed)}",
        "train.device=cpu",
        "train.ema_warmup=false",  # this and the next score the model as USB does
        "train.norm_batches=0",
        *OUR_VARIANTS[variant],
    ]
    starts: list[float] = []
    summary = train_with_callbacks(job.config, overrides, lambda: starts.append(time.perf_counter()))
    assert summary.test is not None
    return Outcome(100 * summary.test.accuracy, steps_per_second(starts), summary.precision)


def _quietly(run: Callable[[Job], Outcome], job: Job) -> Outcome:
    torch.set_num_threads(job.threads)
    with (job.scratch / "log.txt").open("a") as log, redirect_stdout(log):
        return run(job)


def in_fresh_process(run: Callable[[Job], Outcome], job: Job) -> Outcome:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_quietly, run, job).result()


def try_workers(job: Job, counts: list[int], steps: int) -> dict[int, float]:
    """USB's speed with each `num_workers`. It starts that many for the labels, and twice as many more."""
    speeds = {}
    for count in counts:
        trial = job.changed(num_train_iter=steps, num_workers=count, seed=0)
        speeds[count] = in_fresh_process(run_usb, trial).steps_per_second
        print(f"USB with num_workers={count}: {speeds[count]:.3g} steps per second", flush=True)
    return speeds


def compare(usb: Outcome, ours: dict[str, Outcome]) -> Trial:
    """One seed's figures."""
    figures = {"USB: accuracy": usb.accuracy, "USB: steps per second": usb.steps_per_second}
    for variant, outcome in ours.items():
        figures[f"{variant}: accuracy"] = outcome.accuracy
        figures[f"{variant}: accuracy less USB's"] = outcome.accuracy - usb.accuracy
        figures[f"{variant}: steps per second"] = outcome.steps_per_second
        figures[f"{variant}: speed over USB's"] = outcome.steps_per_second / usb.steps_per_second
    return figures


def _key_and_value(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    return key, yaml.safe_load(value)


def parse_arguments() -> argparse.Namespace:
    parser = benchmark_parser("usb.parity", __doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("changes", type=_key_and_value, nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=cores())
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1], help="USB's counts to try")
    parser.add_argument("--trial-steps", type=int, default=25)
    parser.add_argument("--usb", type=Path, help="where semilearn is, or goes; by default in vlssl's cache")
    options = parser.parse_args()
    if yaml.safe_load(options.config.read_text()).get("dataset") != "cifar10":
        parser.error("The folder stands in for CIFAR-10, so choose a config with `dataset: cifar10`.")
    return options


def main() -> None:
    options = parse_arguments()
    usb_folder = options.usb or cache_folder() / "usb"
    package.install(usb_folder)
    os.environ.update(OMP_NUM_THREADS=str(options.threads), CUDA_VISIBLE_DEVICES="")
    recorder = Recorder(options)
    changes = SHORTENING | dict(options.changes)
    entry = " ".join([options.config.stem, *(f"{key}={value}" for key, value in options.changes)])
    with TemporaryDirectory() as scratch:
        job = Job(options.config, changes, options.folder, usb_folder, Path(scratch), options.threads)
        speeds = try_workers(job, options.workers, options.trial_steps) if len(options.workers) > 1 else {}
        workers = max(speeds, key=speeds.__getitem__, default=options.workers[0])
        trials = []
        for seed in range(options.seeds):
            seeded = job.changed(seed=seed, num_workers=workers)
            usb = in_fresh_process(run_usb, seeded)
            ours = {name: in_fresh_process(partial(run_ours, name), seeded) for name in OUR_VARIANTS}
            trials.append(compare(usb, ours))
            recorder.record(
                entry,
                trials,
                seeds=range(seed + 1),
                images=options.folder.name,
                changes=changes | {"batch_norm_momentum": NORM_MOMENTUM},
                precisions={name: outcome.precision for name, outcome in ours.items()},
                usb_workers=workers,
                usb_steps_per_second_by_workers=speeds,
            )


if __name__ == "__main__":
    main()
