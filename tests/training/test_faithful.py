"""The details in which the papers' recipes follow their authors' code."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import tiny_recipe, weak_view, weights_of, write_photos
from torchvision import transforms

from vlssl import VlsslError, load
from vlssl.data.views import Augment, Preprocess, plain_view
from vlssl.methods import METHODS, Setup
from vlssl.training.build import build_encoder
from vlssl.training.recipe import read_recipe
from vlssl.training.run import train

MAE = Preprocess(224, None, (0.5,) * 3, (0.5,) * 3, "bilinear")
TIMM = Preprocess(256, 283, (0.5,) * 3, (0.5,) * 3, "bilinear")
SEMIVISBOOSTER = ["food101_404", "cifar100_200", "cifar100_400", "stl10_40", "eurosat_20", "semi_aves"]


def augment_of(name):
    data = read_recipe(name).data
    return Augment(data.framing, data.flip, data.flip_vertical)


def ramps(width, height):
    """Red rises from left to right and green from top to bottom, so a view shows what it was cut from."""
    rows, columns = np.indices((height, width))
    return Image.fromarray(
        np.uint8(np.stack([255 * columns / (width - 1), *[255 * rows / (height - 1)] * 2], 2))
    )


@pytest.mark.parametrize("name", ["food101_404", "semi_aves"])
def test_photos_are_scored_on_a_centre_crop_and_squashed_for_the_weak_view(name):
    augment, photo = augment_of(name), ramps(512, 256)
    expected = transforms.Compose(
        [transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()]
    )
    assert torch.equal(plain_view(photo, augment.plain(MAE)), expected(photo))
    red = weak_view(photo, augment.plain(MAE), np.random.default_rng(0), augment)[0].float()
    assert red.max() - red.min() == pytest.approx(255 * 7 / 8, abs=3)


def test_the_saved_model_frames_as_the_recipe_does(colour_photos, tmp_path):
    folder = train(tiny_recipe(colour_photos, tmp_path / "run", "data.framing=photo")).folder
    assert load(folder).encoders[0].preprocess.resize == int(16 / 0.875)


@pytest.mark.parametrize("name", ["cifar100_200", "eurosat_20", "stl10_40"])
def test_views_of_thumbnails_can_show_every_pixel(name):
    augment, rng, thumbnail = augment_of(name), np.random.default_rng(0), ramps(32, 32)
    views = [weak_view(thumbnail, augment.plain(TIMM), rng, augment) for _ in range(30)]
    for shown in (plain_view(thumbnail, augment.plain(TIMM))[None], torch.stack(views)):
        assert shown.amin((0, 2, 3)).tolist() == [0] * 3 and shown.amax((0, 2, 3)).tolist() == [255] * 3
    assert plain_view(thumbnail, TIMM).min() > 0


@pytest.mark.parametrize(("name", "least", "most"), [("eurosat_20", 35, 65), ("cifar100_200", 0, 0)])
def test_eurosat_is_also_flipped_vertically(name, least, most):
    augment, rng = augment_of(name), np.random.default_rng(0)
    greens = [weak_view(ramps(32, 32), augment.plain(TIMM), rng, augment)[1] for _ in range(100)]
    assert least <= sum(bool(green[0, 0] > green[-1, 0]) for green in greens) <= most


def test_warm_ups_and_contrastive_rows():
    recipes = [read_recipe(name) for name in SEMIVISBOOSTER]
    assert [recipe.train.warmup_steps for recipe in recipes] == [10240, 5120, 10240, 5120, 10240, 10240]
    assert all(recipe.guidance.weak_rows for recipe in recipes)
    for change in ("teacher=on", "method.name=supervised", "method.name=pseudo_label"):
        assert not read_recipe("food101_404", [change]).guidance.weak_rows


def test_freematch_starts_every_class_at_its_first_threshold():
    method = METHODS["freematch"](Setup(2, 4, 100, 2), momentum=0.9, initial_threshold=1)
    probs = torch.tensor([[1.0, 0], [1, 0], [0.3, 0.7]])
    method.select(probs, torch.arange(3), 0)
    assert method.class_probs.tolist() == pytest.approx([0.9 + 0.23 / 3, 0.9 + 0.07 / 3])
    assert read_recipe("food101_404").method.options["initial_threshold"] == 1


@pytest.mark.parametrize(("steps", "momentum"), [(204800, 0.001), (100, 0.1)])
def test_a_wide_resnets_statistics_move_slowly(steps, momentum):
    encoder, _ = build_encoder(read_recipe("ta_cifar100", ["encoder.name=wrn-10-1", f"train.steps={steps}"]))
    norms = [module.momentum for module in encoder.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    assert norms == pytest.approx([momentum] * 7)


def test_soc_gives_its_authors_targets():
    case = json.loads((Path(__file__).parents[1] / "fixtures" / "soc.json").read_text())
    method = METHODS["soc"](
        Setup(case["classes"], case["pool_size"], 20, 5), alpha=case["alpha"], window=case["window"]
    )
    method.medoids.copy_(torch.tensor(case["medoids"]))
    for step, batch in enumerate(case["steps"]):
        targets = method.select(
            torch.tensor(batch["weak_logits"]).softmax(1), torch.tensor(batch["index"]), step
        )
        torch.testing.assert_close(targets.soft, torch.tensor(batch["targets"]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("tuning", [["encoder.tune=full"], ["encoder.tune=lora", "head.adapter=4"]])
def test_fixmatch_fs_student_starts_from_its_teacher_or_afresh(colour_photos, tmp_path, tuning):
    recipe = read_recipe("food101_404_fixmatch_f")
    assert (recipe.teacher.student, recipe.train.batch_size, recipe.optimizer.lr) == ("teacher", 16, 5e-5)

    def run(name, *overrides):
        return train(tiny_recipe(colour_photos, tmp_path / name, *tuning, *overrides)).folder

    teacher, untrained = run("teacher", "method.name=supervised"), run("untrained", "optimizer.lr=1e-30")
    still = ["teacher.kind=model", f"teacher.path={teacher}", "optimizer.lr=1e-30"]
    for start, origin in (("teacher", teacher), ("pretrained", untrained)):
        student = run(f"from {start}", *still, f"teacher.student={start}")
        torch.testing.assert_close(weights_of(student), weights_of(origin), atol=1e-7, rtol=0)
    with pytest.raises(VlsslError, match=r"teacher\.student=pretrained"):
        run("wider", *still, "teacher.student=teacher", "encoder.options.embed_dim=32")


def test_both_runs_of_a_comparison_choose_their_model_alike(colour_photos, tmp_path):
    val = write_photos(tmp_path / "other", seed=1) / "test"
    settings = [
        f"data.val={val}",
        "train.eval_every=1",
        "train.select=best",
        "train.compare=true",
        "teacher=on",
    ]
    folder = train(tiny_recipe(colour_photos, tmp_path / "run", *settings)).folder
    chosen = [
        read_recipe(folder / name / "recipe.yaml").train.select for name in ("", "labels_only", "teacher")
    ]
    assert chosen == ["best", "best", "last"]
