"""`vlssl evaluate`: a saved model's scores on labelled images that it has not learnt from."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.data.collection import NO_GROUP, NONE_OF_THESE, ImageSet
from vlssl.evaluation.multi_label_scores import MultiLabelScores, multi_label_scores
from vlssl.evaluation.scores import LeftOut, Scores, scores_of_probabilities
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.features.progress import no_progress
from vlssl.inference.classifier import Classifier, open_classifier
from vlssl.inference.model_folder import Freeze
from vlssl.models.probe_head import ProbeHead
from vlssl.options.base import documented_with
from vlssl.options.data import NO_GROUPS
from vlssl.options.evaluate import EvaluateOptions
from vlssl.project.learnt_images import (
    Recalled,
    RecalledGroups,
    recall_learnt_groups,
    recall_learnt_images,
    stated_groups,
)
from vlssl.readers.common.group_names import is_numbered_locally
from vlssl.readers.common.sources import Source
from vlssl.readers.copies import find_learnt
from vlssl.readers.evaluation_data import read_labelled
from vlssl.readers.resolve.overlap import cures_for_recognised_groups
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.storage.files import Place, as_path, check_suffix, write_json
from vlssl.storage.overwriting import guard
from vlssl.storage.run_folder import FORMAT

_OPTIONAL_KEYS = {"left_out", "correct", "precision", "calibration"}  # which earlier files of scores lack
_GROUP_OPTIONS = ("group_column", "group_level")


@documented_with(EvaluateOptions)
@explaining_memory()
def evaluate(model: Classifier | Place, data: Source, **keywords: Any) -> Scores | MultiLabelScores:
    """Measure a model on labelled images, and give the figures for its task.

    The images that the model learnt from are left out, and so are their near copies and their groups. That
    includes its unlabelled images: it has fitted itself to them, so they cannot show how it does on new ones.
    Images of a class that the model lacks are left out too. The result's `left_out` counts all of those.

    Args:
        model: A `Classifier`, or the folder of a model, a fit or a run.
        data: Class folders, a table, a data set, or images with labels.

    Raises:
        VlsslError: If no image is left.
    """
    options = EvaluateOptions.of(**keywords)
    file = options.output
    if file:
        check_suffix(file, "The scores", ".json", ".txt", "")
        guard(file, _is_scores, "the scores of `vlssl evaluate`", "Give -o another file name.")
    folder = None
    if not isinstance(model, Classifier):
        folder = as_path(model)
        model = open_classifier(folder, options.device, freeze=Freeze.ALL)
    if options.fast:
        model = model.with_fast_arithmetic()
    grouping = {name: value for name, value in options.given().items() if name in _GROUP_OPTIONS}
    grouping = grouping or stated_groups(model, folder)
    images, skipped, group_names = read_labelled(
        data,
        [*model.classes, *_names_of_none(model)],
        path_column=options.path_column,
        label_column=options.label_column,
        split=options.split,
        encoding=options.encoding,
        multi_label=model.multi_label,
        **grouping,
    )
    for entry in skipped:
        warn(f"Skipped {entry.path}: {entry.reason}")
    if not group_names and (options.group_level or options.group_column not in (None, NO_GROUPS)):
        raise VlsslError(
            "No image has a group where --group-column or --group-level says. Check that option."
        )

    recalled = recall_learnt_images(model, folder)
    learnt_groups = RecalledGroups(set(), is_complete=True)
    if group_names:
        learnt_groups = recall_learnt_groups(model, folder, recalled.images)
    in_learnt_group = _in_groups(images, group_names, learnt_groups.names, are_stated=bool(grouping))
    images, left_out = _scorable(images, len(model.classes), recalled, in_learnt_group)
    if not learnt_groups.is_complete:
        left_out.groups_checked = False
    if left_out.total():
        warn(f"The scores leave out {left_out.describe()}.")
    result = _measure(model, images)
    if left_out.total() or not left_out.overlap_checked or not left_out.groups_checked:
        result.left_out = left_out
    if file and processes.is_main():
        write_json(file, {"format": FORMAT, **result.as_json()})
    return result


def _is_scores(path: Path) -> bool:
    if not path.stat().st_size:
        return True
    with path.open("rb") as file:
        ours = [{"format", *kind.model_fields} - _OPTIONAL_KEYS for kind in (Scores, MultiLabelScores)]
        return file.read(1) == b"{" and set(json.loads(path.read_bytes())) - _OPTIONAL_KEYS in ours


def _names_of_none(model: Classifier) -> list[str]:
    """The labels under which the model may have been shown examples of none of the classes."""
    if not isinstance(model.head, ProbeHead) or not model.head.guard or not model.head.guard.examples.numel():
        return []
    return list(dict.fromkeys([model.info.get("other") or NONE_OF_THESE, NONE_OF_THESE]))


def _in_groups(images: ImageSet, group_names: list[str], learnt: set[str], *, are_stated: bool) -> np.ndarray:
    """A mask of the images in the `learnt` groups. Groups that were only recognised may not take most."""
    shared = {
        number: name
        for number, name in enumerate(group_names)
        if name.casefold() in learnt and (are_stated or not is_numbered_locally(name))
    }
    mask = np.isin(images.groups, list(shared))
    if not are_stated and 2 * mask.sum() > len(images):
        raise VlsslError(
            f"{mask.sum():,} of the {len(images):,} images seem to share a group with an image that the "
            f"model learnt from. {cures_for_recognised_groups(list(shared.values()))}"
        )
    return mask


def _scorable(
    images: ImageSet, n_classes: int, recalled: Recalled, in_learnt_group: np.ndarray
) -> tuple[ImageSet, LeftOut]:
    """The images that may measure the model, and the counts of the others."""
    is_outside = images.labels >= n_classes
    if is_outside.all():
        raise VlsslError("All these images are labelled as none of the classes. Add some of the classes.")
    with_label = is_learnt = np.zeros(len(images), bool)
    if recalled.images:
        with_label, is_learnt = find_learnt(images, recalled.images)
    overlaps = is_learnt | ((images.groups != NO_GROUP) & np.isin(images.groups, images.groups[is_learnt]))
    overlaps |= in_learnt_group
    left_out = LeftOut(
        labelled=int(with_label.sum()),
        unlabelled=int((is_learnt & ~with_label).sum()),
        same_group=int((overlaps & ~is_learnt).sum()),
        outside_classes=int((is_outside & ~overlaps).sum()),
        overlap_checked=recalled.is_complete,
    )
    if left_out.total() == len(images):
        raise VlsslError(
            f"No image is left to measure the model on, because these are {left_out.describe()}. "
            "Give other images, or make the model again with these as its test set (--test or data.test), "
            "so that it does not learn from them."
        )
    return images.subset(~overlaps & ~is_outside), left_out


def _measure(model: Classifier, images: ImageSet) -> Scores | MultiLabelScores:
    present = images.present(len(model.classes)) if model.multi_label else None
    if present is not None and not present.any():
        raise VlsslError("None of the images has a class, so there is no precision. Add some that have one.")
    cache = CacheUse.READ if model.is_frozen else CacheUse.NONE
    features = FeatureExtractor.for_model(model).extract(images, progress=no_progress, cache=cache).complete()
    probabilities = model.score_features(images, features, cache=cache).probabilities
    if present is None:
        return scores_of_probabilities(probabilities, images.labels, model.classes)
    return multi_label_scores(probabilities, model.task.choose(probabilities), present, model.classes)
