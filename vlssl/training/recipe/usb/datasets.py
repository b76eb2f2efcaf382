"""USB's vision data sets with their splits and views, as the `data` section of a recipe."""

import os
from typing import Any, Literal, NamedTuple

from vlssl.data.views import CROP_RATIO
from vlssl.training.recipe.usb.algorithms import uses_pool
from vlssl.training.recipe.usb.config import Config

IMAGENET_IMAGES = 1_281_167  # in its training split
Channels = tuple[float, float, float]


class Normalisation(NamedTuple):
    mean: Channels
    std: Channels


def _from_bytes(mean: Channels, std: Channels) -> Normalisation:
    """Statistics of pixels from 0 to 255, as those of pixels from 0 to 1."""

    def scaled(channels: Channels) -> Channels:
        red, green, blue = (round(value / 255, 6) for value in channels)
        return red, green, blue

    return Normalisation(scaled(mean), scaled(std))


_IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_HALVES = Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


class Dataset(NamedTuple):
    """What USB's code, and not its config, says about one data set."""

    normalisation: Normalisation
    # How USB chooses the labels: some of each class, with the rest as the pool ("drawn") or with every
    # image as the pool ("drawn_labels"); a "share" of each class; or as the data set "given" them.
    split: Literal["drawn", "drawn_labels", "share", "given"] = "drawn"
    folder: str | None = None  # under `data_dir`, a copy in USB's order that vlssl can read
    download: dict[str, str] = {}  # noqa: RUF012  the keys for a copy that needs no `data_dir`
    framing: Literal["whole", "photo"] = "whole"
    flip_vertical: bool = False


DATASETS = {
    "cifar10": Dataset(
        _IMAGENET, folder="cifar10/cifar-10-batches-bin", download={"source": "uoft-cs/cifar10"}
    ),
    "cifar100": Dataset(
        _from_bytes((129.3, 124.1, 112.4), (68.2, 65.4, 70.4)),
        folder="cifar100/cifar-100-binary",
        download={"source": "uoft-cs/cifar100"},
    ),
    "stl10": Dataset(
        _from_bytes((112.4, 109.1, 98.6), (68.4, 66.6, 68.5)),
        "drawn_labels",
        folder="stl10/stl10_binary",
        download={"source": "torchvision:stl10"},
    ),
    "svhn": Dataset(Normalisation((0.438, 0.444, 0.473), (0.1751, 0.1771, 0.1744))),
    "eurosat": Dataset(
        _HALVES,
        download={"source": "timm/eurosat-rgb", "train_split": "train+validation"},
        flip_vertical=True,
    ),
    "tissuemnist": Dataset(_HALVES, flip_vertical=True),
    "semi_aves": Dataset(_IMAGENET, "given", folder="semi_fgvc/semi_aves", framing="photo"),
    "semi_inat": Dataset(_IMAGENET, "given", folder="semi_fgvc/semi_inat", framing="photo"),
    "imagenet": Dataset(_IMAGENET, "share", folder="imagenet", framing="photo"),
    "imagenet127": Dataset(_IMAGENET, "share", folder="imagenet127", framing="photo"),
}
# USB's files of indices do not fit these copies, which hold the images in another order.
_IN_ANOTHER_ORDER = ("uoft-cs/cifar10", "uoft-cs/cifar100", "timm/eurosat-rgb")
# A user who sets one of these chooses the labels, so USB's files of indices are not used.
_CHOICES_OF_LABELS = (
    "data.labels_per_class",
    "data.label_share",
    "data.labelled_indices",
    "data.chosen_labels",
)
_OTHER_MODALITIES = {
    "text": ("aclImdb", "ag_news", "amazon_review", "dbpedia", "yahoo_answers", "yelp_review"),
    "audio": ("esc50", "fsdnoisy", "gtzan", "superbks", "superbsi", "urbansound8k"),
}


def dataset_of(config: Config) -> Dataset:
    """The config's data set. One of text or audio, or an unknown one, is refused."""
    name = config["dataset"]
    for modality, names in _OTHER_MODALITIES.items():
        if name in names:
            raise config.error("dataset", f"is {name}, which is {modality}. vlssl classifies images only.")
    if name not in DATASETS:
        raise config.error(
            "dataset",
            f"is {name}, which is none of USB's vision data sets: {', '.join(DATASETS)}. "
            "Name the one whose views suit your images, and pass data.source=FOLDER.",
        )
    return DATASETS[name]


def _source(config: Config, dataset: Dataset) -> dict[str, Any]:
    """Where the images are: in the user's `data.source`, or in USB's folder, or else in a download."""
    if "data.source" in config.overridden:
        return {}
    if dataset.folder:
        folder = os.path.join(config["data_dir"], dataset.folder)
        is_present = os.path.isdir(os.path.expanduser(os.path.expandvars(folder)))
        if is_present or not dataset.download:
            if dataset.split == "share":  # ImageNet's test labels are not public
                return {"source": folder, "test_split": "val"}
            return {"source": folder}
    if not dataset.download:
        raise config.error(
            "dataset",
            f"is {config['dataset']}, whose files vlssl cannot read. "
            "Save its images in train/CLASS and test/CLASS, and pass data.source=FOLDER.",
        )
    if config["dataset"] == "eurosat":
        config.cannot_honour("dataset", "The Hub's EuroSAT holds out a fifth too, but not USB's fifth.")
    return dict(dataset.download)


def _count_per_class(config: Config, count_key: str, ratio_key: str) -> int:
    """USB's count is of the largest class under a long tail, and otherwise of all classes together."""
    count = config[count_key]
    classes = config["num_classes"]
    if config[ratio_key] != 1:
        return count
    if count % classes:
        raise config.error(count_key, f"is {count:,}. Make it a multiple of num_classes, {classes:,}.")
    return count // classes


def _counts(config: Config, dataset: Dataset) -> dict[str, Any]:
    """How many labels and unlabelled images each class has."""
    counts: dict[str, Any] = {"labels_per_class": _count_per_class(config, "num_labels", "lb_imb_ratio")}
    if config["lb_imb_ratio"] != 1:
        counts["label_imbalance"] = config["lb_imb_ratio"]
    if dataset.split != "drawn" or not uses_pool(config):
        return counts
    if config["ulb_num_labels"]:
        counts["pool_per_class"] = _count_per_class(config, "ulb_num_labels", "ulb_imb_ratio")
        counts["pool_imbalance"] = config["ulb_imb_ratio"]
    elif config["ulb_imb_ratio"] != 1:
        raise config.error("ulb_imb_ratio", "needs ulb_num_labels, the size of the largest class.")
    return counts


def _index_file(config: Config, kind: Literal["lb", "ulb"]) -> str:
    """Where USB, run from this folder, has written the indices of its labelled or unlabelled images."""
    ratio = config[f"{kind}_imb_ratio"]
    name = f"{kind}_labels{config['num_labels']}_{ratio:g}_seed{config['seed']}_idx.npy"
    return os.path.join("data", config["dataset"], "labeled_idx", name)


def _drawn_split(config: Config, dataset: Dataset, source: str | None) -> dict[str, Any]:
    """The labels and the pool: USB's own if its files are here and fit the source, or else our draw."""
    counts = _counts(config, dataset)
    if any(key in config.overridden for key in _CHOICES_OF_LABELS):
        return counts
    files = {"labelled_indices": _index_file(config, "lb")}
    if "pool_per_class" in counts:
        files["unlabelled_indices"] = _index_file(config, "ulb")
    in_usbs_order = source is not None and source not in _IN_ANOTHER_ORDER
    if in_usbs_order and all(map(os.path.isfile, files.values())):
        return files
    config.cannot_honour("num_labels", "vlssl draws as many labels, but of other images. See docs/usb.md.")
    return counts


def _split(config: Config, dataset: Dataset, source: str | None) -> dict[str, Any]:
    """The keys that say which images keep their labels, and which are in the pool."""
    if dataset.split == "given":
        return {"labelled_in_pool": False}
    if dataset.split == "share":
        config.cannot_honour("num_labels", "That share of each class is drawn, but not USB's own images.")
        share = config["num_labels"] / IMAGENET_IMAGES
        return {"label_share": share, "labelled_in_pool": config["include_lb_to_ulb"]}
    if dataset.split == "drawn_labels":
        return _drawn_split(config, dataset, source)
    if config["algorithm"] == "fullysupervised":  # USB gives it every label only on these data sets
        return {}
    return _drawn_split(config, dataset, source) | {"labelled_in_pool": config["include_lb_to_ulb"]}


def _views(config: Config, dataset: Dataset) -> dict[str, Any]:
    """USB's crops and flips. All three keys are stated, since a recipe's defaults are not USB's."""
    if config["crop_ratio"] != CROP_RATIO:
        config.cannot_honour("crop_ratio", f"Views are cropped or shifted at a ratio of {CROP_RATIO}.")
    if config["dataset"] == "tissuemnist" and uses_pool(config):
        config.cannot_honour("dataset", "RandAugment has all 14 operations, where USB leaves 5 out for it.")
    return {"framing": dataset.framing, "flip": True, "flip_vertical": dataset.flip_vertical}


def data_section(config: Config, dataset: Dataset) -> dict[str, Any]:
    source = _source(config, dataset)
    section = source | _split(config, dataset, source.get("source")) | _views(config, dataset)
    if not uses_pool(config):
        section.pop("labelled_in_pool", None)
    return section
