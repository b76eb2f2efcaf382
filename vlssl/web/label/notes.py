"""`labelling.json`: how the estimate has moved, and which likely label errors a person has checked."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import write_json
from vlssl.storage.run_folder import locked
from vlssl.storage.stored import Stored
from vlssl.web.label.schema import Accuracy

FORMAT = 1
NOTES = "labelling.json"
MAX_POINTS = 200  # of the history, beyond which every second one is dropped


class _Content(Stored):
    format: int
    history: list[Accuracy] = Field(default_factory=list)  # by their numbers of labels
    checked: list[str] = Field(default_factory=list)  # digests


class SessionNotes:
    """The content of labelling.json. Several processes may change it at once."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / NOTES
        self._keep(self._read())

    def _read(self) -> _Content:
        if not self._path.exists():
            return _Content(format=FORMAT)
        return _Content.read(self._path, FORMAT, "what vlssl wrote. It holds no label, so you may delete it")

    def _keep(self, content: _Content) -> None:
        self.history, self.checked = content.history, set(content.checked)

    def _change(self, change: Callable[[_Content], None]) -> None:
        """Apply `change` to the file as it is now, since another process may have written it."""
        with locked(self._path.with_name(".labelling.lock")):
            content = self._read()
            change(content)
            write_json(self._path, content.as_json())
            self._keep(content)

    def add(self, point: Accuracy) -> None:
        """Add an estimate to the history. Any with as many labels or more are outdated by an undo, and go."""

        def change(content: _Content) -> None:
            earlier = [old for old in content.history if old.labels < point.labels]
            content.history = [*(earlier[::2] if len(earlier) >= MAX_POINTS else earlier), point]

        with suppress(VlsslError):  # a missing point is not worth stopping for
            self._change(change)

    def check(self, checked: Mapping[str, bool]) -> None:
        """Record for each image whether a person gave its label knowing that the model disputes it."""

        def change(content: _Content) -> None:
            merged = dict.fromkeys(content.checked, True) | dict(checked)
            content.checked = [id for id, is_checked in merged.items() if is_checked]

        if any((id in self.checked) != is_checked for id, is_checked in checked.items()):
            self._change(change)
