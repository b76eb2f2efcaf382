"""Features and probabilities in an .npz file that loads without pickle."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np

from vlssl.data.collection import UNLABELLED, ImageSet
from vlssl.probe.space import unit
from vlssl.readers.finding import Source
from vlssl.reports.survey import Run, run_data, survey
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.overwriting import guard

FORMAT, MULTI_LABEL_FORMAT = 1, 2
KEYS = ("format", "classes", "paths", "splits", "labels", "features", "probabilities")


def _is_export(path: Path) -> bool:
    with ZipFile(path) as archive:
        return archive.namelist() == [f"{key}.npy" for key in KEYS]


def check_arrays_file(path: Path) -> None:
    if path.suffix != ".npz":
        raise VlsslError(f"--arrays takes the name of an .npz file, such as {path.stem or 'arrays'}.npz.")
    guard(path, _is_export, "an earlier export", "Give --arrays another file name.")


def export_arrays(run: Run, path: Path, source: Source | None, encoding: str | None = None) -> int:
    """Write the file, and count its images."""
    data = run_data(run, source, encoding)
    sets = {"train": data.train, "val": data.val, "test": data.test}
    images, features, probabilities = survey(run.model, ImageSet.join(list(sets.values())))
    labels, version = images.labels, FORMAT
    if run.model.multi_label:  # a column for each class
        labels = np.where(labels[:, None] < 0, UNLABELLED, images.present(len(data.classes)))
        version = MULTI_LABEL_FORMAT
    if processes.is_main():
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(
                file,
                format=version,
                classes=np.array(data.classes),
                paths=np.array([images.name(index) for index in range(len(images))]),
                splits=np.repeat(list(sets), [len(own) for own in sets.values()]),
                labels=labels,
                features=np.hstack([unit(own) for own in features]),  # so that no encoder outweighs another
                probabilities=probabilities,
            )
    return len(images)
