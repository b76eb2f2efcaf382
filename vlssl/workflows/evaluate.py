"""`vlssl evaluate`: a saved model's scores on labelled images."""

import json
from pathlib import Path

from vlssl.models.classifier import Classifier, load
from vlssl.models.scores import Scores, scores
from vlssl.readers.finding import Source
from vlssl.readers.reading import read_labelled
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.files import Place, as_path, write_json
from vlssl.runtime.overwriting import guard
from vlssl.runtime.run_folder import FORMAT


def _is_scores(path: Path) -> bool:
    if not path.stat().st_size:
        return True
    with path.open("rb") as file:
        return file.read(1) == b"{" and set(json.loads(path.read_bytes())) == {"format", *Scores.model_fields}


def evaluate(
    model: Classifier | Place,
    data: Source,
    *,
    output: Place | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    split: str | None = None,
    encoding: str | None = None,
    device: str = DEVICE,
) -> Scores:
    """Measure a model on labelled images. `output` names a JSON file for the figures."""
    if file := output and as_path(output):
        guard(file, _is_scores, "the scores of `vlssl evaluate`", "Give -o another file name.")
    if not isinstance(model, Classifier):
        model = load(as_path(model), device)
    images, skipped = read_labelled(
        data,
        model.classes,
        path_column=path_column,
        label_column=label_column,
        split=split,
        encoding=encoding,
    )
    for entry in skipped:
        warn(f"Skipped {entry.path}: {entry.reason}")
    result = scores(model.score(images)[1].argmax(1).numpy(), images.labels, model.classes)
    if file and processes.is_main():
        write_json(file, {"format": FORMAT, **result.as_json()})
    return result
