"""What --small and --tune share. Each trains a student, with the probe as its teacher."""

import time

from vlssl.data.collection import ImageSet
from vlssl.inference.classifier import Classifier
from vlssl.runtime import processes
from vlssl.runtime.errors import SettingError


def as_option_error(error: SettingError) -> SettingError:
    """An error about a recipe's encoder, in terms of the option that the user gave."""
    option = "--student-size" if error.setting == "encoder.image_size" else "--student"
    cure = "Choose another {}." if error.setting == "token_edits" else error.cure
    return SettingError(error.fault, option, cure)


def images_per_second(model: Classifier, images: ImageSet) -> float:
    """The speed from files to logits on this machine, after warming up, and without the cache."""
    on_cpu = model.device.type == "cpu"
    count = (model.batch_size // 2 if on_cpu else model.batch_size) * processes.count()
    sample = images.subset(range(min(len(images), count)))
    model.score(sample.subset([0]) if on_cpu else sample)
    start = time.perf_counter()
    model.score(sample)
    return round(len(sample) / (time.perf_counter() - start), 2)
