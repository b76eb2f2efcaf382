"""The plain commands give no flattering figure, lose no edit, and open nothing to other users."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from labelling import edit_tags, label, move, shown, table
from PIL import Image
from tiny import scene, tiny_recipe, write_scenes

import vlssl
from vlssl import VlsslError
from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.project.project import Project
from vlssl.training.run import train


@pytest.fixture
def root(tmp_path):
    return write_scenes(tmp_path / "scenes") / "train"


@pytest.fixture
def out(root, vit, tmp_path):
    vlssl.fit(root, encoders=[vit], output=tmp_path / "out")
    return tmp_path / "out"


def patients(folder, names, seed):
    """Two new pictures of each class for each patient."""
    paths = [folder / kind / name / f"{n}.png" for name in names for kind in ("red", "blue") for n in (0, 1)]
    for number, path in enumerate(paths, seed):
        path.parent.mkdir(parents=True, exist_ok=True)
        scene(number).save(path)
    return folder


@pytest.mark.parametrize(("command", "prefix"), [("fit", "patient"), ("fit", "who"), ("train", "patient")])
def test_evaluate_leaves_out_new_images_of_the_training_patients(vit, tmp_path, command, prefix):
    names, out = [f"{prefix}{number}" for number in range(5)], tmp_path / "out"
    source, options = patients(tmp_path / "old", names[:3], 0), {"group_level": 1} if prefix == "who" else {}
    if command == "fit":
        vlssl.fit(source, encoders=[vit], output=out, **options)
    else:
        train(tiny_recipe(source, out, "data.labels_per_class=4"))
    new = patients(tmp_path / "new", names[2:], 100)
    result = vlssl.evaluate(out, new)
    assert (result.images, result.left_out.same_group, result.left_out.groups_checked) == (8, 4, True)
    assert vlssl.evaluate(out, new, group_column="none").images == 12
    with pytest.raises(VlsslError, match="group with"):
        vlssl.evaluate(out, patients(tmp_path / "same", names[:2], 200))

    alone = vlssl.evaluate(shutil.copytree(out / "model", tmp_path / "alone"), new, **options)
    assert alone.images == 12 and "if their groups were in training" in str(alone)


def test_an_unchanged_row_does_not_label_a_new_photo_with_its_name(root, out, tmp_path):
    photo = (root / "unlabelled/0.png").rename(root / "unlabelled/IMG.png")
    file = table(tmp_path / "f.csv", red=photo)
    assert vlssl.fit(out, labels=file).info["labelled"] == 9
    scene(500).save(photo)
    assert vlssl.fit(out, labels=file).info["labelled"] == 8
    assert vlssl.fit(out, labels=file, forget=str(file)).info["labelled"] == 9


def test_a_row_of_the_pool_labels_only_the_picture_that_it_was_about(root, out):
    rows = list(csv.DictReader((out / "pool.csv").read_text().splitlines()))
    with (out / "pool.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"confirmed": "yes"} for row in rows)
    scene(500).save(root / "unlabelled/0.png")
    edit_tags(root / "unlabelled/1.png", "still the same picture")
    assert [image.path for image in vlssl.inspect(out).images if not image.label] == [
        str(root / "unlabelled/0.png")
    ]


@pytest.mark.parametrize(("others", "expected"), [([], "cat"), (["fox/y.png"], "dog")])
def test_a_move_out_of_an_emptied_class_counts_and_a_merge_does_not(put, tmp_path, others, expected):
    root = put("cat/a.png", "dog/b.png", "fox/x.png", *others)
    project = Project.create(tmp_path / "run", root)
    label(project, x="dog")
    for file in list((root / "fox").iterdir()):
        move(file, root / "cat")
    (root / "fox").rmdir()
    assert shown(project)["x"] == expected


def test_an_edited_source_of_labels_is_read_again(put, tmp_path):
    root = put("cat/a.png", "dog/b.png", "c.png", "d.png", "e.png")
    file = table(tmp_path / "f.csv", cat=root / "c.png", dog=root / "d.png")
    copy = Path(shutil.copy(root / "e.png", put("cat/", root="round") / "cat"))
    project = Project.create(tmp_path / "run", root, labels=[file, tmp_path / "round"])
    table(file, dog=root / "c.png")
    move(copy, tmp_path / "round/dog")
    assert "keeps 1 label that it no longer gives: d.png" in repr(vlssl.inspect(project.folder))
    assert shown(project) == {"a": "cat", "b": "dog", "c": "dog", "d": "dog", "e": "dog"}
    label(Project(project.folder), c="cat")
    assert shown(project)["c"] == "cat"
    file.write_text("path,label\n")
    with pytest.raises(VlsslError, match=r"has changed since.*rename it"):
        vlssl.inspect(project.folder)


def test_an_edited_model_card_is_kept(out, vit, tmp_path):
    model = vlssl.fit(out)
    model.save(tmp_path / "saved")
    assert (
        not list(out.glob("*edited*")) and str(tmp_path.parent) not in (out / "model/README.md").read_text()
    )
    for folder, replace in ((out / "model", lambda _: vlssl.fit(out)), (tmp_path / "saved", model.save)):
        with (folder / "README.md").open("a") as card:
            card.write("For the field team.")
        replace(folder)
        assert "field team" in folder.with_name(f"{folder.name}-README-edited.md").read_text()
        assert "field team" not in (folder / "README.md").read_text()


def test_an_export_has_a_card_and_says_what_it_lacks(cli, out, capsys):
    with pytest.raises(VlsslError, match="inside a model's folder"):
        cli("export", out, "--onnx", "-o", out / "model/web")
    cli("export", out, "--onnx")
    export = out / "model/onnx"
    assert "outsider flag is not part of the export" in " ".join(capsys.readouterr().out.split())
    assert json.loads((export / "classifier.json").read_text())["flags_outsiders"] is False
    card = (export / "README.md").read_text()
    assert "## Base weights" in card and "It flags" not in card
    (export / "README.md").write_text(f"{card}More.")
    with pytest.raises(VlsslError, match="may hold your edits"):
        cli("export", out, "--onnx")


def test_a_mistyped_local_encoder_is_not_sent_to_the_hub(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vlssl.models.revisions._latest_commit", lambda *_: pytest.fail("asked the Hub"))
    with pytest.raises(VlsslError, match="not in the folder scenes"):
        vlssl.fit(root, encoders=["scenes/jane_model"])


def test_a_deep_image_in_other_units_is_an_error(vit):
    rng = np.random.default_rng(0)

    def frame(level):
        return rng.normal(level, 100, (32, 32)).astype(np.uint16)

    frames = {"cold": [frame(29000) for _ in range(3)], "hot": [frame(31000) for _ in range(3)]}
    model = vlssl.fit(frames, encoders=[vit])
    results = model.predict([frame(32000), frame(3000), Image.new("RGB", (32, 32)), frame(60000)])
    assert [result.label is None for result in results] == [False, True, False, True]
    assert "far outside the model's scale" in results[1].error


def test_the_switch_to_a_baseline_shows_the_figure_that_lost(root, vit, monkeypatch, capsys):
    unswitched = vlssl.fit(root, encoders=[vit]).info
    compared = []  # the accuracies on which it is decided, which is before either model follows the prior

    def clear_lead(held_out, rival):
        compared.append((held_out.accuracy, (rival == held_out.labels).mean()))
        return 9.0

    monkeypatch.setattr(HeldOutPredictions, "lead", clear_lead)
    info = vlssl.fit(root, encoders=[vit]).info
    lost, won = compared[0]
    assert unswitched["baseline"] is None and info["switch"] == {
        "images": 8,
        "baseline_accuracy": won,
        "semi_supervised_accuracy": lost,
    }
    printed = " ".join(capsys.readouterr().out.split())
    assert f"the semi-supervised model {lost:.1%}" in printed and "clearly" not in printed
