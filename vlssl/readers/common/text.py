"""Decoding text files, and normalising the text in them."""

import codecs
import json
import math
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

import webencodings

from vlssl.runtime.errors import VlsslError

_WESTERN_TEXT = "cp1252"  # the code page of Windows in western countries

ENCODING_CURE = "--encoding (encoding in Python or a recipe), such as cp1252, cp1251, gbk or shift_jis"

_CODE_FENCE = re.compile(r"\A```\w*(?=[\r\n])|(?<=[\r\n])```\s*\Z")  # around text pasted from a chat
_DOS_END_OF_FILE = "\x1a"
_INVISIBLE = re.compile("[\0\u200b\ufeff]")


class WrongEncoding(VlsslError):
    """A file is not text in the encoding that the user named, or by default in UTF-8."""


def check_encoding(encoding: str | None) -> None:
    """Refuse a name that is not that of a text codec."""
    try:
        "a".encode(encoding or "utf-8")  # `codecs.lookup` would also accept codecs such as hex
    except (LookupError, ValueError) as error:
        raise VlsslError(
            f"There is no text encoding called {encoding!r}. Give --encoding one such as gbk or cp1251."
        ) from error


def read_text(
    path: Path, encoding: str | None = None, *, utf8_first: bool = False, errors: str = "strict"
) -> str:
    """Read a text file. A byte-order mark overrides `encoding`, so UTF-16 opens too.

    Args:
        path: The file.
        encoding: The name of one of Python's codecs. The default is UTF-8.
        utf8_first: Whether to try UTF-8, and then `encoding` or else cp1252. See `DataOptions`.
        errors: What to do with bytes that cannot be decoded, as for `bytes.decode`.
    """
    if utf8_first:
        with suppress(WrongEncoding):
            return read_text(path)
        encoding = encoding or _WESTERN_TEXT
    check_encoding(encoding)
    name = encoding or "UTF-8"
    codec = webencodings.Encoding(name, codecs.lookup(name))  # its own lookup knows fewer names than Python's
    with suppress(UnicodeError):
        text, _ = webencodings.decode(read_bytes(path), codec, errors=errors)
        if "\0" not in text:
            return _CODE_FENCE.sub("", text.rstrip(_DOS_END_OF_FILE))
    raise WrongEncoding(
        f"{path} is not text in {name}. Save it as UTF-8, or name its encoding with {ENCODING_CURE}."
    )


def read_bytes(path: Path, limit: int = -1) -> bytes:
    """The content of a user's file, or its first `limit` bytes."""
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise VlsslError(f"Could not read {path}: {error.strerror}. Check the path.") from error


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """Parse `text`, which starts at line `first_line` of `path`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise VlsslError(f"{path}, line {line}, is not valid JSON: {error.msg}. Correct it.") from error
    except ValueError as error:
        raise VlsslError(f"{path} holds a number that is thousands of digits long. Correct it.") from error
    except RecursionError as error:
        raise nested_too_deeply(path) from error


def nested_too_deeply(where: object) -> VlsslError:
    return VlsslError(f"{where} is nested hundreds of levels deep. Flatten it.")


def checked_text(text: str, where: str) -> str:
    """Refuse a lone surrogate, which JSON can spell but no file or terminal takes."""
    if re.search("[\ud800-\udfff]", text):
        raise VlsslError(f"{where} has half a Unicode character in {text[:80]!a}. Correct it.")
    return text


def tidy(name: str) -> str:
    """One spelling for text that looks the same: composed accents, single spaces, nothing invisible."""
    composed = unicodedata.normalize("NFC", name)
    return " ".join(_INVISIBLE.sub("", composed).split())


def simplified(name: str) -> str:
    """A heading or a name without case, spaces or punctuation: `File Name` becomes `filename`."""
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


def cell_text(value: Any) -> str:
    """A cell of any type as text. None and NaN are empty, and 3.0 is `3`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    is_missing = value is None or value != value
    return "" if is_missing else str(value).strip()


def parse_number(text: str) -> float:
    """A cell such as `0.8`, `0,8` or `80 %` as a number, or NaN if it is none."""
    text = unicodedata.normalize("NFKC", text)
    try:
        return float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan


def without_decimal_zero(identifier: str) -> str:
    """Undo what a column of floats does to a numeric id: `17.0` becomes `17`."""
    return re.sub(r"^(\d+)\.0$", r"\1", identifier)
