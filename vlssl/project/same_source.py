"""Whether a source is the one that a project was made for. Other images must not take over its folder."""

import os
from pathlib import Path

import numpy as np

from vlssl.project.record import ProjectRecord, stored_place
from vlssl.project.source_images import SourceImages
from vlssl.project.state import State
from vlssl.readers.common.sources import Source
from vlssl.runtime.errors import VlsslError
from vlssl.storage.run_folder import SUMMARY

ANOTHER_FOLDER = "Choose another folder with -o."
SAMPLE_SIZE = 64  # training images by which a project knows its source in another place
MIN_SHARE_FOUND = 0.5  # of the images that a project knows, which a source in another place must have


def image_sample(images: SourceImages) -> list[str]:
    """The smallest digests of the source's training images, which are a random sample of them."""
    digests = images.draft.train.images.digests
    in_source = digests[: len(digests) - len(images.outside)]
    return np.unique(in_source)[:SAMPLE_SIZE].astype(str).tolist()


def is_remembered_place(source: Source, record: ProjectRecord) -> bool:
    """Whether `source` is the very path or data set that the project remembers."""
    place = stored_place(source)
    return bool(place and record.source and os.path.realpath(place) == os.path.realpath(record.source))


def refuse_other_images(
    source: Source, images: SourceImages, folder: Path, record: ProjectRecord, state: State
) -> None:
    """Refuse to replace the model, or to take over the labels, of a project of other images.

    Args:
        source: What the user gave.
        images: What was read from it.
        folder: The project.
        record: What the project remembers.
        state: Its log, whose images stand in for the sample if the record has none.
    """
    has_work = (folder / SUMMARY).exists() or state.length > 0
    if not has_work or is_remembered_place(source, record):
        return
    present = images.copies.keys() - images.outside
    present_keys = state.present_keys(present)
    known = record.image_sample or [
        key for key, picture in state.pictures.items() if not picture.outside_path
    ]
    n_found = sum(digest in present or state.keys.get(digest) in present_keys for digest in known)
    if not known or n_found < MIN_SHARE_FOUND * len(known):
        raise VlsslError(
            f"{folder} is the project of {record.source or 'other images'}, whose model and labels would "
            f"be lost. {ANOTHER_FOLDER} If these are the same images, give {folder} in their place, and "
            "name them with --moved-to."
        )
