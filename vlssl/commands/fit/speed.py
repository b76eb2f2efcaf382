"""How fast a model is on this machine."""

import time

from vlssl.data.collection import ImageSet
from vlssl.inference.classifier import Classifier
from vlssl.runtime import processes


def images_per_second(model: Classifier, images: ImageSet) -> float:
    """From files to logits, after one image of warming up."""
    on_cpu = model.device.type == "cpu"
    count = (model.batch_size // 2 if on_cpu else model.batch_size) * processes.count()
    sample = images.subset(range(min(len(images), count)))
    model.score(sample.subset([0]) if on_cpu else sample)
    start = time.perf_counter()
    model.score(sample)
    return round(len(sample) / (time.perf_counter() - start), 2)
