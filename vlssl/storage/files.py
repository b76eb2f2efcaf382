"""Files that carry a format version, and the folders that ship with the package or hold its cache."""

import json
import os
from pathlib import Path
from typing import Any

from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing

Place = str | os.PathLike[str]


def as_path(place: Place) -> Path:
    return Path(place).expanduser()


def shipped(folder: str) -> Path:
    """The `recipes` or `assets` folder: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def cache_folder() -> Path:
    """Where features are kept between runs."""
    if "VLSSL_CACHE" in os.environ:
        return Path(os.environ["VLSSL_CACHE"])
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vlssl"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="surrogateescape")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def check_format(found: object, newest: int, path: Path) -> None:
    if not isinstance(found, int):
        raise VlsslError(f"{path} has no format version, so vlssl did not write it. Check the path.")
    if found > newest:
        raise VlsslError(f"{path} has format {found}, and this vlssl reads up to {newest}. Upgrade vlssl.")


def read_json(path: Path, newest: int) -> dict[str, Any]:
    """Read one of our JSON files, whose `format` must be `newest` or older."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        json.dumps(content, ensure_ascii=False).encode(errors="surrogateescape")  # no half characters
    except (OSError, ValueError, RecursionError) as error:
        raise VlsslError(f"Could not read {path}: {error}. Restore the file from a copy.") from error
    check_format(content.get("format") if isinstance(content, dict) else None, newest, path)
    return content
