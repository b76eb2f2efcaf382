"""A recipe's bank: several prompts, centring, its own vectors, and a projector that keeps their cosines."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tiny import same_weights, tiny_recipe

from vlssl import VlsslError
from vlssl.reports.history import text_vectors
from vlssl.text.bank import BankSettings, build_bank, centred
from vlssl.text.geometry import cosine_matrix
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import resolved
from vlssl.training.run import train

pytestmark = pytest.mark.usefixtures("common_cache")


def test_a_runs_bank_follows_the_text_section(colour_photos, text_model, tmp_path):
    (tmp_path / "texts.txt").write_text("Red: a\nRed: photo\ngreen: of\nblue: is\n")
    settings = [
        f"text.model={text_model}",
        'text.prompt=["{}", "this {}"]',
        "text.pooling=max",
        "text.centre=true",
    ]
    settings += [f"text.descriptions={tmp_path / 'texts.txt'}", "guidance=on", "train.steps=1"]
    folder = train(tiny_recipe(colour_photos, tmp_path / "run", *settings)).folder

    descriptions = {"red": "a\nphoto", "green": "of", "blue": "is"}
    wanted = BankSettings(text_model, ("{}", "this {}"), "max", centre=True)
    expected = build_bank(["blue", "green", "red"], descriptions, wanted).vectors
    assert torch.equal(load_file(folder / "text_bank.safetensors")["rows"], expected)
    assert tiny_recipe("photos", "run", "guidance=on", "text.prompt=[CLS] {}").text.prompt == "[CLS] {}"


def test_own_vectors_with_a_frozen_projector_keep_their_cosines_and_resume(colour_photos, tmp_path):
    file = tmp_path / "vectors.csv"
    file.write_text("red,1,0,0,2\nblue,0,1,3,0\ngreen,1,1,0,0\n")
    settings = [f"text.vectors={file}", "text.centre=true", "guidance.projector=frozen", "train.save_every=2"]
    settings.append("train.device=cpu")
    recipe = tiny_recipe(colour_photos, tmp_path / "run", *settings)
    assert "model" not in resolved(recipe)["text"]
    folder = train(recipe).folder

    bank, projected = map(torch.from_numpy, text_vectors(folder))
    torch.testing.assert_close(bank, centred(torch.tensor([[0.0, 1, 3, 0], [1, 1, 0, 0], [1, 0, 0, 2]])))
    np.testing.assert_allclose(cosine_matrix(projected), cosine_matrix(bank), atol=1e-5)
    assert list(read_metrics(folder))[-1]["text_correlation"] == pytest.approx(1, abs=1e-4)

    broken = shutil.copytree(folder, tmp_path / "broken")
    shutil.rmtree(broken / "model")
    (broken / "summary.json").unlink()
    max((broken / "checkpoints").iterdir()).unlink()
    train(tiny_recipe(colour_photos, broken, *settings))
    assert same_weights(folder, broken)

    file.write_text("red,1,0,0,2\nblue,0,1,3,0\ngreen,1,1,0,1\n")
    with pytest.raises(VlsslError, match=r"text\.vectors .* has changed"):
        train(recipe)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("text.vectors=a.npy", "text.vectors has no effect"),
        ("guidance=on text.vectors=a.npy text.model=b", "text.model has no effect: text.vectors gives"),
        ("guidance.projector=frozen guidance.teds_weight=1", "teds_weight has no effect"),
        ("guidance.geometry_weight=1", "geometry_weight has no effect"),
        ("alignment=on text.vectors=a.npy", "cannot go with alignment"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, message):
    with pytest.raises(VlsslError, match=message):
        tiny_recipe("photos", "run", *settings.split())
