"""The images that an audit speaks of: a model's pool, or a new batch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlssl.data.collection import NO_GROUP, ImageSet, Skipped
from vlssl.data.learnt_images import LearntImages
from vlssl.inference.classifier import Classifier
from vlssl.options.data import NO_GROUPS, DataOptions
from vlssl.project.learnt_images import recall_learnt_groups, recall_learnt_images
from vlssl.project.pool import is_unanswered
from vlssl.project.saved_model import SavedModel, recorded_data
from vlssl.readers.common.group_names import is_numbered_locally
from vlssl.readers.common.sources import Source
from vlssl.readers.common.text import check_encoding
from vlssl.readers.context import Context
from vlssl.readers.copies import find_learnt
from vlssl.readers.opening import open_source
from vlssl.readers.resolve.draft import readable
from vlssl.readers.resolve.finish import no_images
from vlssl.readers.resolve.groups import share_groups
from vlssl.readers.resolve.splits import joined
from vlssl.runtime.errors import VlsslError


class FoundBatch(NamedTuple):
    images: ImageSet  # readable, with their digests
    group_names: list[str]  # which the images' `groups` index
    skipped: list[Skipped]


def read_pool(saved: SavedModel) -> FoundBatch:
    """The unlabelled images of the model's project or run, with those beyond --max-pool."""
    try:
        data = recorded_data(saved, whole_pool=True)
    except VlsslError as error:
        raise VlsslError(f"The model's pool cannot be found. {error} Name the images to audit.") from error
    images = data.train.subset(is_unanswered(data, data.train))
    if not len(images):
        raise VlsslError("The model has no unlabelled images. Name the images to audit.")
    return FoundBatch(images, data.group_names, [])


def read_batch(source: Source, classes: list[str], reading: Mapping[str, Any]) -> FoundBatch:
    """Every image of `source`, without any label that it has. `reading` holds options of `DataOptions`."""
    options = DataOptions.of(**reading)
    check_encoding(options.encoding)
    context = Context(options, prefix="image", is_main=False, is_pool=True, listed_names=classes)
    _, contents = open_source(source, context)
    records = joined(contents, list(contents.splits)).without_labels()
    (records,) = share_groups([readable(records, contents.skipped)])
    if not len(records):
        raise no_images(contents.name, contents.skipped, contents.notes)
    if not records.group_names and (options.group_level or options.group_column not in (None, NO_GROUPS)):
        raise VlsslError(
            f"No image of {contents.name} has a group where --group-column or --group-level says, here or "
            "in the model's project. Give the right one, or --group-column none."
        )
    return FoundBatch(records.images, list(records.group_names), contents.skipped)


def familiar_images(
    model: Classifier,
    folder: Path | None,
    images: ImageSet,
    group_names: list[str],
    *,
    with_pool: bool = False,
) -> np.ndarray:
    """A mask of the images whose label the model learnt, with their copies and their groups.

    With `with_pool`, the images that it learnt from without a label count too.
    """
    learnt = recall_learnt_images(model, folder).images
    if learnt is None or not (rows := learnt.was_labelled | with_pool).any():
        return np.zeros(len(images), bool)
    learnt = LearntImages(learnt.digests[rows], learnt.hashes[rows], learnt.was_labelled[rows])
    _, is_copy = find_learnt(images, learnt)
    names = recall_learnt_groups(model, folder, learnt).names if group_names else set()
    groups = [
        number
        for number, name in enumerate(group_names)
        if name.casefold() in names and not is_numbered_locally(name)
    ]
    in_group = np.isin(images.groups, [*groups, *images.groups[is_copy]]) & (images.groups != NO_GROUP)
    return is_copy | in_group


def independent_units(groups: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """A number (images,) for each group. Outside the groups, only the copies of one file share a number."""
    return np.where(groups == NO_GROUP, -1 - np.unique(digests, return_inverse=True)[1], groups)
