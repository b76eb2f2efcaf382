"""USB's own FreeMatch loop, loaders and views on a folder, at the headline recipe's settings."""

import hashlib
from types import SimpleNamespace
from typing import Any

import torch
import torchvision

from benchmarks.gpu.meter import Meter
from benchmarks.usb import package

STEPS = 204_800
LABELS_PER_CLASS = 4
DROP_PATH = 0.2  # as in USB's vit_base_patch16_224
SETTINGS = {
    "algorithm": "freematch",
    "net": "vit_base_patch16_224",
    "dataset": "food101",
    "crop_ratio": 0.875,
    "seed": 0,
    "optim": "AdamW",
    "lr": 1e-4,
    "layer_decay": 0.75,
    "weight_decay": 0.03,
    "ema_m": 0.0,
    "epoch": 200,
    "num_train_iter": STEPS,
    "num_warmup_iter": 10_240,
    "num_eval_iter": STEPS,
    "num_log_iter": 256,
    "uratio": 1,
    "ent_loss_ratio": 0.001,
    "gpu": 0,
    "distributed": False,
}


def _serve_folder_as_food101(source: str) -> int:
    """Give USB the folder when it asks torchvision for Food-101. Returns the number of classes."""

    def food101(root: str, split: str, download: bool) -> SimpleNamespace:
        paths, labels = zip(*torchvision.datasets.ImageFolder(f"{source}/{split}").samples, strict=True)
        return SimpleNamespace(_image_files=list(paths), _labels=list(labels))

    torchvision.datasets.Food101 = food101
    return len(set(food101("", "train", False)._labels))


def run(source: str, shape: dict[str, int], batch: int, workers: int, meter: Meter) -> None:
    """`shape` holds the arguments of USB's VisionTransformer, such as `img_size` and `depth`."""
    import semilearn
    from semilearn.core import algorithmbase
    from semilearn.datasets.cv_datasets.food101 import get_food101
    from semilearn.nets.vit.vit import VisionTransformer

    if not torch.cuda.is_available():
        package.ignore_cuda_calls()
    n_classes = _serve_folder_as_food101(source)
    n_labels = LABELS_PER_CLASS * n_classes
    workload = {
        "img_size": shape["img_size"],
        "num_classes": n_classes,
        "num_labels": n_labels,
        "batch_size": batch,
        "num_workers": workers // 3,  # it starts this many for the labelled images, and twice as many more
        "amp": torch.cuda.is_available(),
    }
    config = semilearn.get_config(SETTINGS | workload)
    # USB stores its choice of labels under the data set's name, so each folder needs a different one.
    config.dataset = hashlib.sha256(source.encode()).hexdigest()[:12]
    labelled, unlabelled, test = get_food101(config, "freematch", "food101", n_labels, n_classes)
    datasets = {"train_lb": labelled, "train_ulb": unlabelled, "eval": test, "test": None}
    algorithmbase.get_dataset = lambda *_: datasets

    def build_net(num_classes: int, **_: Any) -> torch.nn.Module:
        return VisionTransformer(num_classes=num_classes, drop_path_rate=DROP_PATH, **shape)

    algorithm = semilearn.get_algorithm(config, build_net, None, None)
    algorithm.model = algorithm.model.cuda()
    algorithm.ema_model = algorithm.ema_model.cuda()
    package.train_with_callbacks(algorithm, meter.before_step, meter.after_step)
