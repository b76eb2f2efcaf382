"""What a model learnt from. Its folder is asked for the groups, and for the images of a release's model."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import DIGEST, NO_GROUP, ImageSet
from vlssl.data.learnt_images import LearntImages
from vlssl.data.perceptual_hash import HASH_BYTES
from vlssl.inference.classifier import Classifier
from vlssl.project.saved_model import SavedModel, open_saved_model, recorded_data
from vlssl.readers.copies import remember
from vlssl.readers.tables.table import read_column
from vlssl.runtime.errors import VlsslError
from vlssl.training.run_data import LABELS


class Recalled(NamedTuple):
    images: LearntImages | None
    is_complete: bool  # whether the model is known to have learnt from those and from no others


def recall_learnt_images(model: Classifier, folder: Path | None) -> Recalled:
    """`folder` is where the model was opened, if that is known."""
    if model.learnt_images:
        return Recalled(model.learnt_images, is_complete=True)
    if folder:
        for recall in (_from_data, _from_list_of_labels):
            with suppress(VlsslError):  # the images have moved, or the model stands alone
                return recall(open_saved_model(folder, model=model))
    return Recalled(None, is_complete=False)


def stated_groups(model: Classifier, folder: Path | None) -> dict[str, Any]:
    """The options by which the user told the model's project or run where the groups are."""
    stated = {}
    with suppress(VlsslError):
        saved = open_saved_model(folder, model=model) if folder else None
        if saved and saved.record.get("recipe"):
            stated = saved.record["recipe"].get("data", {})
        elif saved and saved.project:
            stated = saved.project.remembered.options
    return {name: stated[name] for name in ("group_column", "group_level") if stated.get(name)}


class RecalledGroups(NamedTuple):
    names: set[str]  # case-folded
    is_complete: bool  # whether the model is known to have learnt from no other group


def recall_learnt_groups(
    model: Classifier, folder: Path | None, learnt: LearntImages | None
) -> RecalledGroups:
    """The groups of the `learnt` images. A model stores none, so they are read from its project or run."""
    if folder and learnt:
        with suppress(VlsslError):  # the images have moved, or the model stands alone
            data = recorded_data(open_saved_model(folder, model=model), lenient=True, whole_pool=True)
            overlapping = [data.overlap.train] if data.overlap else []
            images = ImageSet.join([data.train, *overlapping])
            groups = np.unique(images.groups[np.isin(images.digests, learnt.digests)]).tolist()
            names = {data.group_names[group].casefold() for group in groups if group != NO_GROUP}
            return RecalledGroups(names, bool(names) and bool(np.isin(learnt.digests, images.digests).all()))
    return RecalledGroups(set(), is_complete=False)


def _from_data(saved: SavedModel) -> Recalled:
    """The images of the model's project or run, as they are now."""
    data = recorded_data(saved, lenient=True)
    images = data.train
    if data.overlap and not data.overlap.is_kept:
        # Those releases learnt from all that overlapped, except for the exact copies in the pool.
        overlapping = data.overlap.train
        is_copy = np.isin(overlapping.digests, ImageSet.join([data.val, data.test]).digests)
        images = ImageSet.join([images, overlapping.subset((overlapping.labels >= 0) | ~is_copy)])
    count_then = (saved.summary.labelled or 0) + (saved.summary.unlabelled or 0)
    is_labelled = (images.labels >= 0) | data.others(images)
    return Recalled(remember(images, is_labelled), is_complete=len(images) == count_then)


def _from_list_of_labels(saved: SavedModel) -> Recalled:
    """A run's folder has the digests of its labelled images, which is enough to find their exact copies."""
    if not saved.record.get("recipe"):
        return Recalled(None, is_complete=False)
    digests = np.unique(np.array(read_column(saved.folder / LABELS, "digest"), DIGEST))
    no_hashes = np.zeros((len(digests), HASH_BYTES), np.uint8)
    return Recalled(LearntImages(digests, no_hashes, np.ones(len(digests), bool)), is_complete=False)
