"""One of USB's CIFAR-10 configs, shortened, through USB's own trainer and ours on the CPU.

    python benchmarks/usb_parity.py USB/config/classic_cv/freematch/freematch_cifar10_40_0.yaml FOLDER

FOLDER stands in for CIFAR-10. It has train/ and test/, with a folder of images for each class, of one size.
Any key=value after it, in USB's vocabulary, changes the config for both trainers, on top of SHORTENING.

semilearn comes from PyPI, and runs its own loop, loaders and views. It draws each seed's labels, and we read
its file of indices. Every run is a fresh process with the same threads, and the trainers take turns. USB gets
the number of workers that is fastest in a short trial. A speed includes loading, and leaves out the first
steps and the evaluation, which comes only at the end.
"""

import argparse
import json
import os
import platform
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from multiprocessing import get_context, set_start_method
from pathlib import Path
from statistics import mean, median, stdev
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch
import torchvision
import yaml
from against_usb import install_usb
from usb_loop import _without_a_gpu

from vlssl.readers.reading import read_data
from vlssl.runtime import processes
from vlssl.storage.files import cache_folder

# The moving averages get a memory of a tenth of the run, or they would never leave their starting values.
SHORTENING = {"num_train_iter": 200, "epoch": 1, "ema_m": 0.97, "ema_p": 0.97}
SHORTENING |= {"batch_size": 16, "uratio": 3, "img_size": 16, "num_labels": 100}
NORM_MOMENTUM = 0.03  # BatchNorm's, for the same reason. USB has no key for it.
UNTIMED_STEPS = 3
USB = "USB"
OURS = {"vlssl": [], "vlssl in float32": ["train.precision=fp32"]}
_UNUSED_IMPORTS = ("aim", "wandb", "torchaudio", "skimage", "skimage.filters", "skimage.util")


@dataclass(frozen=True)
class Task:
    config: Path
    changes: dict  # in USB's vocabulary
    folder: Path
    usb: Path  # where semilearn is installed
    scratch: Path
    threads: int

    def changed(self, **changes):
        changes = self.changes | changes
        return replace(self, changes=changes | {"num_eval_iter": changes["num_train_iter"]})


def steps_per_second(starts):
    """From the time at which each step began."""
    timed = starts[UNTIMED_STEPS:]
    return (len(timed) - 1) / (timed[-1] - timed[0])


def folder_as_cifar10(folder):
    """Gives USB the images in memory, as torchvision would, and in our reader's order."""
    data = read_data(str(folder))

    def cifar10(root, train, download):
        images = data.train if train else data.test
        pixels = np.stack([np.asarray(images.open(index)) for index in range(len(images))])
        return SimpleNamespace(data=pixels, targets=images.labels.tolist())

    torchvision.datasets.CIFAR10 = cifar10


def run_usb(task):
    sys.path.append(str(task.usb))
    sys.modules.update({name: MagicMock(__spec__=MagicMock()) for name in _UNUSED_IMPORTS})
    import semilearn
    from semilearn.core.hooks import Hook
    from semilearn.datasets import utils

    set_start_method("fork", force=True)  # as its loaders have when train.py runs on one device
    _without_a_gpu()
    folder_as_cifar10(task.folder)
    utils.base_dir = str(task.scratch)  # for its files of indices
    launch = {"gpu": None, "distributed": False, "multiprocessing_distributed": False, "resume": False}
    launch["save_dir"] = str(task.scratch / "usb")
    config = semilearn.get_config(yaml.safe_load(task.config.read_text()) | task.changes | launch)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(config.seed)
    algorithm = semilearn.get_algorithm(config, semilearn.get_net_builder(config.net, False), None, None)
    for module in algorithm.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = NORM_MOMENTUM
    starts = []

    class Timing(Hook):
        def before_train_step(self, algorithm):
            starts.append(time.perf_counter())

    algorithm.register_hook(Timing(), None, "LOWEST")
    algorithm.train()
    accuracy = float(algorithm.log_dict["eval/top-1-acc"])
    return {"accuracy": accuracy, "steps_per_second": steps_per_second(starts), "precision": "fp32"}


def run_ours(task, name):
    from vlssl.training import loop
    from vlssl.training.recipe import read_recipe
    from vlssl.training.run import train

    starts, take_step = [], loop.take_step

    def timed(*given):
        starts.append(time.perf_counter())
        return take_step(*given)

    loop.take_step = timed
    seed = task.changes["seed"]
    (labels,) = task.scratch.glob(f"data/cifar10/labeled_idx/lb_labels*_seed{seed}_idx.npy")
    overrides = [f"{key}={value}" for key, value in task.changes.items()]
    overrides += [f"data.source={task.folder}", f"data.labelled_indices={labels}", "train.device=cpu"]
    overrides += [f"encoder.norm_momentum={NORM_MOMENTUM}", f"output={task.scratch / name / str(seed)}"]
    overrides += ["train.ema_warmup=false", "train.norm_batches=0"]  # score as USB does
    summary = train(read_recipe(task.config, [*overrides, *OURS[name]])).summary
    speed = steps_per_second(starts)
    return {"accuracy": summary.test.accuracy, "steps_per_second": speed, "precision": summary.precision}


def _quietly(run, task, *arguments):
    torch.set_num_threads(task.threads)
    with (task.scratch / "log.txt").open("a") as log, redirect_stdout(log):
        return run(task, *arguments)


def in_fresh_process(run, task, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_quietly, run, task, *arguments).result()


def try_workers(task, counts, steps):
    """USB's speed with each `num_workers`. It starts that many for the labels, and twice as many more."""
    speeds = {}
    for count in counts:
        trial = task.changed(num_train_iter=steps, num_workers=count, seed=0)
        speeds[count] = in_fresh_process(run_usb, trial)["steps_per_second"]
        print(f"USB with num_workers={count}: {speeds[count]:.3g} steps a second", flush=True)
    return speeds


def summarise(runs):
    """For each trainer: its accuracy, its speed, and both against USB's on the same seeds."""

    def spread(values):
        return {"mean": mean(values), "sd": stdev(values) if len(values) > 1 else None}

    summary = {}
    for name, own in runs.items():
        pairs = list(zip(own, runs[USB], strict=True))
        ratios = [ours["steps_per_second"] / usbs["steps_per_second"] for ours, usbs in pairs]
        summary[name] = {
            "accuracy": spread([run["accuracy"] for run in own]),
            "accuracy_less_usbs": spread([ours["accuracy"] - usbs["accuracy"] for ours, usbs in pairs]),
            "median_steps_per_second": median(run["steps_per_second"] for run in own),
            "speed_over_usbs": {"median": median(ratios), "least": min(ratios), "most": max(ratios)},
        }
    return summary


def _change(text):
    key, _, value = text.partition("=")
    return key, yaml.safe_load(value)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("changes", type=_change, nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=processes.cores())
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1], help="USB's counts to try")
    parser.add_argument("--trial-steps", type=int, default=25)
    parser.add_argument(
        "--usb", type=Path, default=cache_folder() / "usb", help="where semilearn is, or goes"
    )
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "usb_parity.json")
    arguments = parser.parse_args()
    if yaml.safe_load(arguments.config.read_text()).get("dataset") != "cifar10":
        parser.error("the folder stands in for CIFAR-10, so choose a config with `dataset: cifar10`")
    return arguments


def main():
    arguments = parse_arguments()
    install_usb(arguments.usb)
    os.environ.update(OMP_NUM_THREADS=str(arguments.threads), CUDA_VISIBLE_DEVICES="")
    changes = SHORTENING | dict(arguments.changes)
    runs = {name: [] for name in (USB, *OURS)}
    with tempfile.TemporaryDirectory() as scratch:
        task = Task(
            arguments.config, changes, arguments.folder, arguments.usb, Path(scratch), arguments.threads
        )
        counts = arguments.workers
        trials = try_workers(task, counts, arguments.trial_steps) if len(counts) > 1 else {}
        workers = max(trials, key=trials.get, default=counts[0])
        for seed in range(arguments.seeds):
            own = task.changed(seed=seed, num_workers=workers)
            for name, taken in runs.items():
                figures = (
                    in_fresh_process(run_usb, own) if name == USB else in_fresh_process(run_ours, own, name)
                )
                taken.append({"seed": seed, **figures})
                print(name, taken[-1], flush=True)
    results = {
        "config": arguments.config.name,
        "images": arguments.folder.name,
        "changes": changes | {"batch_norm_momentum": NORM_MOMENTUM},
        "machine": {"system": platform.platform(), "threads": arguments.threads, "torch": torch.__version__},
        "usb_steps_per_second_by_workers": trials,
        "usb_workers": workers,
        "summary": summarise(runs),
        "runs": runs,
    }
    arguments.output.write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results["summary"], indent=1))


if __name__ == "__main__":
    main()
