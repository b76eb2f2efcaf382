"""`labels.jsonl`: one line a decision. It only grows, and a line is on disk before anyone hears of it."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vlssl.project.state import Line, State
from vlssl.readers.tables.formats.json_tables import LABEL_LOG_KIND
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_format
from vlssl.storage.run_folder import locked

FORMAT = 1
LABELS = "labels.jsonl"
_LOCK, _LOCK_SECONDS = ".labels.lock", 30
_HEADING = {"format": FORMAT, "kind": LABEL_LOG_KIND}

Stamp = tuple[int, ...]


def _encoded(line: dict[str, Any]) -> bytes:
    """A byte of a file name that is not Unicode becomes JSON's own escape, and is read back as it was."""
    return json.dumps(line, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _whole(content: bytes) -> bytes:
    """Without a last line that a crash cut short. Nobody was told that it was saved."""
    last = content.rpartition(b"\n")[2]
    with suppress(ValueError, RecursionError):
        json.loads(last)
        return content
    return content.removesuffix(last)


class LabelsFile:
    """Readers take no lock. Writers take turns, whether they are threads or processes."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / LABELS
        self._seen: tuple[Stamp, State, int] = ((), State(), 0)  # the last is the length of the whole lines

    def stamp(self) -> Stamp:
        """Changes whenever the file does, at the cost of one `stat`."""
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self.path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return ()

    def state(self) -> State:
        return self._current()[1]

    def content(self) -> bytes:
        try:
            return _whole(self.path.read_bytes()) if self.stamp() else b""
        except OSError as error:
            raise VlsslError(f"Could not read {self.path}: {error.strerror}. Check the file.") from error

    def _current(self) -> tuple[Stamp, State, int]:
        seen = self._seen
        if (stamp := self.stamp()) != seen[0]:
            content = self.content()
            seen = self._seen = stamp, State().after(self._lines(content)), len(content)
        return seen

    def _lines(self, content: bytes) -> Iterator[Line]:
        texts = [(number, text) for number, text in enumerate(content.split(b"\n"), 1) if text.strip()]
        if self.stamp()[1:2] > (0,) and not texts:
            check_format(None, FORMAT, self.path)
        for position, (number, text) in enumerate(texts):
            try:
                line = json.loads(text)
                if position:
                    yield Line.model_validate(line)
                else:
                    check_format(line.get("format") if isinstance(line, dict) else None, FORMAT, self.path)
            except (ValueError, RecursionError) as error:
                fault = "it is not JSON in UTF-8"
                if isinstance(error, ValidationError):
                    first = error.errors()[0]
                    fault = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
                raise VlsslError(
                    f"Line {number} of {self.path} is damaged ({fault}). Correct or delete that line."
                ) from error

    @contextmanager
    def turn(self) -> Iterator[State]:
        """Keep other writers out, and yield the state that `append` will add to."""
        with locked(self.path.with_name(_LOCK), _LOCK_SECONDS) as held:
            if not held:
                raise VlsslError(f"Another process keeps {self.path} locked. Stop it, and try again.")
            yield self.state()

    def replace(self, content: bytes) -> None:
        """Within a `turn`."""
        with replacing(self.path) as draft:
            draft.write_bytes(content)
        with suppress(OSError):  # Windows cannot open a folder, and needs no more
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def append(self, lines: Sequence[dict[str, Any]]) -> None:
        """Within a `turn`. The lines are on disk when this returns, and none is if it raises."""
        if not lines:
            return
        if not self._current()[2]:
            self.replace(_encoded(_HEADING))
        _, state, length = self._current()
        state = state.after(map(Line.model_validate, lines))
        time = {"time": datetime.now(UTC).isoformat(timespec="seconds")}
        with writing(self.path), self.path.open("rb+", buffering=0) as file:
            file.seek(length - 1)
            text = b"\n" * (file.read(1) != b"\n") + b"".join(_encoded(line | time) for line in lines)
            try:
                file.truncate()
                done = 0
                while done < len(text):
                    done += file.write(text[done:])
                os.fsync(file.fileno())
            except OSError:
                file.truncate(length)
                raise
        self._seen = self.stamp(), state, length + len(text)
