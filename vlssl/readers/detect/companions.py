"""Files that lie among the photos and are not photos: masks, camera RAW files and Git LFS pointers."""

import os
import re
from collections import defaultdict

from vlssl.data.collection import Skipped
from vlssl.data.images import LFS_REASON, RAW_SUFFIXES
from vlssl.data.tiff import RAW_REASON
from vlssl.readers.common.split_names import split_role
from vlssl.readers.common.walking import CONTAINER_FOLDERS, Listing, Trail, is_lfs_pointer

_MASK_WORDS = r"masks?|seg|segmentations?|segmaps?|gt|ground[_ -]?truth|labels?|annotations?|trimaps?"
_MASK_FILE = re.compile(
    rf"(.+?)[_ .-](?:{_MASK_WORDS})(?:[_ -]?\d+)?|(?:{_MASK_WORDS})[_ .-](.+)", re.IGNORECASE
)
_MAY_BE_A_MASK = re.compile("mask|seg|gt|truth|label|annot|trimap")  # a quick test before `_MASK_FILE`
_MASK_FOLDER = re.compile(rf"(?!with|no[_ -])(.*[_ -])?({_MASK_WORDS})", re.IGNORECASE)
_MASK_REASON = "a mask of another image; rename it if it is a photo"
_CONVERTED_REASON = "a DICOM file beside an image of the same name"
_POINTERS_SOUGHT = 100  # among the first files of each folder that are not images


def set_companions_aside(listing: Listing) -> None:
    """Move such files from the listing's images and other files to its skipped ones."""
    photo_folders = defaultdict(list)  # in each folder, the subfolders that would hold the photos
    for trail in filter(None, listing.images):
        if trail[-1].lower() in CONTAINER_FOLDERS or split_role(trail[-1]) in ("train", "val", "test"):
            photo_folders[trail[:-1]].append(trail[-1])

    reasons: dict[str, str] = {}
    for trail, files in listing.images.items():
        if files:
            reasons |= _companions_by_name(files)
        if files and _is_folder_of_masks(listing, trail, photo_folders):
            reasons |= dict.fromkeys(files, _MASK_REASON)
    for files in listing.others.values():
        reasons |= {file: RAW_REASON for file in files if file.lower().endswith(RAW_SUFFIXES)}
        reasons |= {file: LFS_REASON for file in files[:_POINTERS_SOUGHT] if is_lfs_pointer(file)}
    if not reasons:
        return
    listing.skipped += [Skipped(file, reason) for file, reason in reasons.items()]
    for files in [*listing.images.values(), *listing.others.values()]:
        files[:] = [file for file in files if file not in reasons]


def _stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]


def _photo_stem(file: str) -> str:
    """The stem of the photo whose mask this file would be."""
    match = _MASK_FILE.fullmatch(_stem(file))
    return (match[1] or match[2]) if match else _stem(file)


def _companions_by_name(files: list[str]) -> dict[str, str]:
    """Among the images of one folder, `x_mask.png` beside `x.jpg`, and `x.dcm` beside `x.png`."""
    name_start = len(os.path.dirname(files[0]))
    suspects = [file for file in files if _MAY_BE_A_MASK.search(file[name_start:].lower())]
    masks = [file for file in suspects if _photo_stem(file) != _stem(file)]
    scans = {file for file in files if file.endswith((".dcm", ".DCM"))}
    if not masks and not scans:
        return {}
    stems = {_stem(file) for file in files}
    converted_stems = {_stem(file) for file in files if file not in scans}
    reasons = {file: _CONVERTED_REASON for file in sorted(scans) if _stem(file) in converted_stems}
    return reasons | {file: _MASK_REASON for file in masks if _photo_stem(file) in stems}


def _is_folder_of_masks(listing: Listing, trail: Trail, photo_folders: dict[Trail, list[str]]) -> bool:
    """Whether `masks/` repeats the names in `images/` or in the folder above. `mask/` may also be a class."""
    mirrored: list[Trail] = []
    for depth, name in enumerate(trail):
        if not _MASK_FOLDER.fullmatch(name):
            continue
        above, below = trail[:depth], trail[depth + 1 :]
        mirrored += [(*above, sibling, *below) for sibling in photo_folders[above] if sibling != name]
        if above and not split_role(above[-1]):
            mirrored.append(above)
    stems = {_stem(file) for folder in mirrored for file in listing.images.get(folder, ())}
    files = listing.images[trail]
    return bool(stems) and 2 * sum(_photo_stem(file) in stems for file in files) > len(files)
