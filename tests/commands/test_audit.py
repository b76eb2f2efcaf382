"""`vlssl audit`, from the draw to the release, on images whose true class is in their name."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from colours import colour_of, loose_photos
from released.common import read_rows, write_rows

import vlssl
from vlssl import VlsslError
from vlssl.commands.audit.audits import list_audits
from vlssl.project.project import Project
from vlssl.project.state import Answer

pytestmark = pytest.mark.usefixtures("common_cache")


@pytest.fixture
def project(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(fitted, tmp_path / "parts")


@pytest.fixture
def batch(tmp_path):
    return loose_photos(tmp_path / "today", each=12)


def labelled(project):
    return int((Project(project).read().train.labels >= 0).sum())


def fill(sheet):
    write_rows(sheet, [row | {"label": colour_of(row["path"])} for row in read_rows(sheet)])


def test_a_batch_goes_from_the_draw_to_the_release(cli, project, batch, capsys):
    cli("audit", project, batch, "-n", 12)
    sheet = project / "audits/audit-1/sheet.csv"
    assert str(sheet) in capsys.readouterr().out
    assert [list(row.values())[1:] for row in read_rows(sheet)] == [
        ["", f"audit-1 #{n}"] for n in range(1, 13)
    ]
    fill(sheet)
    cli("audit", project, batch, "--width", "5%", "--class", "red")
    assert "the recall of 'red': about" in capsys.readouterr().out

    cli("audit", project, "-n", 999)
    assert len(read_rows(sheet.with_stem("sheet-2"))) == 36 - 12
    fill(sheet.with_stem("sheet-2"))
    cli("audit", project, "--json", "results.json")
    results = json.loads(Path("results.json").read_text())
    right = [guess.label == colour_of(guess.path) for guess in vlssl.load(project).predict(batch)]
    assert results["accuracy"] == pytest.approx(dict.fromkeys(["value", "low", "high"], sum(right) / 36))
    assert [row["count"]["low"] for row in results["classes"]] == [12, 12, 12, 0]

    assert labelled(project) == 18
    with pytest.raises(VlsslError, match="--release"):
        cli("fit", project, "--labels", sheet)
    cli("audit", project, "--release")
    assert labelled(project) == 18 + 36
    cli("fit", project)
    cli("audit", project)
    assert "The model has changed" in capsys.readouterr().out
    (audit,) = list_audits(project)
    assert audit.results().as_json() | {"format": 1} == results
    with pytest.raises(VlsslError, match="has been released"):
        audit.record({0: "red"})


def test_the_pool_is_audited_as_pool_csv_has_it(project):
    audit = vlssl.audit(project, number=6)
    pool = {row["path"]: row["label"] for row in read_rows(project / "pool.csv") if not row["error"]}
    assert dict(zip(audit.batch.paths, [audit.classes[i] for i in audit.batch.guesses], strict=True)) == pool
    assert audit.results().accuracy.value is None
    assert vlssl.audit(project).name == "audit-1"
    second = vlssl.audit(project, number=6, new=True)
    assert second.name == "audit-2" and second.batch.paths != audit.batch.paths


def test_a_sheet_among_the_images_is_no_source_of_labels(project, batch):
    audit = vlssl.audit(project, batch, output=batch / "labels.csv")
    fill(batch / "labels.csv")
    assert audit.read_sheets() == 36
    unlabelled = Project.create("other", batch, classes="red,green,blue").read()
    assert (unlabelled.train.labels < 0).all()


def test_skips_gaps_and_none_of_these(project, batch):
    audit = vlssl.audit(project, batch)
    audit.record({item.id: colour_of(item.path) for item in audit.items()})
    colour = audit.items()[0].label
    audit.record({0: "None of these"})
    results = audit.results()
    assert (results["none of these"].count.value, results[colour].count.value) == (1, 11)
    audit.record({0: audit.SKIP, 1: None})
    results = audit.results()
    assert (results.answered, results.unknown, len(results.notes)) == (34, 2, 2)
    assert results.accuracy.high - results.accuracy.low == pytest.approx(2 / 36)
    assert audit.labels_needed(0.01) is None and audit.labels_needed(0.04) == 1
    for wrong in ({1: "red", 2: "purple"}, {36: "red"}):
        with pytest.raises(VlsslError):
            audit.record(wrong)
    assert audit.results() == results


def test_the_latest_answer_wins_between_a_sheet_and_the_page(project, batch):
    audit = vlssl.audit(project, batch, number=4, output="sheet.csv")
    rows = read_rows(sheet := Path("sheet.csv"))

    def save(*labels):
        write_rows(sheet, [row | {"label": label} for row, label in zip(rows, labels, strict=True)][::-1])
        return [(item.label, item.is_skipped) for item in vlssl.audit(project).items()]

    assert save("RED ", "?", "blue", "n/a") == [("red", False), (None, True), ("blue", False), (None, False)]
    audit.record({0: "green"})
    assert [label for label, _ in save("RED ", "red", "", "")] == ["green", "red", None, None]
    with pytest.raises(VlsslError, match=r"row 2, has the label 'gren' \(did you mean 'green'"):
        save("", "", "", "gren")
    with pytest.raises(VlsslError, match="may hold your labels"):
        audit.write_sheet(sheet)
    with pytest.raises(VlsslError, match="not in this audit's sample"):
        audit.read_sheet(audit.to_frame().assign(path=audit.batch.paths[-4:], label="red"))


def test_a_refilled_folder_is_a_new_batch_and_moved_images_are_found(project, batch):
    first = vlssl.audit(project, batch)
    (batch / "inner").mkdir()
    shutil.move(first.items()[0].path, batch / "inner/renamed.png")
    assert vlssl.audit(project, batch).name == "audit-1"
    assert first.images().name(0) == str(batch / "inner/renamed.png")
    (batch / "inner/renamed.png").unlink()
    assert vlssl.audit(project, batch).name == "audit-2"
    with pytest.raises(VlsslError, match="gone or have changed"):
        first.images()


def test_a_release_follows_renames_and_keeps_later_labels(project):
    audit = vlssl.audit(project, number=3)
    audit.record({0: "red", 1: "red", 2: audit.SKIP})
    first, second, _ = audit.items()
    opened = Project(project)
    opened.rename_class("red", "crimson")
    opened.add_classes(["red"])
    opened.record([Answer(second.digest, second.path, label="blue")])
    assert audit.release() == 1
    assert opened.state().labels == {first.digest: ("crimson",), second.digest: ("blue",)}


def test_groups_widen_only_the_claim_about_other_groups(project, batch, flawed_photos):
    learnt = min((flawed_photos / "train/red").iterdir())
    rows = [{"path": str(path), "patient": f"p{path.name[0]}"} for path in sorted(batch.iterdir())]
    write_rows(Path("batch.csv"), [*rows, {"path": str(learnt), "patient": "p0"}])
    audit = vlssl.audit(project, "batch.csv")
    audit.record({i: audit.classes[guess] for i, guess in enumerate(audit.batch.guesses)})
    results = audit.results()
    assert audit.batch.is_familiar.sum() == 4 and results.accuracy.low == 1
    assert 0.3 < results.accuracy_on_new_groups.low < 0.025 ** (1 / 9)  # nine unequal groups, not 33 images


def test_a_model_alone_keeps_its_audits_outside_its_folder(project, batch):
    alone = shutil.copytree(project / "model", Path("alone"))
    audit = vlssl.audit(alone, batch)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda id: list_audits(alone)[0].record({id: "red"}), range(12)))
    assert audit.folder == Path("alone-audits/audit-1").absolute() and audit.release() == 12
    with pytest.raises(VlsslError, match="Name the images"):
        vlssl.audit(alone, new=True)


def test_a_damaged_or_newer_audit_is_named(project):
    folder = vlssl.audit(project).folder
    record = json.loads((folder / "audit.json").read_text())
    answer = {"label": "purple", "time": record["drawn"]}
    for change, message in [
        ({"format": 2}, "Upgrade vlssl"),
        ({"answers": {"0": answer}}, "audit.json is not"),
    ]:
        (folder / "audit.json").write_text(json.dumps(record | change))
        with pytest.raises(VlsslError, match=message):
            vlssl.audit(project)
    (folder / "audit.json").write_text(json.dumps(record))
    (folder / "batch.npz").write_bytes((folder / "batch.npz").read_bytes()[:200])
    with pytest.raises(VlsslError, match=r"batch\.npz"):
        vlssl.audit(project).results()


def test_no_answer_is_lost_to_a_deleted_row_a_second_table_or_the_release(project, batch, capsys):
    audit = vlssl.audit(project, batch, number=6, output="sheet.csv")
    rows = read_rows(sheet := Path("sheet.csv"))

    def save(file, *positions, keep=range(6)):
        write_rows(Path(file), [rows[i] | {"label": "red" if i in positions else ""} for i in keep])

    save(sheet, 0, 1)
    audit.read_sheets()
    save(sheet)  # a blank copy replaces it
    audit.read_sheets()
    save(sheet, 0, 1)
    assert audit.read_sheets() == 0
    save(sheet, 2, keep=range(2, 6))  # the finished rows are deleted
    for position in (3, 4):  # two people return their parts under one name
        save("returned.csv", position)
        vlssl.audit(project, labels="returned.csv")
    assert [item.label for item in audit.items()] == ["red"] * 5 + [None]
    save(sheet, 2, 5, keep=range(2, 6))
    assert audit.release() == 6
    save(sheet, 2)
    vlssl.audit(project)
    assert "is no longer read" in " ".join(capsys.readouterr().err.split())


def test_a_sheet_is_neither_training_data_nor_a_test_set(project, batch):
    vlssl.audit(project, batch, output="sheet.csv")
    fill(Path("sheet.csv"))
    for use in (
        lambda: vlssl.fit("sheet.csv"),
        lambda: vlssl.fit(project, test="sheet.csv"),
        lambda: vlssl.evaluate(project, "sheet.csv"),
        lambda: vlssl.threshold(project, "sheet.csv", class_name="red", recall=0.5),
    ):
        with pytest.raises(VlsslError, match="is the sheet of an audit"):
            use()
