"""USB's files of indices into a training set, such as lb_labels40_1_seed0_idx.npy."""

from pathlib import Path

import numpy as np

from vlssl.data.collection import Data
from vlssl.runtime.errors import VlsslError


def read_indices(path: Path, data: Data) -> np.ndarray:
    """A mask over `data.train`, which is still in its source's order."""
    try:
        indices = np.array(np.lib.format.open_memmap(path, "r"))  # which opens no pickle
    except OSError as error:
        raise VlsslError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # a damaged header raises whatever parsing it does
        raise VlsslError(f"{path} holds no array of indices. Give a file that numpy.save wrote.") from error
    if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iu"):
        raise VlsslError(f"{path} must hold one row of whole numbers, not {indices.dtype} {indices.shape}.")
    if data.skipped:
        raise VlsslError(
            f"{path} counts images by position, and {data.skipped[0].path} was skipped "
            f"({data.skipped[0].reason}), which may have moved the others. Repair the data."
        )
    beyond = indices[(indices < 0) | (indices >= len(data.train))]
    if len(beyond):
        raise VlsslError(
            f"{path} has the index {beyond[0]:,}, and there are {len(data.train):,} training images. "
            "Check that it belongs to data.source."
        )
    indices = indices.astype(np.int64)
    labels = data.train.labels[indices]
    # USB lists its images class by class, so a class that comes twice shows another order.
    by_class = np.count_nonzero(np.diff(labels)) < max(1, len(set(labels.tolist())))
    if path.name.startswith(("lb_labels", "ulb_labels")) and not by_class:
        raise VlsslError(
            f"{path} does not list these images class by class, as USB does, so data.source has them in "
            "another order than USB's. Use the makers' own files, such as CIFAR's binary version."
        )
    return np.isin(np.arange(len(data.train)), indices)
