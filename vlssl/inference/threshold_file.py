"""`thresholds.json` in a model's folder. Its thresholds hold only for the model whose digest it has."""

from collections.abc import Callable, Sequence
from pathlib import Path

from vlssl.models.class_threshold import ClassThreshold
from vlssl.runtime.errors import VlsslError, writing
from vlssl.storage.files import write_json
from vlssl.storage.stored import Stored

FORMAT = 1
THRESHOLDS = "thresholds.json"


class _Content(Stored):
    format: int
    model_digest: str
    thresholds: list[ClassThreshold]


def read_thresholds(
    folder: Path, digest_of: Callable[[Path], str], classes: Sequence[str] | None = None
) -> list[ClassThreshold]:
    """The thresholds in a model's folder. They have lapsed if `digest_of` shows another model there."""
    file = folder / THRESHOLDS
    if not file.exists():
        return []
    content = _Content.read(file, FORMAT, "a list of thresholds. Restore it from a copy, or delete it")
    for threshold in content.thresholds:
        if classes is not None and threshold.name not in classes:
            raise VlsslError(f"{file} names the class {threshold.name!r}, which the model lacks. Delete it.")
    if content.model_digest == digest_of(folder):
        return content.thresholds
    return [threshold.lapsed() for threshold in content.thresholds]


def write_thresholds(folder: Path, thresholds: Sequence[ClassThreshold], digest: str) -> None:
    """Replace the thresholds in a model's folder. `digest` is that of the model that they were chosen for."""
    if thresholds:
        content = _Content(format=FORMAT, model_digest=digest, thresholds=list(thresholds))
        write_json(folder / THRESHOLDS, content.model_dump(mode="json"))
    else:
        with writing(folder / THRESHOLDS):
            (folder / THRESHOLDS).unlink(missing_ok=True)
