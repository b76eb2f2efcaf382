"""What --small, --max-loss and --tune share. Each trains a student, with the probe as its teacher."""

from collections.abc import Sequence

from vlssl.data.collection import ImageSet
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.features.timing import seconds_per_image
from vlssl.inference.classifier import Classifier
from vlssl.runtime.errors import SettingError


def as_option_error(error: SettingError) -> SettingError:
    """An error about a recipe's encoder, in terms of the option that the user gave."""
    option = "--student-size" if error.setting == "encoder.image_size" else "--student"
    cure = "Choose another {}." if error.setting == "token_edits" else error.cure
    return SettingError(error.fault, option, cure)


def images_per_second(model: Classifier, images: ImageSet, shares: Sequence[float] = (1,)) -> float | None:
    """The speed from files to features on this machine, or None if no image can be read any more.

    `shares` tells how many of a cascade's images each stage answers.
    """
    seconds = 0.0
    for number, stage in enumerate(model.stages):
        of_stage = seconds_per_image(FeatureExtractor.for_model(stage), images, CacheUse.NONE)
        if of_stage is None:
            return None
        seconds += of_stage * sum(shares[number:])
    return round(1 / seconds, 2)
