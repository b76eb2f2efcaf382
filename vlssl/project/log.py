"""`labels.jsonl`, a project's log. It only grows, and a line is on disk before anyone hears of it."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from vlssl.project.lines import Line
from vlssl.project.state import State
from vlssl.readers.tables.formats.json_tables import LABEL_LOG_KIND
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_format
from vlssl.storage.migrations.projects import migrate_label_log
from vlssl.storage.overwriting import unused
from vlssl.storage.run_folder import locked

FORMAT = 2
LABELS = "labels.jsonl"
TORN_LINE = "labels-torn.txt"  # keeps a last line that a crash cut short
_LOCK = ".labels.lock"
_LOCK_SECONDS = 30
_LONGEST_TORN_TOKEN = len('"\\u000')  # JSON's parser reports a cut token or escape at its start

Stamp = tuple[int, ...]


class _Reading(NamedTuple):
    """The file as it was when it had `stamp`."""

    stamp: Stamp
    format: int | None  # None if there is no file
    state: State
    length: int  # in bytes, of the whole lines
    torn: bytes = b""


def _encoded(content: dict[str, Any]) -> bytes:
    """A byte of a file name that is not Unicode becomes JSON's own escape, and is read back as it was."""
    return json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _is_torn(last_line: bytes) -> bool:
    """Whether a line is the correct beginning of one of ours. A typing mistake gives anything else."""
    text = last_line.rstrip(b"\0").decode(errors="ignore")  # a crash can leave zeros, or half a character
    if not text:
        return bool(last_line)
    if not text.startswith("{") or text.rstrip().endswith("}"):
        return False
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        is_at_the_end = len(text) - error.pos <= _LONGEST_TORN_TOKEN and error.msg != "Extra data"
        return is_at_the_end or error.msg.startswith("Unterminated string")
    except (ValueError, RecursionError):
        pass
    return False


class LabelLog:
    """Readers take no lock. Writers take turns, whether they are threads or processes."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / LABELS
        self._reading = _Reading((), None, State(), 0)

    def stamp(self) -> Stamp:
        """A value that changes whenever the file does, at the cost of one `stat`."""
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self.path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return ()

    def state(self) -> State:
        """The fold over the lines. The file is read again only if it has changed."""
        return self._current().state

    def lines(self) -> list[Line]:
        """All the whole lines, in today's format."""
        return self._parse(self._read()[0])[1]

    def is_in_order(self) -> bool:
        """Whether the file exists, in today's format and with no torn line. `append` sees to that."""
        reading = self._current()
        return reading.format == FORMAT and not reading.torn

    @contextmanager
    def turn(self) -> Iterator[State]:
        """Keep other writers out, and yield the state that `append` will add to."""
        with locked(self.path.with_name(_LOCK), _LOCK_SECONDS) as is_held:
            if not is_held:
                raise VlsslError(f"Another process keeps {self.path} locked. Stop it, and try again.")
            yield self.state()

    def append(self, lines: Sequence[Line]) -> None:
        """Add lines, within a `turn`. They are on disk when this returns, and none is if it raises."""
        if not self.is_in_order():
            self.rewrite(self.lines())
        if not lines:
            return
        now = datetime.now(UTC)
        lines = [line if line.time else line.model_copy(update={"time": now}) for line in lines]
        reading = self._current()
        state = reading.state.after(lines)
        with writing(self.path), self.path.open("rb+", buffering=0) as file:
            file.seek(reading.length - 1)
            content = b"" if file.read(1) == b"\n" else b"\n"
            content += b"".join(_encoded(line.as_json()) for line in lines)
            try:
                written = 0
                while written < len(content):
                    written += file.write(content[written:])
                os.fsync(file.fileno())
            except OSError:
                file.truncate(reading.length)
                raise
        self._reading = _Reading(self.stamp(), FORMAT, state, reading.length + len(content))

    def rewrite(self, lines: Sequence[Line]) -> None:
        """Replace the file, within a `turn`. A file of an older format and a torn line are kept beside it."""
        old = self._current()
        if old.format not in (None, FORMAT):
            with replacing(unused(self.path.with_stem(f"{self.path.stem}-format-{old.format}"))) as draft:
                shutil.copy(self.path, draft)
        if old.torn:
            kept = unused(self.path.with_name(TORN_LINE))
            with replacing(kept) as draft:
                shutil.copy(self.path, draft)  # for its mode
                draft.write_bytes(old.torn)
            warn(f"The last line of {self.path} was cut short, as by a crash. It is set aside in {kept}.")
        heading = {"format": FORMAT, "kind": LABEL_LOG_KIND}
        with replacing(self.path) as draft:
            draft.write_bytes(b"".join(map(_encoded, [heading, *(line.as_json() for line in lines)])))
        with suppress(OSError):  # Windows cannot open a folder, and does not need this
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _current(self) -> _Reading:
        reading, stamp = self._reading, self.stamp()
        if stamp != reading.stamp:
            whole, torn = self._read()
            version, lines = self._parse(whole)
            reading = self._reading = _Reading(stamp, version, State().after(lines), len(whole), torn)
        return reading

    def _read(self) -> tuple[bytes, bytes]:
        """The whole lines, and a last one that a crash cut short. Nobody was told that it was saved."""
        try:
            content = self.path.read_bytes() if self.stamp() else b""
        except OSError as error:
            raise VlsslError(f"Could not read {self.path}: {error.strerror}. Check the file.") from error
        earlier_lines, newline, last_line = content.rpartition(b"\n")
        if earlier_lines and _is_torn(last_line):
            return earlier_lines + newline, last_line
        return content, b""

    def _parse(self, content: bytes) -> tuple[int | None, list[Line]]:
        """The file's format, and its lines in today's format."""
        if not content:
            return None, []
        values = []
        for number, text in enumerate(content.split(b"\n"), 1):
            if text.strip():
                with self._naming_line(number):
                    values.append((number, json.loads(text)))
        heading = values.pop(0)[1] if values else None
        version = heading.get("format") if isinstance(heading, dict) else None
        check_format(version, FORMAT, self.path)
        lines = []
        for number, value in values if version == FORMAT else migrate_label_log(values):
            with self._naming_line(number):
                lines.append(Line.model_validate(value))
        return version, lines

    @contextmanager
    def _naming_line(self, number: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError) as error:
            fault = "it is not JSON in UTF-8"
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                fault = ": ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])
            raise VlsslError(
                f"Line {number} of {self.path} is damaged ({fault}). Correct or delete that line."
            ) from error
