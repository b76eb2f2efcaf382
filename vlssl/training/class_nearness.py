"""The fixed banks that say which classes are near each other, for synthetic errors and for severity."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.features.encoder_choice import load_frozen
from vlssl.features.extractor import FeatureExtractor
from vlssl.text.bank import BankSettings, build_bank
from vlssl.training.hidden_labels import Split
from vlssl.training.recipe import Recipe, resolved

IMAGES_PER_MEAN = 32  # the most that a class's visual mean is taken over


def plain_name_bank(model: str, classes: Sequence[str], descriptions: Mapping[str, str]) -> Tensor:
    """The data's own names and descriptions (classes, width), whatever texts a student is given."""
    return build_bank(classes, descriptions, BankSettings(model)).vectors


def text_model_in_use(recipe: Recipe) -> str | None:
    """The model that ranks the teacher's errors, or else the student's. None if the run loads none."""
    settings = resolved(recipe)
    return (settings["teacher"] or {}).get("text_model") or settings.get("text", {}).get("model")


def visual_class_means(encoder: str, split: Split, device: str) -> Tensor:
    """The mean direction of each class's images in a frozen encoder, less the mean of those (classes, width).

    This reads the hidden labels. The pool is in order of its images' hashes, so a class's first are random.
    """
    classes = len(split.data.classes)
    members = [np.flatnonzero(split.truth == number)[:IMAGES_PER_MEAN] for number in range(classes)]
    images = split.data.train.subset(np.concatenate(members))
    extractor = FeatureExtractor.of([load_frozen(encoder, device)], split.conversion)
    (features,) = extractor.extract(images).complete().arrays
    directions = F.normalize(torch.from_numpy(features).float(), dim=1)
    means = torch.stack([own.mean(0) for own in directions.split([len(rows) for rows in members])])
    return (means - means.nanmean(0)).nan_to_num()  # a class without images is near to none
