"""JSON files with a format version, the folders that ship with the package, and the cache's folder."""

import json
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.permissions import make_private

Place = str | os.PathLike[str]  # a path as a user may give it

_CACHE_VARIABLE = "VLSSL_CACHE"


def as_path(place: Place) -> Path:
    """A user's path, with `~` expanded."""
    return Path(place).expanduser()


def check_suffix(path: Path, what: str, suffix: str, *other_suffixes: str) -> None:
    """Refuse to write a file under a name that promises another format.

    Args:
        path: The name that the user gave.
        what: Begins the message, as in "The report".
        suffix: That of the file's format, such as ".html".
        *other_suffixes: Those that are accepted too. An empty one stands for a name without any.
    """
    if path.suffix.lower() not in (suffix, *other_suffixes):
        raise VlsslError(
            f"{what} can only be written as {suffix[1:].upper()}, so end the name {path.name} with {suffix}."
        )


def shipped(folder: str) -> Path:
    """The `recipes` or `assets` folder: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def cache_folder() -> Path:
    """The folder in which features, decoded pixels and unpacked archives are kept between runs.

    Those are as private as the user's photos, so the folder is created, or changed, to admit only its owner.
    If that fails, as on a read-only disk, the failure is left to whoever writes there.
    """
    user_caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get(_CACHE_VARIABLE) or user_caches / "vlssl")
    with suppress(OSError):
        folder.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        if sys.platform != "win32" and _is_shared(folder):  # it is not ours to close, so take a part of it
            folder /= f"vlssl-{os.geteuid()}"
            folder.mkdir(stat.S_IRWXU, exist_ok=True)
            if _is_shared(folder):
                raise VlsslError(
                    f"The cache {folder} belongs to another user, who could read your images in it. "
                    f"Set {_CACHE_VARIABLE} to a folder of your own."
                )
        make_private(folder)
    return folder


def _is_shared(folder: Path) -> bool:
    """Whether a folder belongs to another user, or is meant for all users, as /tmp is."""
    status = folder.stat()
    return status.st_uid != os.geteuid() or bool(status.st_mode & stat.S_ISVTX)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text` in UTF-8, atomically."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="surrogateescape")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Replace `path` with indented JSON, atomically."""
    write_text(path, json.dumps(content, indent=2) + "\n")


def check_format(found: object, newest: int, path: Path) -> None:
    """Refuse the file `path` unless the format version `found` in it is `newest` or older."""
    if not isinstance(found, int):
        raise VlsslError(f"{path} has no format version, so vlssl did not write it. Check the path.")
    if found > newest:
        raise VlsslError(f"{path} has format {found}, and this vlssl reads up to {newest}. Upgrade vlssl.")


def read_json(path: Path, newest: int) -> dict[str, Any]:
    """Read one of our JSON files, whose `format` must be `newest` or older."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        json.dumps(content, ensure_ascii=False).encode(errors="surrogateescape")  # fails on a lone surrogate
    except (OSError, ValueError, RecursionError) as error:
        raise VlsslError(f"Could not read {path}: {error}. Restore the file from a copy.") from error
    check_format(content.get("format") if isinstance(content, dict) else None, newest, path)
    return content
