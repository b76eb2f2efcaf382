"""Every command, option, name, keyword and recipe key that the docs offer is still accepted."""

import inspect
from functools import reduce
from operator import attrgetter, getitem
from pathlib import Path

import pytest
import typer.main
import yaml
from released.common import cli, expected

import vlssl
import vlssl.methods
from vlssl.cli import app

SURFACE = expected("surface")
LATER_RECIPES = ["food101_tiny", "mnist_40"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """An empty one, since nothing here reads an image or a model."""
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_has_its_released_options(command):
    parameters = typer.main.get_command(app).commands[command].params
    options = {option for parameter in parameters for option in (*parameter.opts, *parameter.secondary_opts)}
    assert set(SURFACE["commands"][command]) <= options


@pytest.mark.parametrize("function", SURFACE["keywords"])
def test_a_function_has_its_released_keywords(function):
    parameters = inspect.signature(attrgetter(function)(vlssl)).parameters
    assert set(SURFACE["keywords"][function]) <= parameters.keys()


@pytest.mark.parametrize("module", [vlssl, vlssl.methods], ids=attrgetter("__name__"))
def test_a_module_has_its_released_names(module):
    for name in SURFACE[module.__name__]:
        assert name in module.__all__
        assert hasattr(module, name)


@pytest.fixture
def dry_run(capsys):
    """The recipe that `vlssl train ARGUMENTS --dry-run` prints."""

    def run(arguments):
        capsys.readouterr()
        cli(f"train {arguments} --dry-run")
        return yaml.safe_load(capsys.readouterr().out)

    return run


def test_every_shipped_recipe_is_found_by_its_name(dry_run):
    for name in [*SURFACE["recipes"], *LATER_RECIPES]:
        assert dry_run(f"{name} seed=1")["output"] == f"runs/{name}-seed1"
    assert not Path("runs").exists()


def test_the_least_recipe_builds_on_a_shipped_one(dry_run, monkeypatch):
    Path("mine.yaml").write_text("base: eurosat_cpu\ndata: {source: photos, labels_per_class: null}\n")
    monkeypatch.setenv("SCRATCH", "scratch")
    recipe = dry_run("mine.yaml train.steps=1e3 optimizer.lr=1e-4 guidance=null 'output=$SCRATCH/run'")
    assert (recipe["data"]["source"], recipe["data"]["labels_per_class"]) == ("photos", None)
    assert recipe["encoder"]["name"] == "facebook/dinov2-small"
    assert (recipe["train"]["steps"], recipe["optimizer"]["lr"]) == (1000, 1e-4)
    assert (recipe["guidance"], recipe["output"]) == (None, "scratch/run")


@pytest.mark.parametrize("override", ["train.stepz=3", "optimizer.momentum=0.5"])
def test_an_unknown_or_idle_key_is_an_error(dry_run, override):
    with pytest.raises(vlssl.VlsslError):
        dry_run(f"demo {override}")


# Keys that can take effect together.
RECIPE_KEYS = {
    "sources": """
        data: {unlabelled: more, val: checked, test: checked, classes: [red, green], path_column: file,
               label_column: kind, train_split: train, test_split: test, encoding: gbk, label_share: 0.5,
               split_seed: 3, labelled_in_pool: false, max_test: 5, framing: photo, flip: false,
               flip_vertical: true}""",
    "harder tasks": """
        data: {labels_per_class: 1500, label_imbalance: 100, pool_imbalance: same, pool_per_class: 3000,
               outside_classes: [cat, dog], outside: more, outside_share: 0.4, label_noise: 0.2,
               label_errors: next}""",
    "chosen labels": "data: {chosen_labels: labels.csv}",
    "indices": "data: {labelled_indices: 'seed{seed}.npy', unlabelled_indices: pool.npy}",
    "every label": "{data: {labels_per_class: 2, all_labels: true}, method: {name: supervised}}",
    "a ViT": """
        encoder: {name: "timm:vit_tiny_patch16_224", weights: random, options: {depth: 2}, image_size: 32,
                  mean: [0.5, 0.5, 0.5], std: [0.2, 0.2, 0.2], tune: last_blocks, blocks: 1, drop_path: 0.1}
        optimizer: {name: sgd, momentum: 0.8, lr: 0.1, head_lr: 0.2, layer_decay: 0.5,
                    decay_final_norm: false, weight_decay: 0.1, clip: 1, schedule: constant}""",
    "a wide ResNet": """
        encoder: {name: wrn-28-8, weights: random, norm_momentum: 0.1}
        token_edits: {weight: 0.5, mask_share: 0.2, mask_strength: 1, perturb_size: 0.2,
                      perturb_direction: random, shuffle_window: 3, inject_share: 0.1, inject_quantile: 0.3,
                      stage: -1, log_gradients: true}
        train: {norm_batches: 4, channels_last: false}""",
    "a probe": """
        encoder: {tune: lora, lora_rank: 2}
        head: {init: probe}
        probe: {encoders: [siglip], prompt: "a {}", fast: true}
        teacher: {kind: probe}""",
    "the cached mode": "{encoder: {tune: frozen, cached_views: 2}, head: {init: fitted, adapter: 8}}",
    "text": """
        text: {model: siglip, prompt: "a {}", descriptions: food101, shuffle: true}
        guidance: {weight: 2, teds_weight: 0.1, temperature: 0.1, loss: symmetric, weak_rows: true}
        method: {weight: 2, debias: 0.4}
        history: {rows: 100, names: false}""",
    "a supervised teacher": "teacher: {kind: supervised, steps: 5, student: teacher}",
    "a synthetic teacher": """
        data: {labels_per_class: 2}
        teacher: {kind: synthetic, accuracy: 0.6, errors: near, text_model: siglip}""",
    "a saved teacher": "teacher: {kind: model, path: colours}",
    "the loop": """
        data: {val: checked}
        train: {steps: 10, warmup: 2, batch_size: 4, unlabelled_ratio: 2, accumulate: 2, ema: 0.9,
                ema_warmup: false, eval_every: 5, select: best, save_every: 5, precision: bf16, device: cpu,
                workers: 1, compile: true, gradient_checkpointing: true, trackers: [tensorboard],
                compare: true, report: false}""",
    "a GPU": "train: {replay: true, device_views: true, decoded_gib: 1}",
}
METHOD_KEYS = {
    "supervised_strong": "",
    "pi_model": "",
    "fixmatch": "threshold: 0.5",
    "flexmatch": "threshold: 0.5",
    "pseudo_label": "threshold: 0.5",
    "freematch": "momentum: 0.5, initial_threshold: 0.5, fairness_weight: 0.5",
    "softmatch": "momentum: 0.5, n_sigma: 3",
    "dash": "warmup: 0.5, stages: 5",
    "soc": "alpha: 3, window: 100, clusters: even",
    "pepl": "momentum: 0.5, initial_threshold: 0.5",
    "mean_teacher": "momentum: 0.5, ramp: 0.5",
    "vat": "radius: 3, probe_radius: 2, entropy_weight: 0.5, ramp: 0.5, ease_in: 5",
    "uda": "threshold: 0.5, temperature: 0.5, annealing: linear",
    "mixmatch": "temperature: 0.3, alpha: 0.3, ramp: 0.5, ease_in: 5",
    "remixmatch": """temperature: 0.3, alpha: 0.3, unmixed_weight: 1, rotation_weight: 1, momentum: 0.5,
        ramp: 0.5, ease_in: 5""",
    "adamatch": "threshold: 0.5, momentum: 0.5, ease_in: 5",
    "defixmatch": "threshold: 0.5, ease_in: 5",
    "comatch": """threshold: 0.5, graph_threshold: 0.5, graph_weight: 2, temperature: 0.5, smoothing: 0.5,
        projection: 8, projection_heads: 3, queue_batches: 2, align_batches: 2, warmup: 0.5""",
    "simmatch": """threshold: 0.5, instance_weight: 2, temperature: 0.5, smoothing: 0.5, projection: 8,
        projection_heads: 3, bank_momentum: 0.5, align_batches: 2, warmup: 0.5""",
    "iomatch": """threshold: 0.5, open_threshold: 0.3, binary_weight: 2, open_weight: 2, projection: 8,
        align_batches: 2, warmup: 0.5""",
    "abc": "base: freematch, fairness_weight: 0, abc_threshold: 0.5, abc_weight: 2",
    "darp": """base: fixmatch, darp_shares: uniform, darp_warmup: 0.5, darp_keep: 3, darp_every: 2,
        darp_rounds: 2""",
}
RECIPE_KEYS |= {name: f"method: {{name: {name}, {keys}}}" for name, keys in METHOD_KEYS.items()}


@pytest.mark.parametrize("group", RECIPE_KEYS)
def test_the_keys_of_a_recipe_take_effect(dry_run, group):
    Path("base.yaml").write_text("{format: 1, data: {source: photos}, encoder: {name: vit}}")
    sections = yaml.safe_load(RECIPE_KEYS[group])
    Path("mine.yaml").write_text(yaml.safe_dump({"base": "base.yaml", **sections}))
    recipe = dry_run("mine.yaml")
    for section, keys in sections.items():
        assert {key: recipe[section][key] for key in keys} == keys


def test_a_config_of_usb_becomes_a_recipe(dry_run):
    config = {"algorithm": "freematch", "dataset": "cifar10", "net": "wrn_28_2", "num_labels": 40, "seed": 0}
    Path("freematch_cifar10_40_0.yaml").write_text(yaml.safe_dump(config))
    overrides = "num_labels=250 seed=1 guidance=on num_train_iter=2000 train.precision=fp32"
    recipe = dry_run(f"freematch_cifar10_40_0.yaml {overrides}")
    wanted = {
        "seed": 1,
        "method.name": "freematch",
        "encoder.name": "wrn_28_2",
        "data.labels_per_class": 25,
        "guidance.weight": 1,
        "train.steps": 2000,
        "train.precision": "fp32",
    }
    assert {key: reduce(getitem, key.split("."), recipe) for key in wanted} == wanted
    Path("mine.yaml").write_text(yaml.safe_dump(recipe))
    assert dry_run("mine.yaml") == recipe
