"""Every image keeps the label that a person last gave it, and nothing else is a label."""

import shutil
from datetime import UTC, datetime

import pytest
from labelling import about, edit_tags, label, move, pool_names, shown, table
from PIL import ExifTags, Image

import vlssl
from vlssl import VlsslError
from vlssl.data.collection import NONE_OF_THESE
from vlssl.project.project import Project

FOLDERS = {"a": "cat", "b": "dog"}


def give(project, *sources, **options):
    """What `vlssl label PROJECT --labels ...` and `vlssl fit` do to the labels."""
    return Project.create(project.folder, project.folder, labels=sources, **options)


def test_new_labels_use_todays_names(project, source, tmp_path):
    c, d, e = (source / name for name in pool_names("cde"))
    project.rename_class("cat", "lion")
    give(project, table(tmp_path / "1.csv", cat=c))  # no class has that name now
    project.add_classes(["cat"])
    give(project, table(tmp_path / "2.csv", cat=d))
    assert shown(project) == {"a": "lion", "b": "dog", "c": "lion", "d": "cat"}

    for old, new in [("lion", "x"), ("dog", "lion"), ("x", "dog")]:
        project.rename_class(old, new)
    later = table(tmp_path / "3.csv", dog=e)
    assert vlssl.inspect(project.folder, labels=later).images[-1].label == "dog"
    give(project, later)
    assert shown(project) == {"a": "dog", "b": "lion", "c": "dog", "d": "cat", "e": "dog"}


@pytest.mark.parametrize("is_added_again", [True, False])
@pytest.mark.parametrize("classes", [None, "cat,dog"])
def test_a_removed_class_takes_no_later_label_with_it(source, tmp_path, is_added_again, classes):
    project = Project.create(tmp_path / "run", source, classes=classes)
    project.add_classes(["owl"])
    project.remove_class("owl")
    assert project.classes() == ["cat", "dog"]
    project.add_classes(["owl"] * is_added_again)
    move(source / "unlabelled/c.png", source / "owl")
    assert shown(project) == FOLDERS | {"c": "owl"}


def test_the_labels_of_absent_images_keep_their_class(project, source, tmp_path):
    project.add_classes(["owl"])
    label(project, c="owl")
    away = move(source / "unlabelled/c.png", tmp_path / "away")
    with pytest.raises(VlsslError, match="has 1 label, 1 of them for images that are absent"):
        Project(project.folder).remove_class("owl")
    assert "keeps 1 label whose image" in " ".join(project.read().notes)
    move(away, source / "unlabelled")
    assert shown(project)["c"] == "owl"


def test_a_label_survives_edited_tags_a_new_name_and_a_move_with_the_project(project, source, tmp_path):
    label(project, c="cat")
    edit_tags(source / "unlabelled/c.png", "once")
    label(Project(project.folder), c="dog")
    edit_tags(source / "unlabelled/c.png", "twice")
    (source / "unlabelled/c.png").rename(source / "unlabelled/x.png")
    for name in ("photos", "run"):
        move(tmp_path / name, tmp_path / "new")
    assert shown(Project(tmp_path / "new/run")) == FOLDERS | {"x": "dog"}


def test_a_label_survives_turning_a_jpeg_by_its_tag(source, tmp_path):
    def save(orientation):
        tags = Image.Exif()
        tags[ExifTags.Base.Orientation] = orientation
        Image.linear_gradient("L").resize((900, 600)).save(source / "unlabelled/j.jpg", exif=tags)

    save(1)
    project = Project.create(tmp_path / "run", source)
    label(project, j="dog")
    save(6)
    assert shown(project)["j"] == "dog"


def test_another_photo_under_the_same_name_has_no_label(project, source, put, tmp_path):
    label(project, c="cat")
    away = move(source / "unlabelled/c.png", tmp_path / "away")
    put("unlabelled/c.png")
    assert shown(project) == FOLDERS
    away.rename(source / "unlabelled/old.png")
    assert shown(project) == FOLDERS | {"old": "cat"}


def test_a_move_to_another_class_and_a_label_each_win_when_later(project, source, tmp_path):
    file = table(tmp_path / "1.csv", cat=source / "unlabelled/c.png")
    give(project, file)
    in_dog = move(source / "unlabelled/c.png", source / "dog")
    assert shown(project)["c"] == "dog"
    give(project, table(file, cat=in_dog))  # the row says nothing new
    assert shown(project)["c"] == "dog"
    label(project, c="cat")  # in a tab that was opened before the move
    assert shown(project)["c"] == "cat"
    move(in_dog, source / "unlabelled")
    assert shown(project)["c"] == "cat"


def test_renaming_a_folder_or_making_it_a_class_is_no_new_label(put, tmp_path):
    source = put("cat/a.png", "cat/c.png", "dog/b.png", "misc/d.png", "misc/e.png")
    project = Project.create(tmp_path / "run", source, classes="cat,dog")
    label(project, c="dog", d="dog")
    project.add_classes(["misc"])
    assert project.data().class_counts(project.data().train) == {"cat": 1, "dog": 3, "misc": 1}
    (source / "cat").rename(source / "lion")
    give(project, forget="classes")
    assert shown(project) == {"a": "lion", "b": "dog", "c": "dog", "d": "dog", "e": "misc"}


def test_an_edit_of_the_source_table_and_an_answer_each_win_when_later(put, tmp_path):
    source = put("a.png", "b.png", "c.png", "d.png") / "t.csv"
    rows = "path,label\na.png,cat\nb.png,dog\nc.png,{0}\nd.png,{0}\n"
    source.write_text(rows.format(""))
    project = Project.create(tmp_path / "run", source)
    label(project, c="cat")
    source.write_text(rows.format("dog"))
    label(project, d="cat")
    assert shown(project) == FOLDERS | {"c": "dog", "d": "cat"}


def test_a_label_outlives_a_table_that_only_agreed_with_it(put, tmp_path):
    source = put("a.png", "b.png")
    project = Project.create(tmp_path / "run", source, classes="cat,dog")
    label(project, a="cat", b="dog")
    export = table(source / "labels.csv", cat="a.png", dog="b.png")
    give(project)
    export.unlink()
    assert shown(project) == FOLDERS


def test_skip_and_undo_between_tabs(project):
    first, second = project, Project(project.folder)
    label(first, "first", c="cat")
    second.record([about(second, name, "skip") for name in "acd"])
    assert shown(project) == FOLDERS | {"c": "cat"}
    assert about(first, "d").digest in first.state().skipped
    label(second, "second", c="dog")
    first.rename_class("cat", "lion")
    assert second.undo("second") == {about(first, "c").digest}
    assert shown(project)["c"] == "lion"

    label(second, "third", c="dog")
    assert first.undo("first") == first.undo("first") == set()
    label(first, "first", c="lion")  # the batch arrives a second time
    assert shown(project)["c"] == "dog"


def test_an_answer_that_waited_loses_to_a_later_one_and_follows_renames(project):
    waiting = [about(project, name, label="cat") for name in "cd"]
    given_at = datetime.now(UTC)
    label(project, "later", c="dog")
    project.rename_class("cat", "lion")
    project.add_classes(["cat"])
    project.record(waiting, "offline", given_at)
    assert shown(project) == {"a": "lion", "b": "dog", "c": "dog", "d": "lion"}
    project.undo("later")
    assert shown(project)["c"] == "lion"


def test_a_file_given_again_brings_only_its_changed_rows(project, source, tmp_path):
    c, d = (source / name for name in pool_names("cd"))
    file = table(tmp_path / "1.csv", cat=c, dog=d)
    give(project, file)
    label(project, c="dog", d=NONE_OF_THESE)
    file.write_text(f"path,label\n{c},cat\n{d},cat\n")
    assert "so it was read again" in notes_of(project)
    give(project, file)
    assert "so it was read again" not in notes_of(project)
    assert shown(project) == FOLDERS | {"c": "dog", "d": "cat"}


def test_forgetting_a_file_takes_back_its_labels_and_its_classes(project, source, tmp_path, put):
    c, d = (source / name for name in pool_names("cd"))
    outside = put("o.png", root="elsewhere") / "o.png"
    label(project, c="cat")
    file = table(tmp_path / "1.csv", dog=c, cat=d, owl=outside)
    give(project, file)
    label(project, d="dog")
    assert shown(project) == FOLDERS | {"c": "dog", "d": "dog", "o": "owl"}
    give(project, forget="1.csv")
    assert shown(project) == FOLDERS | {"c": "cat", "d": "dog"} and project.read().classes == ["cat", "dog"]
    with pytest.raises(
        VlsslError, match=r"--forget names 'tset'.*Did you mean|--forget names 'tset'.*choices"
    ):
        give(project, forget="tset")


def test_a_misspelt_class_is_refused_and_leaves_no_trace(put, tmp_path):
    source = put("Bobolink/a.png", "Wren/b.png", "unlabelled/c.png")
    project = Project.create(tmp_path / "run", source)
    with pytest.raises(VlsslError, match="did you mean 'Bobolink'"):
        give(project, table(tmp_path / "1.csv", Bobolnk=source / "unlabelled/c.png"))
    assert project.read().classes == ["Bobolink", "Wren"] and not project.state().length


def test_label_sets_and_groups_need_no_file_once_they_are_given(put, tmp_path):
    source = put("a.png", "b.png", "c.png", "d.png")
    file = tmp_path / "1.csv"
    file.write_text("path,tags,visit\na.png,cat; dog,1\nb.png,none,1\nc.png,dog,2\nd.png,,2\n")
    options = {"multi_label": True, "label_column": "tags", "group_column": "visit"}
    project = Project.create(tmp_path / "run", source, labels=file, **options)
    file.unlink()
    found = [(image.labels, image.group) for image in vlssl.inspect(project.folder).images]
    assert found == [(("cat", "dog"), "1"), ((), "1"), (("dog",), "2"), (None, "2")]
    with pytest.raises(VlsslError, match="several classes: cat, dog"):
        vlssl.inspect(project.folder, multi_label=False)


def test_folders_of_patients_stay_groups_once_the_file_of_labels_is_gone(put, tmp_path):
    source = put("patient1/a.png", "patient2/b.png")
    file = table(tmp_path / "1.csv", cat=source / "patient1/a.png", dog=source / "patient2/b.png")
    project = Project.create(tmp_path / "run", source, labels=file)
    file.unlink()
    assert (project.read().classes, project.read().group_names) == (["cat", "dog"], ["patient1", "patient2"])


def test_a_copy_in_a_folder_of_labels_labels_the_original(project, source, tmp_path):
    (tmp_path / "sorted/dog").mkdir(parents=True)
    shutil.copy(source / "unlabelled/c.png", tmp_path / "sorted/dog/any.png")
    give(project, tmp_path / "sorted")
    shutil.rmtree(tmp_path / "sorted")
    assert shown(project) == FOLDERS | {"c": "dog"}


def notes_of(project):
    return " ".join(project.read().notes)


@pytest.fixture
def predictions(put):
    """A table in which a and b are labelled, and c is only guessed."""
    file = put("a.png", "b.png", "c.png", "d.png") / "t.csv"
    rows = [
        "path,label,confidence,guess",
        "a.png,cat,0.5,dog",
        "b.png,dog,0.5,cat",
        "c.png,cat,0.5,cat",
        "d.png,,,",
    ]
    file.write_text("\n".join(rows))
    return file


def test_accepting_the_guesses_of_a_file_leaves_those_of_the_source(predictions, tmp_path):
    project = Project.create(tmp_path / "run", predictions)
    file = table(tmp_path / "1.csv", cat=predictions.with_name("d.png"))
    for source in (predictions, project.folder):
        found = vlssl.inspect(source, labels=file, accept_guesses=True)
        assert [image.label for image in found.images] == ["cat", "dog", None, "cat"]
    label(project, c="dog")
    give(project, file, accept_guesses=True)
    assert shown(project) == FOLDERS | {"c": "dog", "d": "cat"}


def test_an_accepted_guess_never_overrules_an_answer_and_a_correction_does(predictions, tmp_path):
    project = Project.create(tmp_path / "run", predictions)
    label(project, c="dog", d="dog")
    give(project, accept_guesses=True)
    predictions.write_text(predictions.read_text().replace("d.png,,,", "d.png,cat,0.5,cat"))
    give(project)
    assert shown(project) == FOLDERS | {"c": "dog", "d": "dog"}
    predictions.write_text(predictions.read_text().replace("c.png,cat", "c.png,owl"))
    assert shown(project)["c"] == "owl"


def test_reading_another_column_overrules_no_answer(put, tmp_path):
    source = put("a.png", "b.png", "c.png") / "t.csv"
    source.write_text("path,fine,coarse\na.png,cat,dog\nb.png,dog,cat\nc.png,cat,dog\n")
    project = Project.create(tmp_path / "run", source, label_column="fine")
    project.add_classes(["fox"])
    label(project, a="fox")
    give(project, label_column="coarse")
    label(project, c="fox")  # in a tab that has read the other column
    assert shown(project) == {"a": "fox", "b": "cat", "c": "fox"}
    give(project, label_column="fine")
    assert shown(project) == {"a": "fox", "b": "dog", "c": "fox"} and "overrules" not in notes_of(project)
    source.write_text(source.read_text().replace("a.png,cat", "a.png,dog"))
    assert "overrules 1 label of yours" in notes_of(project) and "from 'fox' to 'dog'" in notes_of(project)
    assert shown(project)["a"] == "dog"


def test_another_list_of_classes_for_numeric_labels_overrules_no_answer(put, tmp_path):
    source = put("a.png", "b.png") / "t.csv"
    source.write_text("path,label\na.png,0\nb.png,1\n")
    project = Project.create(tmp_path / "run", source, classes="cat,dog")
    label(project, a="cat")
    give(project, classes="dog,cat")
    assert shown(project) == {"a": "cat", "b": "cat"}


def test_a_move_wins_even_if_the_options_change_with_it(project, source):
    label(project, c="cat")
    move(source / "unlabelled/c.png", source / "dog")
    give(project, encoding="gbk")
    assert shown(project)["c"] == "dog"


def test_files_with_one_base_name_are_different_files(project, source, tmp_path):
    image = source / "unlabelled/c.png"
    for name in ("r1", "r2"):
        (tmp_path / name).mkdir()
    first, second = (table(tmp_path / name / "labels.csv", cat=image) for name in ("r1", "r2"))
    fix = table(tmp_path / "fix.csv", dog=image)
    give(project, first, fix, second)
    assert shown(project)["c"] == "cat"
    with pytest.raises(VlsslError, match="could mean any of"):
        give(project, forget="labels.csv")
    for _ in range(2):
        give(project, forget=[first, fix])
        assert shown(project)["c"] == "cat"
    give(project, forget=second)
    assert shown(project) == FOLDERS


def test_a_file_that_has_moved_is_the_same_file(project, source, tmp_path):
    file = table(tmp_path / "1.csv", cat=source / "unlabelled/c.png", dog=source / "unlabelled/d.png")
    give(project, file)
    label(project, c="dog")
    file = move(file, tmp_path / "elsewhere")
    give(project, file)
    assert shown(project) == FOLDERS | {"c": "dog", "d": "dog"}
    give(project, forget=file)
    assert shown(project) == FOLDERS | {"c": "dog"}


def test_a_later_folder_joins_a_class_that_differs_only_in_case(project, source):
    project.add_classes(["Fox"])
    label(project, c="Fox")
    move(source / "unlabelled/d.png", source / "fox")
    assert shown(project) == FOLDERS | {"c": "Fox", "d": "Fox"}
    assert project.read().classes == ["cat", "dog", "Fox"]
    project.rename_class("Fox", "Sea lion")
    move(source / "unlabelled/e.png", source / "sea_lion")
    assert shown(project) == FOLDERS | dict.fromkeys("cde", "Sea lion")
    assert project.read().classes == ["cat", "dog", "Sea lion"]
    assert project.add_classes(["sea_lion"]) == ["Sea lion"]
