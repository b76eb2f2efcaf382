"""Unpack an archive into the cache, once."""

import hashlib
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

from filelock import FileLock

from vlssl.readers.cells import encoding_note
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import cache_folder

SUFFIXES = (".zip", ".tgz", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz")
# Pictures hardly shrink, so real archives stay far below this.
MAX_GROWTH, ALWAYS_ALLOWED, MAX_MEMBERS = 100, 10**9, 20_000_000


def unpack(archive: Path, encoding: str | None, notes: list[str]) -> Path:
    """The folder that holds the archive's content. `encoding` is for a zip whose names are not Unicode."""
    try:
        names = _name_encoding(archive, encoding) if archive.suffix.lower() == ".zip" else None
        if names == "cp437" and not encoding:
            notes.append(encoding_note(f"The names in {archive} are", "code page 437"))
        facts = archive.stat()
        stamp = b"%b %d %d" % (os.fsencode(archive.resolve()), facts.st_size, facts.st_mtime_ns)
        stamp += names.encode() if names and names == encoding else b""
        folder = cache_folder() / "archives" / f"{archive.name}-{hashlib.sha256(stamp).hexdigest()[:12]}"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):  # every process of a launch arrives here together
            if not folder.is_dir():
                say(f"Unpacking {archive} into {folder}")
                with replacing(folder) as draft:
                    draft.mkdir()
                    _extract(archive, draft, names)
    except VlsslError:
        raise
    except Exception as error:  # the libraries' faults share no base class
        raise _damaged(archive, error) from error
    return folder


def check_size(archive: Path, size: int, members: int) -> None:
    if size > max(ALWAYS_ALLOWED, MAX_GROWTH * archive.stat().st_size) or members > MAX_MEMBERS:
        raise VlsslError(
            f"{archive} would unpack to {size / 1e9:,.1f} GB or more, in {members:,} files. The limits are "
            f"{MAX_GROWTH} times its own size and {MAX_MEMBERS:,} files. If you trust it, unpack it yourself."
        )


def _extract(archive: Path, folder: Path, names: str | None) -> None:
    size, members, free = 0, 0, shutil.disk_usage(folder).free

    def admit(member_size: int, count: int = 1) -> None:
        nonlocal size, members
        size, members = size + member_size, members + count
        check_size(archive, size, members)
        if size > free:
            raise VlsslError(
                f"{archive} does not fit in {folder.parent}. Free some space, or set VLSSL_CACHE."
            )

    def admit_member(member: tarfile.TarInfo, place: str) -> tarfile.TarInfo | None:
        admit(member.size)
        return tarfile.data_filter(member, place)

    try:
        if names:
            with zipfile.ZipFile(archive, metadata_encoding=names) as zipped:
                admit(sum(member.file_size for member in zipped.infolist()), len(zipped.infolist()))
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, filter=admit_member)
    except OSError as error:
        raise _damaged(archive, error) from error


def _damaged(archive: Path, error: Exception) -> VlsslError:
    if isinstance(error, UnicodeError):
        return VlsslError(f"The names in {archive} are in another encoding. Name it with --encoding.")
    why = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(":")
    return VlsslError(f"Could not unpack {archive}: {why:.200}. Fetch it again, or unpack it yourself.")


def _name_encoding(archive: Path, encoding: str | None) -> str:
    """macOS writes UTF-8 names without saying so."""
    try:
        zipfile.ZipFile(archive, metadata_encoding="utf-8").close()
    except UnicodeDecodeError:
        return encoding or "cp437"
    return "utf-8"
