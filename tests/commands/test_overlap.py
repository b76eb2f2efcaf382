"""No figure is measured on what the model learnt from."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from reading import read_data
from tiny import scene, tiny_recipe, write_scenes

import vlssl
from vlssl import VlsslError
from vlssl.data.collection import ImageSet
from vlssl.inference.model_folder import LEARNT_IMAGES
from vlssl.probe.pipeline import ProbeOptions, fit_probe
from vlssl.readers.layout import Layout
from vlssl.training.run import train


@pytest.fixture
def root(tmp_path):
    return write_scenes(tmp_path / "scenes")


@pytest.fixture
def leaky(root):
    shutil.copy(root / "test/red/0.png", root / "train/red/exact.png")
    Image.open(root / "test/blue/0.png").save(root / "train/blue/near.jpg", quality=90)
    return root


def test_fit_gives_the_model_that_it_would_without_the_copies_and_says_so(root, vit, tmp_path, request):
    clean = vlssl.fit(root, encoders=[vit])
    out = tmp_path / "out"
    model = vlssl.fit(request.getfixturevalue("leaky"), encoders=[vit], output=out)
    assert model.head.state_dict()["bias"].equal(clean.head.state_dict()["bias"])
    summary = json.loads((out / "summary.json").read_text())
    assert summary["test"] == clean.info["test"] and summary["labelled"] == 8
    assert (summary["overlap"]["exact_copies"], summary["overlap"]["near_copies"]) == (1, 1)
    vlssl.report(out)
    for page in (out / "model/README.md", out / "report.html"):
        assert "Left out 2 training images (2 labelled)" in page.read_text()


def test_a_label_in_a_project_returns_when_its_test_copy_goes(root, vit, tmp_path):
    out, table = tmp_path / "out", tmp_path / "more.csv"
    table.write_text(f"path,label\n{root}/train/unlabelled/0.png,red\n")
    assert vlssl.fit(root, encoders=[vit], output=out, labels=[table]).info["labelled"] == 9
    Image.open(root / "train/unlabelled/0.png").save(root / "test/red/copy.bmp")
    assert vlssl.fit(out).info["labelled"] == 8
    (root / "test/red/copy.bmp").unlink()
    assert vlssl.fit(out).info["labelled"] == 9


@pytest.mark.parametrize("multi_label", [False, True])
def test_near_copies_share_a_fold_even_in_different_groups(root, vit, tmp_path, multi_label):
    Image.open(root / "train/red/0.png").save(root / "train/red/copy.jpg", quality=90)
    files = sorted((root / "train").glob("[rb]*/*"))
    rows = [f"{file},{file.parent.name},g{number}\n" for number, file in enumerate(files)]
    (tmp_path / "t.csv").write_text("path,label,who\n" + "".join(rows))
    data = read_data(tmp_path / "t.csv", group_column="who", label_column="label", multi_label=multi_label)
    groups = fit_probe(data, ProbeOptions([vit], details=False)).solution.groups
    by_file = {data.train.path(index): group for index, group in enumerate(groups)}
    assert by_file[root / "train/red/0.png"] == by_file[root / "train/red/copy.jpg"] and len(set(groups)) == 8


def test_evaluate_leaves_out_and_counts_what_the_model_learnt_from(root, vit, tmp_path):
    fitted = vlssl.fit(root, encoders=[vit])
    fitted.save(tmp_path / "model")
    assert b"scenes" not in (tmp_path / "model" / LEARNT_IMAGES).read_bytes()
    clean = vlssl.evaluate(fitted, root / "test")
    assert clean.left_out is None
    with pytest.raises(
        VlsslError, match=r"No image is left.*8 images that the model learnt from with a label"
    ):
        vlssl.evaluate(fitted, root / "train")

    new = shutil.move(root / "test", tmp_path / "new")
    shutil.copy(root / "train/red/0.png", new / "red/exact.png")
    Image.open(root / "train/red/1.png").resize((96, 96)).save(new / "red/near.jpg", quality=90)
    shutil.copy(root / "train/unlabelled/0.png", new / "red/pool.png")
    (new / "giraffe").mkdir()
    scene(900).save(new / "giraffe/0.png")
    shutil.rmtree(root)
    for model in (fitted, tmp_path / "model", vlssl.load(tmp_path / "model")):
        result = vlssl.evaluate(model, new, output=tmp_path / "scores.json")
        assert (result.images, result.accuracy) == (4, clean.accuracy) and "4 more left out" in str(result)
    assert json.loads((tmp_path / "scores.json").read_text())["left_out"] == {
        **{"labelled": 2, "unlabelled": 1, "same_group": 0},
        **{"outside_classes": 1, "overlap_checked": True},
    }
    (new / "giraffe").rename(new / "blues")
    with pytest.raises(VlsslError, match="did you mean 'blue'"):
        vlssl.evaluate(fitted, new)


def test_evaluate_leaves_out_the_group_of_a_learnt_image_and_never_scores_a_guess(root, vit, tmp_path):
    model = vlssl.fit(root, encoders=[vit], output=tmp_path / "out")
    rows = ["train/red/0.png,red,1", "test/red/0.png,red,1", "test/blue/0.png,blue,2"]
    (root / "t.csv").write_text("\n".join(["path,label,patient_id", *rows]))
    result = vlssl.evaluate(model, root / "t.csv", split="train+test")
    assert (result.images, result.left_out.labelled, result.left_out.same_group) == (1, 1, 1)
    with pytest.raises(VlsslError, match="guesses"):
        vlssl.evaluate(model, tmp_path / "out/pool.csv")


@pytest.mark.parametrize("command", ["fit", "train"])
def test_a_model_that_remembers_nothing_is_checked_by_its_folder_or_says_that_it_was_not(
    root, vit, tmp_path, command
):
    out = tmp_path / "out"
    if command == "fit":
        vlssl.fit(root, encoders=[vit], output=out)
    else:
        train(tiny_recipe(root, out, "data.labels_per_class=4"))
    (out / "model" / LEARNT_IMAGES).unlink()
    new = shutil.copytree(root / "test", tmp_path / "new")
    shutil.copy(root / "train/red/0.png", new / "red/exact.png")
    left_out = vlssl.evaluate(out, new).left_out
    assert left_out.labelled == 1 and left_out.overlap_checked

    alone = vlssl.evaluate(shutil.copytree(out / "model", tmp_path / "alone"), new)
    assert alone.images == 5 and "could not be checked" in str(alone)
    shutil.rmtree(root)
    left_out = vlssl.evaluate(out, new).left_out
    assert left_out.labelled == (command == "train") and not left_out.overlap_checked


def test_a_damaged_record_is_an_error(root, vit, tmp_path):
    vlssl.fit(root, encoders=[vit]).save(tmp_path / "model")
    (tmp_path / "model" / LEARNT_IMAGES).write_bytes(b"cut off")
    with pytest.raises(VlsslError, match="damaged"):
        vlssl.evaluate(tmp_path / "model", root)


def copies_in(data):
    return int(np.isin(data.train.digests, ImageSet.join([data.val, data.test]).digests).sum())


def test_train_drops_the_copies_that_fit_drops_and_its_model_remembers_the_rest(leaky, tmp_path):
    run = train(tiny_recipe(leaky, tmp_path / "run"))
    assert copies_in(run.split.data) == 0 and len(run.split.data.train) == 12
    assert set(run.split.data.train.digests) == set(read_data(leaky).train.digests)
    overlap = run.summary.overlap
    assert (overlap.exact_copies, overlap.near_copies, overlap.kept) == (1, 1, False)
    assert "Left out 2 training images" in (tmp_path / "run/model/README.md").read_text()
    assert vlssl.evaluate(tmp_path / "run", leaky).images == run.summary.test.images == 4


def test_train_drops_outside_images_that_are_copies_of_test_images(root, tmp_path):
    (tmp_path / "outside").mkdir()
    scene(900).save(tmp_path / "outside/new.png")
    shutil.copy(root / "test/red/0.png", tmp_path / "outside/exact.png")
    Image.open(root / "test/blue/0.png").save(tmp_path / "outside/near.jpg", quality=90)
    data = train(tiny_recipe(root, tmp_path / "run", f"data.outside={tmp_path / 'outside'}")).split.data
    files = [data.train.path(index) for index in range(len(data.train))]
    assert [file.name for file in files if file.parent.name == "outside"] == ["new.png"]
    assert "Left out 2 images of data.outside" in data.summary()


def test_train_keeps_a_published_split_and_counts_its_copies(leaky, tmp_path, monkeypatch):
    monkeypatch.setattr(Layout, "is_curated", True)
    run = train(tiny_recipe(leaky, tmp_path / "run"))
    assert copies_in(run.split.data) == run.summary.overlap.exact_copies == 1 and run.summary.overlap.kept


def test_a_releases_run_goes_on_with_the_copies_that_it_began_with(leaky, tmp_path, monkeypatch):
    recipe = tiny_recipe(leaky, tmp_path / "run", "data.framing=encoder", "data.flip=true")
    with monkeypatch.context() as patch:
        patch.setattr(Layout, "is_curated", True)
        began = train(recipe).split.data.fingerprint()
    with pytest.raises(VlsslError, match="has changed"):
        train(recipe)
    record = tmp_path / "run/run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"settings_revision": 3}))
    assert train(recipe).split.data.fingerprint() == began
    assert train(recipe, read_data(leaky, check_overlap=False)).split.data.fingerprint() == began


def test_train_keeps_groups_apart_unless_told_that_there_are_none(root, tmp_path):
    for number, file in enumerate(sorted(root.glob("*/[rb]*/*.png"))):
        (file.parent / f"patient{number % 11}").mkdir()
        file.rename(file.parent / f"patient{number % 11}" / file.name)
    assert train(tiny_recipe(root, tmp_path / "a")).summary.overlap.same_group == 1
    assert train(tiny_recipe(root, tmp_path / "b", "data.group_column=none")).summary.overlap.same_group == 0
