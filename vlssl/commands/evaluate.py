"""`vlssl evaluate`: a saved model's scores on labelled images."""

import json
from pathlib import Path

from vlssl.data.collection import NONE_OF_THESE, ImageSet, counted
from vlssl.evaluation.multi_label_scores import MultiLabelScores, multi_label_scores
from vlssl.evaluation.scores import Scores, scores
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.features.progress import no_progress
from vlssl.inference.classifier import Classifier, open_classifier
from vlssl.models.probe_head import ProbeHead
from vlssl.readers.finding import Source
from vlssl.readers.reading import read_labelled
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.storage.files import Place, as_path, write_json
from vlssl.storage.overwriting import guard
from vlssl.storage.run_folder import FORMAT


def _is_scores(path: Path) -> bool:
    if not path.stat().st_size:
        return True
    with path.open("rb") as file:
        ours = [{"format", *kind.model_fields} for kind in (Scores, MultiLabelScores)]
        ours.append(ours[0] - {"correct"})  # as releases before that field wrote them
        return file.read(1) == b"{" and set(json.loads(path.read_bytes())) in ours


def _names_of_none(model: Classifier) -> list[str]:
    """The labels under which the model may have been shown examples of none of the classes."""
    if not isinstance(model.head, ProbeHead) or not model.head.guard or not model.head.guard.examples.numel():
        return []
    return list(dict.fromkeys([model.info.get("other") or NONE_OF_THESE, NONE_OF_THESE]))


def _measure(model: Classifier, images: ImageSet) -> Scores | MultiLabelScores:
    present = images.present(len(model.classes)) if model.multi_label else None
    if present is not None and not present.any():
        raise VlsslError("None of the images has a class, so there is no precision. Add some that have one.")
    cache = CacheUse.READ if model.is_frozen else CacheUse.NONE
    features = (
        FeatureExtractor.of(model.encoders).extract(images, progress=no_progress, cache=cache).complete()
    )
    probabilities = model.score_features(images, features).probabilities
    if present is None:
        return scores(probabilities.argmax(1), images.labels, model.classes)
    return multi_label_scores(probabilities, model.task.choose(probabilities), present, model.classes)


@explaining_memory()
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
) -> Scores | MultiLabelScores:
    """Measure a model on labelled images, and give the figures for its task.

    Args:
        model: A `Classifier`, or the folder of a model, a fit or a run.
        data: Class folders, a table, a data set, or images with labels.
        output: A JSON file for the figures.
        path_column: A table's column of images.
        label_column: A table's column of labels.
        split: The data set's split, if not its test split.
        encoding: That of a table.
        device: "auto", "cpu", "cuda", "cuda:1" or "mps".
    """
    file = as_path(output) if output else None
    if file:
        guard(file, _is_scores, "the scores of `vlssl evaluate`", "Give -o another file name.")
    if not isinstance(model, Classifier):
        model = open_classifier(as_path(model), device)
    images, skipped = read_labelled(
        data,
        [*model.classes, *_names_of_none(model)],
        path_column=path_column,
        label_column=label_column,
        split=split,
        encoding=encoding,
        multi_label=model.multi_label,
    )
    for entry in skipped:
        warn(f"Skipped {entry.path}: {entry.reason}")
    outside = images.labels >= len(model.classes)
    if outside.all():
        raise VlsslError("All these images are labelled as none of the classes. Add some of the classes.")
    if outside.any():
        warn(f"The scores leave out {counted(int(outside.sum()), 'image')} of none of the classes.")
    result = _measure(model, images.subset(~outside))
    if file and processes.is_main():
        write_json(file, {"format": FORMAT, **result.as_json()})
    return result
