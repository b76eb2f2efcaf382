import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from vlssl import VlsslError
from vlssl.storage.atomic import replacing, together
from vlssl.storage.files import cache_folder, write_text
from vlssl.storage.permissions import mode_of, restrict_to_sources

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def public():
    """A folder that every user can enter, which pytest's own is not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def make(path, mode):
    write_text(path, "old")
    path.chmod(mode)
    return path


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    report = make(tmp_path / "report.html", mode)
    write_text(report, "new")
    assert (report.read_text(), mode_of(report)) == ("new", mode)
    with together(tmp_path) as draft:
        write_text(draft / "report.html", "newer")
    assert (report.read_text(), mode_of(report)) == ("newer", mode)


def test_a_replaced_folder_and_its_entries_keep_their_modes(tmp_path):
    model = tmp_path / "model"
    make(model / "head.safetensors", 0o600)
    model.chmod(0o750)
    with replacing(model) as draft:
        draft.mkdir()
        for name in ("head.safetensors", "added.safetensors"):
            save_file({"weights": np.zeros(1)}, draft / name)
    modes = [mode_of(model / name) for name in ("", "head.safetensors", "added.safetensors")]
    assert modes == [0o750, 0o600, 0o644]


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_what_is_new_follows_the_umask(tmp_path, umask):
    os.umask(umask)
    with together(tmp_path / "result") as draft:
        save_file({"weights": np.zeros(1)}, draft / "head.safetensors")
    assert mode_of(tmp_path / "result") == 0o777 & ~umask
    assert mode_of(tmp_path / "result/head.safetensors") == 0o666 & ~umask


def test_a_hard_link_does_not_open_its_original(tmp_path):
    original = make(tmp_path / "model.safetensors", 0o600)
    with together(tmp_path / "copy") as draft:
        os.link(original, draft / "model.safetensors")
    assert mode_of(original) == 0o600


def test_no_other_user_can_reach_a_draft(tmp_path):
    with replacing(tmp_path / "a") as file, together(tmp_path):
        file.write_text("private")
        assert [mode_of(entry) for entry in tmp_path.iterdir()] == [0o700, 0o700]


@pytest.mark.parametrize("is_member", [True, False])
def test_a_groups_permissions_do_not_pass_to_another_group(tmp_path, monkeypatch, is_member):
    other_groups = {os.getegid() + 1} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not other_groups:
        pytest.skip("needs a second group")
    report = make(tmp_path / "report.html", 0o640)
    os.chown(report, -1, min(other_groups))

    def refuse(*_):
        raise PermissionError

    if not is_member:
        monkeypatch.setattr(os, "chown", refuse)
    write_text(report, "new")
    expected = (min(other_groups), 0o640) if is_member else (os.getegid(), 0o600)
    assert (report.stat().st_gid, mode_of(report)) == expected


@pytest.mark.parametrize(
    ("outer", "inner", "photo", "expected"),
    [
        (0o755, 0o755, 0o644, 0o644),
        (0o755, 0o755, 0o666, 0o644),
        (0o755, 0o755, 0o600, 0o600),
        (0o755, 0o755, 0o640, 0o640),
        (0o755, 0o700, 0o644, 0o600),
        (0o700, 0o755, 0o644, 0o600),
        (0o750, 0o755, 0o644, 0o640),
    ],
)
def test_a_copy_is_no_more_open_than_its_sources(public, outer, inner, photo, expected):
    (public / "link.png").symlink_to(make(public / "outer/inner/a.png", photo))
    (public / "outer/inner").chmod(inner)
    (public / "outer").chmod(outer)
    copy = make(public / "copy.png", 0o644)
    restrict_to_sources(copy, [make(public / "open.png", 0o644), public / "link.png", "in-memory/3"])
    assert mode_of(copy) == expected


def test_a_restricted_draft_stays_restricted_when_it_replaces_an_open_file(public):
    report = make(public / "result/report.html", 0o664)
    with together(public / "result") as entries, replacing(entries / "report.html") as draft:
        draft.write_text("thumbnails")
        restrict_to_sources(draft, [make(public / "a.png", 0o600)])
    assert mode_of(report) == 0o600


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("variable", ["VLSSL_CACHE", "XDG_CACHE_HOME"])
def test_the_cache_is_private(tmp_path, monkeypatch, variable, exists):
    monkeypatch.delenv("VLSSL_CACHE", raising=False)
    folder = tmp_path / "caches/vlssl"
    monkeypatch.setenv(variable, str(folder if variable == "VLSSL_CACHE" else folder.parent))
    if exists:
        folder.mkdir(parents=True)
    assert cache_folder() == folder
    assert (mode_of(folder), mode_of(folder.parent)) == (0o700, 0o755)


def test_a_folder_for_all_users_stays_open_and_gets_a_private_part(public, monkeypatch):
    public.chmod(0o1777)
    monkeypatch.setenv("VLSSL_CACHE", str(public))
    assert cache_folder().parent == public
    assert (mode_of(cache_folder()), mode_of(public)) == (0o700, 0o1777)


def test_a_cache_that_another_user_owns_is_refused(public, monkeypatch):
    monkeypatch.setenv("VLSSL_CACHE", str(public))
    monkeypatch.setattr(os, "geteuid", lambda: public.stat().st_uid + 1)
    with pytest.raises(VlsslError, match="Set VLSSL_CACHE"):
        cache_folder()
    assert mode_of(public) == 0o755
