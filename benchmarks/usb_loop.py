"""USB's own FreeMatch loop, loaders and views on a folder, at the headline recipe's settings."""

import hashlib
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
import torchvision

STEPS = 204_800
DROP_PATH = 0.2  # as in USB's vit_base_patch16_224


def _folder_as_food101(source):
    def food101(root, split, download):
        paths, labels = zip(*torchvision.datasets.ImageFolder(f"{source}/{split}").samples, strict=True)
        return SimpleNamespace(_image_files=list(paths), _labels=list(labels))

    torchvision.datasets.Food101 = food101
    return len(set(food101("", "train", False)._labels))


def _without_a_gpu():
    """USB's loop calls CUDA whatever the machine. This lets the benchmark itself be tried on a CPU."""
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self
    torch.cuda.synchronize = lambda: None
    torch.cuda.Event = lambda **_: SimpleNamespace(record=lambda: None, elapsed_time=lambda _: 0.0)


def run(source, shape, batch, workers, meter):
    """`shape` holds the arguments of USB's VisionTransformer, such as `img_size` and `depth`."""
    for unused in ("aim", "wandb", "torchaudio", "skimage", "skimage.filters", "skimage.util"):
        sys.modules[unused] = MagicMock(__spec__=MagicMock())
    import semilearn
    from semilearn.core import algorithmbase
    from semilearn.core.hooks import Hook
    from semilearn.datasets.cv_datasets.food101 import get_food101
    from semilearn.nets.vit.vit import VisionTransformer

    if not torch.cuda.is_available():
        _without_a_gpu()
    classes = _folder_as_food101(source)
    settings = {
        "algorithm": "freematch",
        "net": "vit_base_patch16_224",
        "img_size": shape["img_size"],
        "crop_ratio": 0.875,
    }
    settings |= {"dataset": "food101", "num_classes": classes, "num_labels": 4 * classes, "seed": 0}
    settings |= {"optim": "AdamW", "lr": 1e-4, "layer_decay": 0.75, "weight_decay": 0.03, "ema_m": 0.0}
    settings |= {"epoch": 200, "num_train_iter": STEPS, "num_warmup_iter": 10_240, "num_eval_iter": STEPS}
    settings |= {"batch_size": batch, "uratio": 1, "ent_loss_ratio": 0.001, "num_log_iter": 256}
    # It starts this many workers for the labelled images, and twice as many for the others.
    settings |= {
        "num_workers": workers // 3,
        "amp": torch.cuda.is_available(),
        "gpu": 0,
        "distributed": False,
    }
    config = semilearn.get_config(settings)
    # It keeps its choice of labels by the data set's name, so a name of this folder's own.
    config.dataset = hashlib.sha256(source.encode()).hexdigest()[:12]
    sets = get_food101(config, "freematch", "food101", 4 * classes, classes)
    algorithmbase.get_dataset = lambda *_: dict(
        zip(("train_lb", "train_ulb", "eval", "test"), (*sets, None), strict=True)
    )

    def build_net(num_classes, **unused):
        return VisionTransformer(num_classes=num_classes, drop_path_rate=DROP_PATH, **shape)

    algorithm = semilearn.get_algorithm(config, build_net, None, None)
    algorithm.model, algorithm.ema_model = algorithm.model.cuda(), algorithm.ema_model.cuda()

    class Timing(Hook):
        def before_train_step(self, algorithm):
            meter.start()

        def after_train_step(self, algorithm):
            meter.tick()

    algorithm.register_hook(Timing(), None, "LOWEST")
    algorithm.train()
