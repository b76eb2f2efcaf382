import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from disk import contents, full_after, listening, remains

from vlssl import VlsslError
from vlssl.storage.atomic import COMMIT, replacing, settle, settle_around, together
from vlssl.storage.files import write_text


def fill(folder, text):
    (folder / "part").mkdir(parents=True)
    for name in ("part/a", "part/b", "table", f"only-{text}"):
        write_text(folder / name, text)


def as_entries(folder, text):
    with together(folder, ["only-old"]) as draft:
        fill(draft, text)


def as_folder(folder, text):
    with replacing(folder) as draft:
        fill(draft, text)


@pytest.fixture
def home(tmp_path):
    fill(tmp_path / "home/result", "old")
    return tmp_path / "home"


@pytest.fixture(params=[as_entries, as_folder])
def write(request):
    return request.param


def test_a_kill_at_any_operation_leaves_the_old_or_the_new(write, home, tmp_path):
    old = contents(home)
    copies, _ = remains(lambda: write(home / "result", "new"), home, tmp_path / "kills")
    new = contents(home)
    assert set(new.values()) == {False, b"new"} and not list(home.rglob(".*"))
    for copy in copies:
        assert not {b"old", b"new"} <= set(contents(copy).values())
        settle_around(copy / "result")
        assert contents(copy) in (old, new)


def test_a_repair_that_is_killed_is_taken_up_again(home, tmp_path):
    copies, _ = remains(lambda: as_entries(home / "result", "new"), home, tmp_path / "kills")
    first = next(copy for copy in copies if (copy / "result" / COMMIT).exists())
    for copy in remains(lambda: settle(first / "result"), first, tmp_path / "again")[0]:
        settle(copy / "result")
        assert contents(copy) == contents(home)


def test_a_read_only_folder_is_refused_before_the_commit(write, home, monkeypatch):
    old = contents(home)
    monkeypatch.setattr(os, "access", lambda *_: False)  # a real mode would not stop root
    with pytest.raises(VlsslError, match="Permission denied"):
        write(home / "result", "new")
    assert contents(home) == old and not list(home.rglob(".*"))


def test_the_watcher_catches_a_careless_writer(home, tmp_path):
    copies, _ = remains(lambda: (home / "result/table").write_text("new"), home, tmp_path / "kills")
    assert [contents(copy)["result/table"] for copy in copies] == [b"old", b"", b"new"]


def test_a_disk_that_fills_at_any_point_leaves_the_old_or_the_new(write, home, tmp_path):
    old = contents(home)
    fill(tmp_path / "wanted/result", "new")
    for room in range(99):
        try:
            with full_after(room, home):
                write(home / "result", "new")
            break
        except VlsslError as error:
            assert "No space left" in str(error) and ".partial" not in str(error)
        settle_around(home / "result")
        assert contents(home) in (old, contents(tmp_path / "wanted")) and not list(home.rglob(".*"))
    assert room > 5 and contents(home) == contents(tmp_path / "wanted")


def test_a_signal_waits_for_the_end_of_a_commit(home, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt(event, arguments):
        if event == "os.rename" and COMMIT in str(arguments[1]):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), listening(interrupt):
        as_entries(home / "result", "new")
    assert set(contents(home).values()) == {False, b"new"} and not list(home.rglob(".*"))


def test_writers_at_the_same_time_never_mix(home):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: as_entries(home / "result", str(number)), range(24)))
    assert len({contents(home)[f"result/{name}"] for name in ("part/a", "part/b", "table")}) == 1


def test_a_commit_in_a_strangers_folder_moves_nothing_outside_it(home, tmp_path):
    (tmp_path / "theirs" / COMMIT / "transaction").mkdir(parents=True)
    os.symlink(home / "result", tmp_path / "theirs" / COMMIT / "transaction/new")
    before = contents(home)
    with pytest.raises(VlsslError, match="not made by vlssl"):
        settle(tmp_path / "theirs")
    assert contents(home) == before


def test_a_folder_that_appears_meanwhile_keeps_its_files(tmp_path):
    with together(tmp_path / "new") as draft:
        write_text(draft / "ours", "1")
        write_text(tmp_path / "new/theirs", "2")
    assert contents(tmp_path / "new") == {"ours": b"1", "theirs": b"2"}
