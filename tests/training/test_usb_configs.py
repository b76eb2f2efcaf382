"""Configs in USB's vocabulary, read as recipes."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import vlssl
from vlssl import VlsslError
from vlssl.cli import app
from vlssl.studies.plan import read_study
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import flat_settings, read_recipe, resolved
from vlssl.training.recipe.layers import file_layers
from vlssl.training.recipe.usb import translate
from vlssl.training.recipe.usb.algorithms import ALGORITHMS

LONG_RUN = {"algorithm": "fixmatch", "epoch": 100, "num_train_iter": 50_000, "num_labels": 60, "amp": True}
LONG_TAIL = {"lb_imb_ratio": 20, "ulb_imb_ratio": -20, "ulb_num_labels": 700, "include_lb_to_ulb": False}
TINY_RUN = {"net": "wrn_10_1", "img_size": 8, "num_classes": 3, "num_labels": 6, "batch_size": 4}
TINY_RUN |= {"epoch": 2, "num_train_iter": 4, "num_eval_iter": 2}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config(**keys):
    Path("usb.yaml").write_text(yaml.safe_dump(LONG_RUN | keys))
    return Path("usb.yaml")


def settings(*overrides, **keys):
    return flat_settings(resolved(read_recipe(config(**keys), overrides)))


def assert_holds(found, expected):
    assert {key: found.get(key, "absent") for key in expected} == expected


def test_absent_keys_take_usbs_defaults():
    Path("usb.yaml").write_text("algorithm: freematch")
    expected = {
        "seed": 1,
        "output": "runs/usb-seed1",
        "data.source": "uoft-cs/cifar10",
        "data.labels_per_class": 40,
        "data.labelled_in_pool": True,
        "data.framing": "whole",
        "encoder.name": "wrn_28_2",
        "encoder.weights": "random",
        "encoder.norm_momentum": 0.001,
        "encoder.mean": [0.485, 0.456, 0.406],
        "method.momentum": 0.999,
        "method.fairness_weight": 0.01,
        "optimizer.name": "sgd",
        "optimizer.lr": 0.03,
        "optimizer.weight_decay": 5e-4,
        "optimizer.schedule": "cosine",
        "train.steps": 20,
        "train.warmup": 0,
        "train.batch_size": 8,
        "train.ema": 0.999,
        "train.ema_warmup": True,  # or a shortened run would score its first weights
        "train.norm_batches": 16,
    }
    assert_holds(flat_settings(resolved(read_recipe("usb.yaml"))), expected)


def test_a_pretrained_vit():
    address = "https://example.invalid/vit.pth"
    keys = {
        "net": "vit_small_patch2_32",
        "use_pretrain": True,
        "pretrain_path": address,
        "dataset": "eurosat",
    }
    keys |= {"optim": "AdamW", "lr": "5e-05", "layer_decay": 0.5, "num_warmup_iter": 1234, "clip_grad": 2}
    recipe = read_recipe(config(**keys, ema_m=0))
    expected = {
        "encoder.name": "timm:vit_small_patch16_224",
        "encoder.options": {"patch_size": 2},
        "encoder.weights": address,
        "encoder.drop_path": 0.2,
        "encoder.std": [0.5, 0.5, 0.5],
        "data.flip_vertical": True,
        "optimizer.name": "adamw",
        "optimizer.lr": 5e-5,
        "optimizer.clip": 2,
    }
    assert_holds(flat_settings(resolved(recipe)), expected)
    assert recipe.train.warmup_steps == 1234


@pytest.mark.parametrize(
    ("keys", "method"),
    [
        ({"algorithm": "mixmatch"}, {"weight": 1, "ramp": 1 / 64, "ease_in": None}),
        ({"algorithm": "remixmatch", "use_pretrain": True}, {"momentum": 0.999, "ease_in": None}),
        ({"algorithm": "meanteacher", "ema_m": 0.9}, {"name": "mean_teacher", "momentum": 0.9}),
        ({"algorithm": "uda", "T": 0.4}, {"temperature": 1, "threshold": 0.8}),
        ({"algorithm": "dash", "num_wu_iter": 1000}, {"warmup": 0.02, "stages": 10}),
        (
            {"algorithm": "comatch", "use_epass": True, "queue_batch": 7, "smoothing_alpha": 0.7},
            {"projection_heads": 3, "queue_batches": 7, "smoothing": 0.3, "warmup": 0.01},
        ),
        ({"imb_algorithm": "debiaspl"}, {"name": "fixmatch", "debias": 0.4}),
        ({"algorithm": "simmatch", "T": 0.3}, {"projection_heads": 1, "temperature": 0.3}),
        (
            {"imb_algorithm": "darp", "darp_warmup_epochs": 49, "darp_iter_T": 3, "p_cutoff": 0.5},
            {"name": "darp", "base": "fixmatch", "darp_warmup": 0.5, "darp_rounds": 3, "threshold": 0.5},
        ),
    ],
)
def test_an_algorithms_keys(keys, method):
    found = settings(**keys, pretrain_path="https://example.invalid/wrn.pth")
    assert_holds(found, {f"method.{key}": value for key, value in method.items()})


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_printed_recipe_is_the_same_recipe(name, capsys):
    recipe = read_recipe(config(algorithm=name))
    Path("ours.yaml").write_text(capsys.readouterr().out)
    assert resolved(read_recipe("ours.yaml")) == resolved(recipe)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            LONG_TAIL | {"imb_algorithm": "abc", "num_warmup_iter": 50},
            {
                "data.labels_per_class": 60,
                "data.label_imbalance": 20,
                "data.pool_per_class": 700,
                "data.pool_imbalance": -20,
                "data.labelled_in_pool": False,
                "optimizer.schedule": "constant",
                "train.warmup": 0,
            },
        ),
        ({"ulb_num_labels": 700}, {"data.labels_per_class": 6, "data.pool_per_class": 70}),
        (
            LONG_TAIL | {"dataset": "stl10", "ulb_num_labels": "None"},
            {"data.labelled_in_pool": True, "data.pool_imbalance": None},
        ),
        ({"algorithm": "fullysupervised"}, {"method.name": "supervised", "data.labels_per_class": None}),
        (
            {"dataset": "semi_aves", "data_dir": "sets"},
            {
                "data.source": str(Path("sets", "semi_fgvc/semi_aves")),
                "data.framing": "photo",
                "data.labels_per_class": None,
                "data.labelled_in_pool": False,
            },
        ),
        (
            {"dataset": "imagenet127", "num_labels": 1_281_167, "imb_algorithm": "abc"},
            {"data.label_share": 1, "data.test_split": "val", "optimizer.schedule": "cosine"},
        ),
    ],
)
def test_splits_and_long_tails(keys, expected):
    assert_holds(settings(**keys), expected)


def test_usbs_files_of_indices_are_used_only_with_a_source_in_its_order():
    folder = Path("data/cifar10/labeled_idx")
    folder.mkdir(parents=True)
    files = [folder / "lb_labels60_20_seed3_idx.npy", folder / "ulb_labels60_-20_seed3_idx.npy"]
    for file in files:
        np.save(file, np.arange(3))
    assert settings("seed=3", **LONG_TAIL)["data.labelled_indices"] is None
    Path("data/cifar10/cifar-10-batches-bin").mkdir()
    found = settings("seed=3", **LONG_TAIL)
    assert [Path(found[f"data.{kind}_indices"]) for kind in ("labelled", "unlabelled")] == files
    for other in ("seed=4",), ("seed=3", "data.source=mine"), ("seed=3", "data.labels_per_class=30"):
        assert settings(*other, **LONG_TAIL)["data.labelled_indices"] is None


def test_every_key_is_honoured_or_named(capsys):
    unhonoured = {"hard_label": False, "crop_ratio": 0.95, "use_cat": False, "amp": False, "world_size": 2}
    unhonoured |= {"train_sampler": "WeightedRandomSampler", "key_of_a_fork": 1}
    path = config(**unhonoured, save_dir="x", gpu="None", clip=1.0, T=0.5)
    translation = translate(file_layers(path))
    assert translation.unhonoured.keys() == {*unhonoured, "num_labels"}
    assert (translation.launcher_keys, translation.idle_keys) == (
        ["gpu", "save_dir"],
        ["T", "clip", "epoch"],
    )
    read_recipe(path)
    printed = capsys.readouterr()
    assert all(f"`{key}` is not honoured" in printed.err for key in unhonoured)
    assert "logging: gpu, save_dir." in printed.out and "this run: T, clip, epoch." in printed.out


def test_overrides_speak_either_vocabulary():
    found = settings("algorithm=softmatch", "uratio=5", "train.steps=10", "guidance=on", p_cutoff=0.5)
    expected = {
        "method.name": "softmatch",
        "train.unlabelled_ratio": 5,
        "train.steps": 10,
        "guidance.weight": 1,
    }
    assert_holds(found, expected)
    found = settings("encoder.name=timm:resnet18", "method.name=supervised", **LONG_TAIL)
    assert_holds(found, {"encoder.weights": "pretrained", "encoder.mean": None, "encoder.image_size": 32})
    assert settings(**{"train.steps": 7, "head": {"init": "fitted"}})["head.init"] == "fitted"
    with pytest.raises(VlsslError, match=r"num_train_itr is no key .* Did you mean 'num_train_iter'"):
        settings("num_train_itr=5")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"algorithm": "crmatch"}, "algorithm is crmatch, which vlssl does not have. Choose from"),
        ({"imb_algorithm": "daso"}, "imb_algorithm is daso, which vlssl does not have"),
        ({"dataset": "ag_news", "net": "bert_base_uncased"}, "dataset is ag_news, which is text"),
        ({"dataset": "esc50"}, "dataset is esc50, which is audio"),
        ({"dataset": "svhn"}, "dataset is svhn, .* pass data.source=FOLDER"),
        ({"dataset": "mine"}, "dataset is mine, which is none of USB's"),
        ({"net": "lenet"}, "net is lenet, which is none of USB's"),
        ({"net_from_name": True}, "net_from_name .* encoder.name=timm:NAME"),
        ({"use_pretrain": True}, "use_pretrain needs pretrain_path"),
        ({"optim": "Lion"}, "optim is Lion"),
        ({"num_labels": 45}, "num_labels is 45. Make it a multiple of num_classes, 10"),
        ({"ulb_imb_ratio": 5}, "ulb_imb_ratio needs ulb_num_labels"),
        ({"num_warmup_iter": 50_000}, "num_warmup_iter is 50,000"),
        ({"batch_size": 0}, "batch_size cannot be '0'"),
        ({"lr": "fast"}, "lr cannot be 'fast'"),
        ({"p_cutoff": [1]}, "p_cutoff cannot be"),
        ({"p_cutoff": 2}, "method.threshold cannot be"),
    ],
)
def test_what_cannot_run_is_refused_by_file_and_key(keys, message):
    with pytest.raises(VlsslError, match=f"In usb.yaml, {message}"):
        settings(**keys)


@pytest.mark.parametrize("is_usbs", [True, False])
def test_a_dry_run_prints_the_recipe_once_and_writes_nothing(capsys, is_usbs):
    app(["train", str(config()) if is_usbs else "demo", "seed=5", "--dry-run"], standalone_mode=False)
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed)["seed"] == 5 and printed.count("\noptimizer:") == 1
    assert not Path("runs").exists()


def test_a_study_takes_a_config_as_its_recipe(capsys):
    variants = {"flex": {"method.name": "flexmatch"}, "soft": {"algorithm": "softmatch"}}
    study = {"title": "t", "recipe": str(config()), "seeds": [0, 4], "variants": variants}
    Path("study.yaml").write_text(yaml.safe_dump(study))
    runs = {(run.recipe.seed, run.recipe.method.name) for run in read_study("study.yaml").runs}
    assert runs == {(seed, name) for seed in (0, 4) for name in ("flexmatch", "softmatch")}
    assert "optimizer:" not in capsys.readouterr().out


def test_a_config_trains_from_python(colour_photos):
    path = config(**TINY_RUN, algorithm="comatch", use_epass=True, imb_algorithm="abc", dataset="svhn")
    vlssl.run_recipe(path, {"data.source": colour_photos, "uratio": 2, "train.report": False}, output="run")
    assert len(vlssl.load("run", "cpu").predict(colour_photos / "test")) == 9


def test_a_run_has_usbs_normalisation_head_and_constant_rate(colour_photos):
    path = config(**TINY_RUN, imb_algorithm="darp", dataset="svhn", lr=1e-9)
    run = vlssl.run_recipe(path, {"data.source": colour_photos, "train.report": False}, output="run")
    model = vlssl.load("run", "cpu")
    assert model.encoders[0].preprocess.mean == (0.438, 0.444, 0.473)
    assert model.head.bias.abs().max() < 1e-6
    assert [row["lr"] for row in read_metrics(run.folder)] == [1e-9] * 4
