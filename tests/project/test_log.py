"""labels.jsonl: crashes, edits by hand, several writers, and the format of release 0.2."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from labelling import about, edit_tags, label, move, shown

from vlssl import VlsslError
from vlssl.data.images import digest
from vlssl.project.log import LabelLog
from vlssl.project.project import Project
from vlssl.project.state import Answer


def test_a_crash_at_any_byte_loses_no_saved_label_and_its_torn_line_is_kept(project):
    label(project, c="cat")
    file, torn = project.folder / "labels.jsonl", project.folder / "labels-torn.txt"
    saved, later = file.read_bytes(), about(project, "e", label="cat")
    project.add_classes(["é"])
    whole = file.read_bytes()
    for length in range(len(saved) + 1, len(whole) - 1):
        file.write_bytes(whole[:length])
        project.record([later])
        state = LabelLog(project.folder).state()
        assert len(state.labels) == 2 and not state.classes.added
        assert torn.read_bytes() == whole[len(saved) : length]
        torn.unlink()
    file.write_bytes(whole[:-1])
    project.record([later])
    assert list(LabelLog(project.folder).state().classes.added) == ["é"] and not torn.exists()


def test_a_batch_that_a_crash_cut_short_is_completed_when_it_is_sent_again(project):
    label(project, "batch", c="cat", d="dog")
    file = project.folder / "labels.jsonl"
    file.write_bytes(file.read_bytes()[:-20])
    label(project, "batch", c="cat", d="dog")
    assert shown(project) == {"a": "cat", "b": "dog", "c": "cat", "d": "dog"} and project.state().length == 2


def test_a_full_disk_saves_none_of_a_batch(project, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    label(project, c="cat")
    with monkeypatch.context() as patch, pytest.raises(VlsslError, match="No space"):
        patch.setattr(os, "fsync", full_disk)
        label(project, d="cat", e="dog")
    assert shown(project) == {"a": "cat", "b": "dog", "c": "cat"}


def test_several_writers_lose_nothing(project):
    stamp, tabs = project.stamp(), [project, project, Project(project.folder), Project(project.folder)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: tabs[n % 4].record([Answer(f"{n:032x}", "x", label="cat")]), range(40)))
    assert [len(tab.state().labels) for tab in tabs] == [40] * 4 and project.stamp() != stamp


def test_a_file_that_an_editor_saved_still_reads(project):
    label(project, c="cat", d="dog")
    file = project.folder / "labels.jsonl"
    file.write_bytes(file.read_text().replace("\n", "\r\n\r\n").rstrip().encode("utf-8-sig"))
    label(project, e="dog")
    assert shown(project) == {"a": "cat", "b": "dog", "c": "cat", "d": "dog", "e": "dog"}


@pytest.mark.parametrize("ending", ["\n", ""])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 2', '"format": 3', "Upgrade vlssl"),
        ('"label": "dog"', '"label": dog', "Line 3 .* not JSON"),
        ('"label": "dog"', '"label": "dog', "Line 3 .* not JSON"),
        ('"label": "dog",', '"label": "dog"},', "Line 3 .* not JSON"),
        ('"label": "cat", ', "", "Line 2 .* no label"),
        ('"do": "label"', '"do": "lable"', "Line 2 .*do: "),
    ],
)
def test_a_typing_mistake_is_refused_by_its_line(project, old, new, words, ending):
    label(project, c="cat", d="dog")
    file = project.folder / "labels.jsonl"
    text = file.read_text().replace(old, new).rstrip() + ending
    file.write_text(text)
    with pytest.raises(VlsslError, match=words):
        label(project, e="cat")
    assert file.read_text() == text


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([1, 2]),
    st.binary(max_size=20)
    | st.dictionaries(
        st.sampled_from(["do", "label", "to", "digest", "path", "outside", "time"]),
        st.sampled_from(["label", "give", "rename class", "skip", "0" * 32, "", None, 1, True, []]),
    ).map(lambda line: json.dumps(line).encode()),
)
def test_any_line_is_read_or_refused_by_its_number(tmp_path_factory, version, line):
    folder = tmp_path_factory.getbasetemp()
    (folder / "labels.jsonl").write_bytes(b'{"format": %d}\n%b\n' % (version, line))
    try:
        assert len(LabelLog(folder).state().labels) <= 1
    except VlsslError as error:
        assert str(error).startswith("Line ")
    finally:
        (folder / "labels.jsonl").unlink()


def write_format_1(project, *lines):
    text = "".join(json.dumps(line) + "\n" for line in [{"format": 1, "kind": "vlssl labels"}, *lines])
    (project.folder / "labels.jsonl").write_text(text)
    return text


def old_line(action, path, label=None, **more):
    return {"do": action, "label": label, "path": str(path), "digest": digest(path), **more}


def test_format_1_reads_as_it_did_and_is_kept_when_the_log_is_upgraded(project, source):
    a, b, c, d, e = sorted(source.rglob("*.png"), key=lambda path: path.name)
    text = write_format_1(
        project,
        {"do": "add class", "label": "wren", "time": "2026-05-04T09:12:01+00:00"},
        old_line("label", a, "wren", time="last week"),
        old_line("forget", a),
        old_line("clear", b),
        old_line("label", c, "wren"),
        old_line("give", c, "dog"),
        old_line("give", d, "dog"),
        old_line("label", d, "wren"),
        old_line("forget", d),
        old_line("give", e, "dog", outside=True),
        old_line("give", e, None),
        old_line("skip", e),
        {"do": "rename class", "label": "cat", "to": "lion"},
        {"do": "add class", "label": "cat"},
    )
    project.read()
    assert (project.folder / "labels.jsonl").read_text() == text  # reading alone changes nothing
    for _ in ("as format 1", "as format 2"):
        assert shown(project) == {"a": "lion", "c": "wren", "d": "dog"}
        assert project.state().skipped == {digest(e)}
    assert (project.folder / "labels.jsonl").read_text().startswith('{"format": 2')
    assert (project.folder / "labels-format-1.jsonl").read_text() == text


def test_the_faults_of_format_1_are_corrected(project, source, put):
    c, d, e = sorted((source / "unlabelled").iterdir())
    first = old_line("label", c, "cat")
    edit_tags(c, "once")
    write_format_1(
        project,
        first,
        old_line("label", c, "dog"),
        old_line("give", d, "cat"),
        {"do": "add class", "label": "owl"},
        old_line("label", e, "owl"),
        {"do": "rename class", "label": "owl", "to": None},  # while e was away
    )
    edit_tags(c, "twice")
    move(d, source / "dog")
    assert shown(project) == {"a": "cat", "b": "dog", "c": "dog", "d": "dog", "e": "owl"}
    put("unlabelled/c.png")  # now that the log knows the pixels, the path no longer decides
    assert "c" not in shown(project)
