"""No result is reused unless its inputs are the same, and no stale run is deleted."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from tiny import TIMM_VIT, tiny_recipe

import vlssl
from vlssl import VlsslError
from vlssl.storage.migrations import settings as migration
from vlssl.storage.run_folder import update_record
from vlssl.studies import running
from vlssl.studies.plan import read_study
from vlssl.studies.run_store import run_name
from vlssl.training.recipe.layers import Layer
from vlssl.training.run import train

METHOD = "from vlssl.methods.fixmatch import FixMatch\nclass Mine(FixMatch):\n    edition = {}\n"
DESCRIPTIONS = "red: {}\ngreen: a photo of green\nblue: a photo of blue\n"


@pytest.fixture(autouse=True)
def inputs(colour_photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(colour_photos, "photos")
    Path("mine.py").write_text(METHOD.format(1))
    Path("texts.txt").write_text(DESCRIPTIONS.format("a photo of red"))
    recipe = {
        "data": {"source": "photos", "labels_per_class": 2},
        "encoder": TIMM_VIT,
        "method": {"name": "fixmatch"},
        "train": {"steps": 2, "batch_size": 4, "workers": 0, "precision": "fp32"},
    }
    Path("tiny.yaml").write_text(yaml.safe_dump(recipe))


def run(*overrides, output="run"):
    return train(tiny_recipe("photos", output, "train.steps=2", *overrides))


def study(settings):
    """The one run of a study with these settings."""
    file = {"recipe": "tiny.yaml", "seeds": [0], "variants": {"a": settings}}
    return vlssl.run_study(file, output="out").runs[0]


def swap_test_labels():
    for source, target in (("red", "x"), ("green", "red"), ("x", "green")):
        Path("photos/test", source).rename(Path("photos/test", target))


def edit_descriptions():
    Path("texts.txt").write_text(DESCRIPTIONS.format("this is red"))


def edit_method():
    Path("mine.py").write_text(METHOD.format(2))


def retrain_teacher():
    shutil.rmtree("teacher", ignore_errors=True)
    run("method.name=supervised", "seed=1", output="teacher")


CHANGES = {
    "changed: test": (swap_test_labels, {}),
    r"text\.descriptions \(texts\.txt\)": (
        edit_descriptions,
        {"guidance": "on", "text.descriptions": "texts.txt"},
    ),
    r"method\.name \(mine\.py:Mine\)": (edit_method, {"method.name": "mine.py:Mine"}),
    r"teacher\.path \(teacher\)": (retrain_teacher, {"teacher.kind": "model", "teacher.path": "teacher"}),
}


@pytest.fixture(params=CHANGES)
def case(request, text_model):
    """What the refusal names, the change, and the settings that it matters to."""
    change, settings = CHANGES[request.param]
    if "guidance" in settings:
        settings = settings | {"text.model": text_model}
    if "teacher.path" in settings:
        run("method.name=supervised", output="teacher")
    return request.param, change, settings


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_train_refuses_a_run_whose_inputs_have_changed(case):
    message, change, settings = case
    overrides = [f"{key}={value}" for key, value in settings.items()]
    assert run(*overrides).summary == run(*overrides).summary
    change()
    for _ in ("finished", "unfinished"):
        before = files_of("run")
        with pytest.raises(VlsslError, match=f"{message}.*[Rr]estore.*output=ANOTHER_FOLDER"):
            run(*overrides)
        assert files_of("run") == before
        Path("run/summary.json").unlink(missing_ok=True)


def test_a_study_trains_afresh_and_keeps_the_stale_run(case):
    _, change, settings = case
    stale = study(settings).result.folder
    before = files_of(stale)
    change()
    fresh = study(settings).result.folder
    assert fresh != stale and files_of(stale) == before
    shutil.rmtree(stale)
    assert study(settings).result.folder == fresh


def test_a_shared_teacher_is_stale_with_its_student_and_both_return_with_their_data():
    first = study({"teacher": "on"}).result.folder
    swap_test_labels()
    assert study({"teacher": "on"}).result.folder != first
    assert len(list(Path("out/runs").glob("supervised-*/summary.json"))) == 2
    swap_test_labels()
    assert study({"teacher": "on"}).result.folder == first


def test_a_change_of_the_hidden_labels_alone_is_noticed():
    run(output="first")
    labels = Path("first/labels.csv").read_text()
    run("data.chosen_labels=first/labels.csv")
    hidden = next(path for path in Path("photos/train/red").iterdir() if path.name not in labels)
    hidden.rename(Path("photos/train/blue", hidden.name))
    with pytest.raises(VlsslError, match=r"changed: hidden labels\."):
        run("data.chosen_labels=first/labels.csv")


def test_a_module_that_the_method_imports_is_part_of_its_code(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("stale_constants.py").write_text("EDITION = 1\n")
    Path("mine.py").write_text("from stale_constants import EDITION\n" + METHOD.format("EDITION"))
    run("method.name=mine.py:Mine")
    Path("stale_constants.py").write_text("EDITION = 2\n")
    with pytest.raises(VlsslError, match="restore its imported modules"):
        run("method.name=mine.py:Mine")


def test_a_run_whose_inputs_change_during_the_study_is_not_published(monkeypatch):
    monkeypatch.setattr(running, "train", lambda *arguments: (train(*arguments), edit_method())[0])
    assert study({"method.name": "mine.py:Mine"}).status == "not run"


def test_a_study_whose_data_is_gone_keeps_its_results():
    study({})
    before = files_of("out")
    shutil.rmtree("photos")
    with pytest.raises(VlsslError, match=r"cannot be checked.*results\.json"):
        study({})
    assert files_of("out") == before


def test_a_record_without_a_part_is_reused_and_completed():
    run("method.name=mine.py:Mine")
    record = json.loads(Path("run/run.json").read_text())
    del record["fingerprint"]
    Path("run/run.json").write_text(json.dumps(record))
    assert run("method.name=mine.py:Mine").summary.steps == 2
    edit_method()
    with pytest.raises(VlsslError, match="restore its method code"):
        run("method.name=mine.py:Mine")


def test_one_line_of_the_migration_changes_a_default(monkeypatch):
    """As if the default of data.flip had been False, and were now True."""
    names = {flip: run_name(tiny_recipe("photos", "run", f"data.flip={flip}")) for flip in (True, False)}
    run("data.flip=false")
    stored = study({"data.flip": False}).result.folder
    change = migration.NewDefault(migration.current_revision() + 1, "data.flip", before=False, after=True)
    monkeypatch.setattr(migration, "CHANGES", [*migration.CHANGES, change])

    assert run().summary.steps == 2  # the same command still means the stored run
    update_record(Path("run"), settings_revision=change.revision)
    with pytest.raises(VlsslError, match=r"data\.flip was False and is now True"):
        run()

    # The name that leaves the key out goes with the earlier default.
    assert run_name(tiny_recipe("photos", "run", "data.flip=false")) == names[True]
    assert run_name(tiny_recipe("photos", "run")) not in names.values()
    stored = stored.rename(stored.with_name(Path(study_folder({"data.flip": False})).name))
    assert study({"data.flip": False}).result.folder == stored
    assert study({}).result.settings["data.flip"] is True


def study_folder(settings):
    file = Layer("study", {"recipe": "tiny.yaml", "seeds": [0], "variants": {"a": settings}})
    return read_study(file, root=Path("elsewhere")).runs[0].recipe.output
