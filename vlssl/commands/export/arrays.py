"""Features and probabilities in an .npz file that loads without pickle."""

from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from vlssl.commands.export.decisions import DECISION_OUTPUTS, decision_outputs
from vlssl.data.collection import UNLABELLED, ImageSet
from vlssl.probe.solvers.arrays import concatenated_units
from vlssl.project.saved_model import SavedModel, model_data
from vlssl.readers.common.sources import Source
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.overwriting import guard

FORMAT, MULTI_LABEL_FORMAT = 1, 2
KEYS = ("format", "classes", "paths", "splits", "labels", "features", "probabilities")
EMBEDDINGS = "embeddings"  # a further key, from a model with a text side


def _is_export(path: Path) -> bool:
    with ZipFile(path) as archive:
        keys = tuple(name.removesuffix(".npy") for name in archive.namelist())
    return keys[: len(KEYS)] == KEYS and set(keys[len(KEYS) :]) <= {EMBEDDINGS, *DECISION_OUTPUTS}


def check_arrays_file(path: Path) -> None:
    if path.suffix != ".npz":
        raise VlsslError(f"--arrays takes the name of an .npz file, such as {path.stem or 'arrays'}.npz.")
    guard(path, _is_export, "an earlier export", "Give --arrays another file name.")


def export_arrays(saved: SavedModel, path: Path, source: Source | None, encoding: str | None = None) -> int:
    """Write the file, and count its images."""
    data = model_data(saved, source, encoding)
    sets = {"train": data.train, "val": data.val, "test": data.test}
    images = ImageSet.join(list(sets.values()))
    scored = saved.score_all(images)
    labels, version = images.labels, FORMAT
    if saved.model.multi_label:  # a column for each class
        labels = np.where(labels[:, None] < 0, UNLABELLED, images.present(len(data.classes)))
        version = MULTI_LABEL_FORMAT
    further: dict[str, Any] = {}
    if saved.model.text_side:
        further[EMBEDDINGS] = saved.model.embed_features(scored.features)
    if saved.model.class_thresholds:
        further |= zip(DECISION_OUTPUTS, decision_outputs(saved.model, scored.probabilities), strict=True)
    if processes.is_main():
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(
                file,
                format=version,
                classes=np.array(data.classes),
                paths=np.array([images.name(index) for index in range(len(images))]),
                splits=np.repeat(list(sets), [len(split) for split in sets.values()]),
                labels=labels,
                features=concatenated_units(scored.features.arrays),  # so that no encoder outweighs another
                probabilities=scored.probabilities,
                **further,
            )
    return len(images)
