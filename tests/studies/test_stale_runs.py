"""No result is reused unless its inputs are the same, and no stale run is deleted."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file, save_file
from tiny import TIMM_VIT, tiny_recipe, tiny_vit

import vlssl
from vlssl import VlsslError
from vlssl.storage.fingerprint import changed_parts
from vlssl.storage.migrations.pixels import EARLIER_CONVERSION
from vlssl.storage.run_folder import read_record, update_record
from vlssl.studies import run_store, running
from vlssl.training import record as record_module
from vlssl.training import run as run_module
from vlssl.training.fingerprint import pretrained_fingerprint
from vlssl.training.migration import EarlierRules
from vlssl.training.recipe import read_recipe
from vlssl.training.recipe.settings import EncoderSettings
from vlssl.training.run import train
from vlssl.training.run_data import read_run_data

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
    del sys.modules["stale_constants"]
    importlib.import_module("stale_constants")  # as the next process would
    with pytest.raises(VlsslError, match="restore its imported modules"):
        run("method.name=mine.py:Mine")


@pytest.mark.parametrize("edited", ["method", "helper"])
def test_a_module_that_was_edited_after_its_import_is_refused(edited, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    files = {part: Path(f"{part}_when_{edited}_is_edited.py") for part in ("method", "helper")}
    files["helper"].write_text("EDITION = 1\n")
    files["method"].write_text(f"from {files['helper'].stem} import EDITION\n" + METHOD.format("EDITION"))
    name = f"method.name={files['method'].stem}:Mine"
    run(name)
    files[edited].write_text(files[edited].read_text() + "EDITION = 2\n")
    with pytest.raises(VlsslError, match=f"{files[edited]} was edited.*Restart Python"):
        run(name, output="second")
    assert not Path("second/summary.json").exists()


def change_weights(file):
    weights = {key: value + 0.01 for key, value in load_file(file).items()}
    save_file(weights, file, {"format": "pt"})


def test_a_local_probe_encoder_is_an_input():
    settings = ["head.init=probe", f"probe.encoders=[{tiny_vit('vit')}]"]
    run(*settings)
    change_weights("vit/model.safetensors")
    with pytest.raises(VlsslError, match="restore its probe encoders"):
        run(*settings)


def test_a_hub_model_counts_by_the_weights_in_the_local_cache(monkeypatch):
    repository = Path("hub/models--someone--vit")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "hub")
    recipe = tiny_recipe("photos", "run")
    recipe = recipe.model_copy(update={"encoder": EncoderSettings(name="someone/vit")})
    assert pretrained_fingerprint(recipe) == {}

    def download(commit):
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text(commit)
        return tiny_vit(repository / "snapshots" / commit)

    download("a" * 40)
    first = pretrained_fingerprint(recipe)
    snapshot = download("b" * 40)  # a new commit with the same weights
    assert changed_parts(first, pretrained_fingerprint(recipe)) == []
    change_weights(f"{snapshot}/model.safetensors")
    assert changed_parts(first, pretrained_fingerprint(recipe)) == ["encoder"]


def test_a_run_records_the_weights_that_it_downloads(monkeypatch):
    downloaded = {}
    monkeypatch.setattr(record_module, "pretrained_fingerprint", lambda _: downloaded)
    build = run_module.build_trainer

    def downloading(*arguments, **options):
        downloaded["encoder"] = "newest"
        return build(*arguments, **options)

    monkeypatch.setattr(run_module, "build_trainer", downloading)
    run()
    assert read_record(Path("run"))["fingerprint"]["encoder"] == "newest"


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
    record["data"] = {"classes": record.pop("fingerprint")["classes"]}  # as a release recorded it
    Path("run/run.json").write_text(json.dumps(record))
    assert run("method.name=mine.py:Mine").summary.steps == 2
    edit_method()
    with pytest.raises(VlsslError, match="restore its method code"):
        run("method.name=mine.py:Mine")


EARLIER_VIEWS = {"data.framing": "encoder", "data.flip": True}


def test_a_run_keeps_a_default_that_has_changed_unless_the_command_states_another():
    run("data.framing=encoder", "data.flip=true")
    with pytest.raises(VlsslError, match=r"data\.flip was True and is now False"):
        run()
    update_record(Path("run"), settings_revision=3)
    assert run().summary.steps == 2  # the same command still means the stored run
    with pytest.raises(VlsslError, match=r"data\.flip was True and is now False"):
        run("data.flip=false")


def test_a_study_keeps_a_default_that_has_changed_and_a_new_study_does_not():
    stored = study(EARLIER_VIEWS).result.folder
    update_record(stored, settings_revision=3)
    file = {"recipe": "tiny.yaml", "seeds": [0, 1], "variants": {"a": {}}}
    first, further = (run.result for run in vlssl.run_study(file, output="out").runs)
    assert first.folder == stored and EARLIER_VIEWS.items() <= further.settings.items()
    new = vlssl.run_study(file | {"title": "New", "seeds": [0]}, output="out").runs[0].result
    assert new.folder != stored and (new.settings["data.framing"], new.settings["data.flip"]) == (
        "uncropped",
        False,
    )


def test_a_further_seed_reads_images_as_the_stored_runs_did():
    study({})
    (record,) = Path("out").glob("runs/*/run.json")
    stored = json.loads(record.read_text())
    assert stored.pop("conversion") != EARLIER_CONVERSION
    record.write_text(json.dumps(stored))
    vlssl.run_study({"recipe": "tiny.yaml", "seeds": [0, 1], "variants": {"a": {}}}, output="out")
    conversions = [read_record(file.parent)["conversion"] for file in Path("out").glob("runs/*/run.json")]
    assert conversions == [EARLIER_CONVERSION] * 2


@pytest.fixture
def released_run(monkeypatch):
    """A study's run as a release left it, on data that is read differently today."""
    for split in ("train", "test"):
        Path("photos", split, "red").rename(Path("photos", split, "unsorted"))
    shutil.copy(min(Path("photos/test/blue").iterdir()), "photos/train/blue/copy.png")
    rules = EarlierRules(("blue", "green", "unsorted"))
    with monkeypatch.context() as patch:
        patch.setattr(run_store, "read_run_data", lambda settings, _: read_run_data(settings, rules))
        folder = study(EARLIER_VIEWS).result.folder
    record = json.loads((folder / "run.json").read_text())
    del record["read_by_earlier_rules"]
    (folder / "run.json").write_text(json.dumps(record | {"settings_revision": 3}))
    return folder


def test_a_study_resumes_a_releases_run_as_train_does_and_then_reuses_it(released_run):
    (released_run / "summary.json").unlink()
    for _ in ("unfinished", "finished"):
        assert study(EARLIER_VIEWS).result.folder == released_run
        assert [file.parent.name for file in Path("out/runs").glob("*/summary.json")] == [released_run.name]
    overrides = [f"{key}={value}" for key, value in EARLIER_VIEWS.items()]
    recipe = read_recipe("tiny.yaml", [*overrides, f"output={released_run}"])
    assert train(recipe).split.data.classes == ["blue", "green", "unsorted"]


def test_a_further_seed_reads_the_data_as_the_releases_run_beside_it_did(released_run):
    file = {"recipe": "tiny.yaml", "seeds": [0, 1], "variants": {"a": EARLIER_VIEWS}}
    first, further = (run.result.folder for run in vlssl.run_study(file, output="out").runs)
    assert first == released_run
    assert read_record(further)["found"] == read_record(first)["found"]
    assert train(read_recipe(further / "recipe.yaml")).summary.overlap.kept


def test_a_study_whose_releases_run_is_stale_reads_by_todays_rules(released_run):
    shutil.rmtree("photos/train/unsorted")
    shutil.rmtree("photos/test/unsorted")
    fresh = study(EARLIER_VIEWS).result.folder
    assert fresh != released_run and not read_record(fresh)["read_by_earlier_rules"]


def test_a_study_describes_its_data_once_and_prints_each_score(capsys):
    for split in ("train", "test"):
        for number, name in enumerate(("red", "green", "blue")):
            Path("photos", split, name).rename(Path("photos", split, str(number)))
    vlssl.run_study({"recipe": "tiny.yaml", "seeds": [0, 1], "variants": {"a": {}}}, output="out")
    printed = "".join(capsys.readouterr())
    assert printed.count("Found 3 classes") == 1 and printed.count("Test: ") == 2
    assert "--classes" not in printed
