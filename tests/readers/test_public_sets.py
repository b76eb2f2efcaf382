"""The papers' data sets, on small local files of the same schema."""

import pickle
import shutil
import tarfile

import datasets
import numpy as np
import pytest
from PIL import Image
from reading import read_data
from torchvision.datasets import STL10

from vlssl.readers.evaluation_data import read_labelled
from vlssl.readers.streaming import iter_images
from vlssl.runtime.errors import VlsslError


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf")


@pytest.fixture
def make(picture):
    def dataset(labels, names=("b", "a"), image="image", label="label"):
        features = datasets.Features({image: datasets.Image(), label: datasets.ClassLabel(names=list(names))})
        return datasets.Dataset.from_dict({image: [picture() for _ in labels], label: labels}, features)

    return dataset


def shard(folder, **splits):
    for name, split in splits.items():
        split.to_parquet(folder / "data" / f"{name}-00000-of-00001.parquet")
    return folder


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.txt").write_text(text)


def test_a_dataset_in_memory_saved_and_as_one_file(make, tmp_path):
    dataset = make([1, -1, 0, None, 0]).select([0, 1, 2, 3])
    dataset.save_to_disk(tmp_path / "saved")
    dataset.to_parquet(tmp_path / "one.parquet")
    for source in (dataset.with_format("numpy"), tmp_path / "saved", tmp_path / "one.parquet"):
        data = read_data(source)
        train = pickle.loads(pickle.dumps(data.train))
        assert (data.classes, train.labels.tolist()) == (["b", "a"], [1, -1, 0, -1])
        assert (train.name(2), train.path(2)) == ("train/2", None)
        assert train.open(2).tobytes() == dataset[2]["image"].tobytes()
        assert len(list(iter_images(source))) == 4


def test_a_dataset_of_paths_and_words(put):
    root = put("a.jpg", "b.jpg")
    rows = {"file": [str(root / "a.jpg"), str(root / "b.jpg"), None], "class": ["dog", "cat", "cat"]}
    data = read_data(datasets.Dataset.from_dict(rows))
    assert (data.train.labels.tolist(), data.train.path(0), len(data.skipped)) == ([1, 0], root / "a.jpg", 1)


def test_food101_tests_on_its_validation_split_by_name(make, tmp_path):
    folder = shard(tmp_path / "food", train=make([0, 1]), validation=make([1]))
    for split in (None, "validation", "test"):
        data = read_data(folder, test_split=split)
        assert (len(data.val), data.test.labels.tolist()) == (0, [1])
    assert read_labelled(folder, ["a", "b"])[0].labels.tolist() == [0]


def test_cifar100_columns_and_misspelt_name(make, tmp_path):
    train = make([0, 1], ["cra", "crocodile"], "img", "fine_label").add_column("coarse_label", [0, 0])
    train = train.cast_column("coarse_label", datasets.ClassLabel(names=["x", "y"]))
    folder = shard(tmp_path / "cifar", train=train)
    assert read_data(folder).classes == ["crab", "crocodile"]
    assert read_data(folder, classes="cifar100").train.labels.tolist() == [26, 27]
    assert read_data(folder, label_column="coarse_label").classes == ["x", "y"]


def test_eurosat_splits_can_be_joined(make):
    splits = datasets.DatasetDict(
        train=make([0, 1, 1]), validation=make([0]), test=make([1]), unlabeled=make([0])
    )
    data = read_data(splits, train_split="train+validation")
    assert (data.train.labels.tolist(), len(data.val), len(data.test)) == ([0, 1, 1, 0, -1], 0, 1)
    assert len(read_data(splits).val) == 1
    with pytest.raises(VlsslError, match="both trained and tested"):
        read_data(splits, test_split="train")


def test_stanford_cars_loads_only_train_and_test(make, tmp_path, monkeypatch):
    folder = shard(tmp_path / "cars", train=make([0, 1]), test=make([1]))
    (folder / "data" / "contrast-00000-of-00001.parquet").write_text("never read")
    load = datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", lambda _, **options: load(str(folder), **options))
    data = read_data("tanganke/stanford_cars")
    assert (len(data.train), len(data.test)) == (2, 1)


def test_a_failed_download_is_one_short_message(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("Couldn't reach the Hub\nand a page of detail")

    monkeypatch.setattr(datasets, "load_dataset", refuse)
    with pytest.raises(
        VlsslError, match=r"^Could not load the data set ethz/food101: Couldn't.*local copy\.$"
    ):
        read_data("ethz/food101")


@pytest.mark.parametrize("packing", [None, "gztar", "zip"])
def test_cub_and_nabirds(put, named, tmp_path, packing):
    folder = put("images/x/1.jpg", "images/x/2.jpg", "images/y/3.jpg", root="download/nabirds")
    write(folder.parent, attributes="1 has_bill")
    write(
        folder,
        images="a-1 x/1.jpg\nb-2 x/2.jpg\nc-3 y/3.jpg\n",
        image_class_labels="c-3 1010\na-1 295\nb-2 295\n",
        train_test_split="a-1 1\nb-2 0\nc-3 1\n",
        classes="0 Birds\n295 Common Eider (Adult male)\n1010 017.Cardinal\n",
    )
    source = shutil.make_archive(tmp_path / "birds", packing, folder.parent) if packing else folder
    data = read_data(source)
    assert data.classes == ["Common Eider (Adult male)", "017.Cardinal"]
    assert (data.train.labels.tolist(), list(named(data.test, data.classes))) == ([0, 1], ["2.jpg"])
    (folder / "classes.txt").write_text("0 Birds\n")
    with pytest.raises(VlsslError, match="does not fit"):
        read_data(folder)


def test_semi_aves(put):
    folder = put(
        "trainval/0.jpg", "trainval/1.jpg", "u/in.jpg", "u/out.jpg", "test/t.jpg", root="data/semi_aves"
    )
    write(folder.parent, semi_aves_species_names="0 Pica_pica\n1 Fulica_atra\n")
    lists = {"u_train_in": "u/in.jpg -1\n", "u_train_out": "u/out.jpg -1\n", "test": "test/t.jpg 1\n"}
    write(folder, l_train_val="trainval/0.jpg 0\ntrainval/1.jpg 1\n", **lists)
    data = read_data(folder)
    assert (data.classes, data.train.labels.tolist()) == (["Pica_pica", "Fulica_atra"], [0, 1, -1])
    assert data.test.labels.tolist() == [1]
    assert len(read_data(folder, train_split="train+u_train_out").train) == 4


def test_food101_archive(put, named):
    folder = put("images/pho/1.jpg", "images/pho/2.jpg", "images/pizza/3.jpg")
    write(folder / "meta", train="pho/1\npizza/3\n", test="pho/2\n")
    data = read_data(folder)
    assert len(data.train) == 2 and named(data.test, data.classes) == {"2.jpg": "pho"}


def test_stl10_agrees_with_torchvision(tmp_path, monkeypatch):
    folder, rng = tmp_path / "stl10_binary", np.random.default_rng(0)
    write(folder, class_names="airplane\nbird\n")
    for split in ("train", "test", "unlabeled"):
        rng.integers(0, 256, 2 * 3 * 96 * 96, np.uint8).tofile(folder / f"{split}_X.bin")
        (folder / f"{split}_y.bin").write_bytes(b"\2\1")
    fetched = []

    def fetch(url, home, **_):
        fetched.append(shutil.copytree(folder, home / folder.name))

    monkeypatch.setattr("torchvision.datasets.utils.download_and_extract_archive", fetch)
    monkeypatch.setattr(STL10, "_check_integrity", lambda _: True)
    expected = [(image.tobytes(), label) for image, label in STL10(tmp_path, "train+unlabeled")]
    for source in (folder, "torchvision:stl10", "torchvision:stl10"):
        train = read_data(source).train
        assert [(train.open(i).tobytes(), train.labels[i]) for i in range(len(train))] == expected
    assert len(fetched) == 1


def test_cifar_binary_is_read_and_its_pickles_are_refused(tmp_path):
    write(folder := tmp_path / "cifar-100-binary", fine_label_names="apple\nbed\n\n")
    red = b"\xff" * 1024 + bytes(2048)
    (folder / "train.bin").write_bytes(b"\7\1" + red + b"\7\0" + bytes(3072))
    train = read_data(folder).train
    assert train.labels.tolist() == [1, 0] and train.open(0) == Image.new("RGB", (32, 32), "red")
    (pickled := tmp_path / "cifar-100-python").mkdir()
    with pytest.raises(VlsslError, match="pickles"):
        read_data(pickled)


def test_a_damaged_archive_leaves_nothing_behind(put, tmp_path):
    with tarfile.open(archive := tmp_path / "photos.tgz", "w:gz") as packed:
        packed.add(put("cat/a.jpg", "dog/b.jpg"), "photos")
    assert read_data(archive).classes == ["cat", "dog"]
    archive.write_bytes(archive.read_bytes()[:-200])
    with pytest.raises(VlsslError, match="Could not unpack"):
        read_data(archive)
    assert sum(path.is_dir() for path in (tmp_path / "vlssl-cache/archives").iterdir()) == 1


def test_digits():
    data = read_data("sklearn:digits")
    assert (len(data.train), len(data.test), data.classes[7], data.notes) == (1352, 445, "seven", [])
    assert np.asarray(data.train.open(0))[0, :, 0].tolist() == [255, 255, 175, 48, 112, 239, 255, 255]
