"""`labelling.json`: how the estimate has moved, and which doubts a person has settled. It holds no label."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import write_json
from vlssl.storage.run_folder import locked
from vlssl.storage.stored import Stored
from vlssl.web.label.results import Accuracy

FORMAT = 1
NOTES = "labelling.json"
MOST_POINTS = 200


class _Content(Stored):
    format: int
    history: list[Accuracy] = Field(default_factory=list)  # by their numbers of labels
    checked: list[str] = Field(default_factory=list)  # digests


class Notes:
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
        """On top of what another process may have written."""
        with locked(self._path.with_name(".labelling.lock")):
            change(content := self._read())
            write_json(self._path, content.as_json())
            self._keep(content)

    def add(self, point: Accuracy) -> None:
        """It replaces the points with as many labels or more, which an undo has outdated."""

        def change(content: _Content) -> None:
            earlier = [own for own in content.history if own.labels < point.labels]
            content.history = [*(earlier[::2] if len(earlier) >= MOST_POINTS else earlier), point]

        with suppress(VlsslError):  # a missing point is not worth stopping for
            self._change(change)

    def check(self, verdicts: Mapping[str, bool]) -> None:
        """Say for each image whether its present label was given in the knowledge of the model's doubt."""

        def change(content: _Content) -> None:
            content.checked = [
                id for id, own in (dict.fromkeys(content.checked, True) | dict(verdicts)).items() if own
            ]

        if any((id in self.checked) != own for id, own in verdicts.items()):
            self._change(change)
