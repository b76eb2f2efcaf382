"""Distillation, alignment and the text head: their formulas, and how they combine with the rest."""

import math
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tiny import TEXT, same_weights, save_model, tiny_recipe

import vlssl
from vlssl import VlsslError
from vlssl.data.views import Preprocess, plain_view
from vlssl.methods import METHODS, Seen, Setup
from vlssl.models.aligned_head import AlignedHead, centred_embeddings, fit_projection
from vlssl.models.network import Network
from vlssl.objective.terms.alignment import EmbeddingAlignment
from vlssl.objective.terms.distillation import Distillation
from vlssl.storage.run_folder import read_record
from vlssl.training.controls import CONTROLS, control_recipe, teacher_recipe
from vlssl.training.metrics import read_metrics
from vlssl.training.mild_views import MildAugment
from vlssl.training.recipe import flat_settings, read_recipe, resolved
from vlssl.training.run import train

pytestmark = pytest.mark.usefixtures("common_cache")
SETUP = Setup(classes=2, pool_size=2, steps=1, batch_size=1)


@pytest.fixture
def aligned(colour_photos, text_model, tmp_path):
    """Trains a tiny aligned student. A later override replaces an earlier one."""

    def run(*overrides, name="run"):
        settings = ["method.name=supervised", "distillation=on", "alignment=on", "head.kind=text"]
        settings += [f"text.model={text_model}", f"probe.encoders=[{text_model}]", "data.mild_crop=0.5"]
        return train(tiny_recipe(colour_photos, tmp_path / name, *settings, *overrides))

    return run


def step_with(index, edits=None, **outputs):
    return SimpleNamespace(index=torch.tensor(index), views={}, edits=edits, outputs=outputs)


def test_distillation_by_hand():
    term = Distillation(SETUP, torch.tensor([[1.0, 0], [0.9, 0.1]]), weight=3, temperature=2)
    undecided = Seen(None, torch.zeros(1, 2))
    expected = 3 * 4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))  # √0.9 : √0.1 is 3 : 1
    assert term(step_with([1], strong=undecided), None)["distillation"] == pytest.approx(expected)
    assert term(step_with([0], strong=undecided), None)["distillation"] == pytest.approx(12 * math.log(2))

    agreeing = Seen(None, torch.tensor([[0.9, 0.1]]).log())
    edited = step_with([1], SimpleNamespace(weight=0.25), strong=agreeing, edited=undecided)
    assert term(edited, None)["distillation"] == pytest.approx(expected / 4, abs=1e-5)


def test_the_text_head_and_alignment_by_hand():
    head = AlignedHead.for_bank(2, torch.tensor([[5.0, 0], [0, 2]]), scale=10).requires_grad_(False)
    head.projection.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    features = torch.tensor([[4.0, 3]])
    lead = 10 * (0.8 - 0.6) / math.sqrt(2)  # the centred texts are ±(1, −1) / √2
    assert head(features)[0].tolist() == pytest.approx([lead, -lead], abs=1e-5)

    term = EmbeddingAlignment(SETUP, torch.eye(2), [head], weight=8)
    assert term(step_with([1], strong=Seen(features, None)), None)["alignment"] == pytest.approx(8 * 0.4)


def test_the_teachers_embeddings_are_centred_as_unit_vectors():
    expected = torch.tensor([[1.0, -1], [-1, 1]]) / math.sqrt(2)
    torch.testing.assert_close(centred_embeddings(torch.tensor([[9.0, 0], [0, 2]])), expected)


def test_a_fitted_projection_finds_a_linear_teacher_and_keeps_its_size():
    torch.manual_seed(0)
    features = 5 + 30 * torch.randn(500, 8)
    targets = (features - 5) @ torch.randn(8, 6) / 100 + 0.5
    projection = torch.nn.Linear(8, 6).requires_grad_(False)
    size = projection.weight.norm()
    fit_projection(projection, features, targets)
    assert torch.cosine_similarity(projection(features), targets).mean() > 0.99
    assert projection.weight.norm() == pytest.approx(size)


def test_the_residual_separates_classes_that_have_the_same_text(aligned, monkeypatch):
    monkeypatch.setattr("vlssl.training.precomputed.class_vectors", lambda *_: torch.ones(3, 24))
    settings = ["train.steps=1", "head.init=fitted", "optimizer.lr=1e-9"]
    assert aligned(*settings).summary.test.accuracy == 1
    without = aligned(*settings, "head.residual=false", name="without")
    head = vlssl.load(without.folder).head
    assert torch.equal(head.texts[0], head.texts[1]) and not head.weight.any()
    assert without.summary.test.accuracy == pytest.approx(1 / 3)


def test_a_step_has_one_pass_of_each_image_and_the_teacher_embeds_once(
    aligned, embedded, monkeypatch, tmp_path
):
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path / "empty"))
    passes, features = [], Network.features

    def counting(network, pixels, edit=None):
        if network.training:
            passes.append(len(pixels[0]))
        return features(network, pixels, edit)

    monkeypatch.setattr(Network, "features", counting)
    run = aligned("train.unlabelled_ratio=3", "history=on")
    assert passes == [4 + 12] * 4
    assert len(embedded) == len(run.split.data.train)
    assert (run.folder / "history.parquet").exists()


def test_alignment_takes_any_image_text_model_and_no_other(aligned, siglip, vit):
    run = aligned(f"text.model={siglip}", "train.steps=1")
    assert load_file(run.folder / "embeddings.safetensors")["rows"].shape == (24, 32)
    with pytest.raises(VlsslError, match="reads images, not text"):
        aligned(f"text.model={vit}", name="refused")


def test_a_language_model_is_refused_before_the_probe_is_fitted(aligned, embedded, tmp_path):
    from transformers import BertConfig, BertModel

    bert = save_model(tmp_path / "bert", BertModel, BertConfig(**TEXT), images=False, texts=True)
    with pytest.raises(VlsslError, match="needs an image-text model"):
        aligned(f"text.model={bert}")
    assert not embedded and not (tmp_path / "run/probe.safetensors").exists()


def test_the_device_renders_the_same_mild_views(aligned):
    def losses(name, *overrides):
        return [row["loss_alignment"] for row in read_metrics(aligned(*overrides, name=name).folder)]

    on_device = losses("device", "train.device_views=true")
    assert on_device == pytest.approx(losses("pillow"), abs=0.02)
    assert on_device != pytest.approx(
        losses("strong", "train.device_views=true", "data.mild_crop=null"), abs=0.1
    )


def test_the_losses_fall_and_are_weighted(aligned, capsys):
    rows = list(read_metrics(aligned("train.steps=20").folder))
    printed = capsys.readouterr().out
    assert "with supervised + distillation + alignment" in printed and ", alignment " in printed
    assert rows[-1]["loss_alignment"] < rows[0]["loss_alignment"] / 2
    assert rows[-1]["loss_distillation"] < rows[0]["loss_distillation"]
    quarter = next(
        read_metrics(aligned("train.steps=1", "train.labelled_weight=0.25", name="quarter").folder)
    )
    assert quarter["loss_labelled"] == pytest.approx(rows[0]["loss_labelled"] / 4, rel=1e-4)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_trains_beside_both_terms(aligned, name):
    edits = [] if name == "supervised_strong" else ["token_edits=on"]
    settings = ["train.steps=1", "train.labelled_weight=0.25"]
    row = next(read_metrics(aligned(f"method.name={name}", *settings, *edits).folder))
    assert row["loss_alignment"] > 0 and row["loss_distillation"] > 0 and math.isfinite(row["loss"])


@pytest.mark.parametrize(
    ("overrides", "terms"),
    [
        ("distillation=null", {"alignment"}),
        ("alignment=null", {"distillation"}),
        ("head.kind=linear", {"alignment", "distillation"}),
        ("encoder.tune=frozen encoder.cached_views=2", {"alignment", "distillation"}),
        ("encoder.name=wrn-10-1 encoder.options={} train.norm_batches=1", {"alignment", "distillation"}),
    ],
)
def test_the_parts_are_independent(aligned, overrides, terms):
    run = aligned("head.init=fitted", "train.steps=1", *overrides.split())
    logged = {name.removeprefix("loss_") for name in next(read_metrics(run.folder)) if "loss_" in name}
    assert logged == {"labelled", *terms}
    assert bool(vlssl.load(run.folder).text_side) == ("alignment" in terms)


def test_a_run_resumes_exactly_from_the_arrays_in_its_folder(aligned, embedded, monkeypatch, tmp_path):
    settings = ["head.init=fitted", "train.save_every=2", "train.ema=0.5", "method.name=abc"]
    whole = aligned(*settings).folder
    broken = shutil.copytree(whole, tmp_path / "broken")
    shutil.rmtree(broken / "model")
    max((broken / "checkpoints").iterdir()).unlink()
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path / "empty"))
    embedded.clear()
    aligned(*settings, name="broken")
    assert same_weights(whole, broken) and not embedded


@pytest.mark.parametrize(("overrides", "pool"), [([], 24), (["data.outside_share=0"], 16)])
def test_classes_are_left_out_with_or_without_their_images(aligned, overrides, pool):
    run = aligned("data.outside_classes=[green]", "train.steps=1", *overrides)
    model = vlssl.load(run.folder)
    assert model.classes == ["blue", "red"] and read_record(run.folder)["outside_classes"] == ["green"]
    assert load_file(run.folder / "probe.safetensors")["rows"].shape == (pool, 2)
    assert len(load_file(run.folder / "embeddings.safetensors")["rows"]) == pool


def test_the_shipped_recipe_has_the_task_of_food101_tiny_and_its_controls_have_no_teacher(tmp_path):
    recipe, tiny = read_recipe("food101_aligned"), read_recipe("food101_tiny")
    assert (recipe.encoder, recipe.data.labels_per_class) == (tiny.encoder, tiny.data.labels_per_class)
    for key in ("steps", "batch_size", "unlabelled_batch_size"):
        assert getattr(recipe.train, key) == getattr(tiny.train, key)
    controls = [control_recipe(recipe, control, tmp_path) for control in CONTROLS]
    for baseline in [*controls, teacher_recipe(recipe, tmp_path)]:
        assert not (baseline.needs_probe or baseline.needs_bank or baseline.uses_pool)
        assert baseline.train.labelled_weight == 1


def test_the_parts_of_the_shipped_recipe_can_be_removed():
    parts = ["distillation=null", "alignment=null", "head.kind=linear"]
    for part in parts:
        assert read_recipe("food101_aligned", [part]).uses_pool
    assert "text.model" not in flat_settings(resolved(read_recipe("food101_aligned", parts)))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("teacher.student=teacher method.name=fixmatch", "Set it to pretrained"),
        ("head.init=names", "Set it to fitted"),
    ],
)
def test_conflicts_are_refused(override, message):
    with pytest.raises(VlsslError, match=message):
        read_recipe("food101_aligned", override.split())


@pytest.mark.parametrize("resize", [None, 18])
def test_a_mild_view_is_a_crop_of_at_least_its_share(resize):
    preprocess = Preprocess(16, resize, (0.5,) * 3, (0.5,) * 3, "bilinear")
    across, down = np.meshgrid(np.linspace(0, 255, 240), np.linspace(0, 255, 160))
    image = Image.fromarray(np.dstack([across, down, np.full_like(down, 7)]).astype(np.uint8))
    augment = MildAugment("photo", flip=False, smallest_area=0.25)
    views = [augment.view(image, preprocess, np.random.default_rng(seed), True).int() for seed in range(50)]
    heights = [float(view[1, -1, 0] - view[1, 0, 0]) / 255 * 16 / 15 for view in views]
    assert 0.48 < min(heights) < 0.6 and 0.9 < max(heights) < 1.02
    assert all((view[2] == 7).all() for view in views)
    if resize is None:
        whole = replace(augment, smallest_area=1).view(image, preprocess, np.random.default_rng(0), True)
        assert torch.equal(whole, plain_view(image, preprocess))
