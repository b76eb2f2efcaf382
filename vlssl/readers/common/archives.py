"""Unpacking an archive into the cache, once."""

import hashlib
import os
import shutil
import tarfile
import zipfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from vlssl.readers.common.text import ENCODING_CURE, WrongEncoding
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import cache_folder

TAR_SUFFIXES = (".tgz", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)

# Limits against decompression bombs. Pictures hardly compress, so real archives stay far below them.
MAX_GROWTH = 100  # the unpacked size, as a multiple of the archive's
ALWAYS_ALLOWED = 10**9  # bytes, whatever the growth
MAX_MEMBERS = 20_000_000

_OWNER_ONLY = 0o700
_WESTERN_ZIP_NAMES = "cp437"


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and os.path.isfile(path)


def unpack(archive: Path, encoding: str | None = None, *, utf8_first: bool = False) -> Path:
    """Return the folder with the archive's content, which only this user can open.

    `encoding` and `utf8_first` are for the names in a zip, and mean what they do in `DataOptions`.
    """
    try:
        is_zip = archive.suffix.lower() == ".zip"
        name_encoding = _zip_name_encoding(archive, encoding, utf8_first) if is_zip else None
        folder = _cache_place(archive, name_encoding)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):  # every process of a launch arrives here together
            if not folder.is_dir():
                say(f"Unpacking {archive} into {folder}")
                with replacing(folder) as draft:
                    draft.mkdir(_OWNER_ONLY)
                    _extract(archive, draft, name_encoding)
            folder.chmod(_OWNER_ONLY)  # also for a folder that an earlier release unpacked
    except VlsslError:
        raise
    except Exception as error:  # the libraries' errors share no base class
        raise _damaged(archive, error) from error
    return folder


def _zip_name_encoding(archive: Path, encoding: str | None, utf8_first: bool) -> str:
    """The encoding of the names in a zip. It is refused if they cannot be decoded."""
    if utf8_first:
        with suppress(WrongEncoding):
            return _zip_name_encoding(archive, None, utf8_first=False)
        encoding = encoding or _WESTERN_ZIP_NAMES
    with suppress(UnicodeError), zipfile.ZipFile(archive, metadata_encoding=encoding or "utf-8"):
        return encoding or "utf-8"
    raise WrongEncoding(
        f"The names in {archive} are not in {encoding or 'UTF-8'}. Name their encoding with {ENCODING_CURE}. "
        f"For a zip that Windows made in a western country it is {_WESTERN_ZIP_NAMES}."
    )


def check_size(archive: Path, size: int, members: int) -> None:
    """Refuse an archive that would unpack to `size` bytes in `members` files, if that is beyond a limit."""
    if size > max(ALWAYS_ALLOWED, MAX_GROWTH * archive.stat().st_size) or members > MAX_MEMBERS:
        raise VlsslError(
            f"{archive} would unpack to {size / 1e9:,.1f} GB or more, in {members:,} files. The limits are "
            f"{MAX_GROWTH} times its own size and {MAX_MEMBERS:,} files. If you trust it, unpack it yourself."
        )


def _cache_place(archive: Path, name_encoding: str | None) -> Path:
    """Projects store the paths of unpacked images, so this name must not change between releases."""
    status = archive.stat()
    key = b"%b %d %d" % (os.fsencode(archive.resolve()), status.st_size, status.st_mtime_ns)
    if name_encoding and name_encoding not in ("utf-8", _WESTERN_ZIP_NAMES):
        key += name_encoding.encode()
    return cache_folder() / "archives" / f"{archive.name}-{hashlib.sha256(key).hexdigest()[:12]}"


def _extract(archive: Path, folder: Path, name_encoding: str | None) -> None:
    free_space = shutil.disk_usage(folder).free
    total_size = total_members = 0

    def admit(size: int, members: int) -> None:
        nonlocal total_size, total_members
        total_size += size
        total_members += members
        check_size(archive, total_size, total_members)
        if total_size > free_space:
            raise VlsslError(
                f"{archive} does not fit in {folder.parent}. Free some space, or set VLSSL_CACHE."
            )

    def filter_member(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        admit(member.size, 1)
        return tarfile.data_filter(member, destination)

    try:
        if name_encoding:
            with zipfile.ZipFile(archive, metadata_encoding=name_encoding) as zipped:
                admit(sum(member.file_size for member in zipped.infolist()), len(zipped.infolist()))
                for member in zipped.infolist():
                    _set_date(zipped.extract(member, folder), member)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, filter=filter_member)
    except OSError as error:  # `replacing` would report it as a failure to write
        raise _damaged(archive, error) from error


def _set_date(file: str, member: zipfile.ZipInfo) -> None:
    """Give a file its date in the zip, as tarfile does by itself, so that sorted copies keep it."""
    with suppress(ValueError):  # some writers leave the date empty
        seconds = datetime(*member.date_time).timestamp()
        os.utime(file, (seconds, seconds))


def _damaged(archive: Path, error: Exception) -> VlsslError:
    reason = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(":")
    return VlsslError(f"Could not unpack {archive}: {reason:.200}. Fetch it again, or unpack it yourself.")
