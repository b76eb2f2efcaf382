"""The test accuracy that --fast costs. `benchmarks.fit.speed` measures what it gains.

    python -m benchmarks.fit.fast SHARED

  accuracy     `fit --fast`, beside a plain fit.
  predicting   `predict --fast` with the model of a plain fit. The stored features stand in for float32's.

The first run embeds each set. The number in a figure's name is the labels per class.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.probe.tasks import FeatureSet, Split, embed, load_pooled, needs_details, run_parts
from benchmarks.recording import Trial
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.features.extractor import FeatureExtractor
from vlssl.runtime.defaults import PROBE_ENCODERS

SETS = ["birds", "cars", "shop"]


@cache
def load_fast(shared: Path, name: str) -> FeatureSet:
    choice = EncoderChoice(PROBE_ENCODERS, details=needs_details(shared, name), fast=True)
    return load_pooled(shared, name).embedded_by(choice.extractor())


def accuracy(split: Split) -> Trial:
    figures = {}
    for count in split.label_counts:
        for title, data in (("exact", split.data), ("fast", load_fast(split.shared, split.name))):
            task = split.task(count, data=data)
            figures[f"{title}, {count}"] = task.accuracy(task.predict(task.solve().head))
        figures[f"change, {count}"] = figures[f"fast, {count}"] - figures[f"exact, {count}"]
    return figures


def predicting(split: Split) -> Trial:
    data = split.data
    encoders = (
        EncoderChoice(PROBE_ENCODERS, details=needs_details(split.shared, split.name)).extractor().encoders
    )
    files = [data.folder / path for path in data.paths[~data.is_train]]
    features = embed(FeatureExtractor.of(encoders, fast=True), files).arrays
    figures = {}
    for count in split.label_counts:
        task = split.task(count)
        head = task.solve().head
        exact, fast = task.predict(head), replace(task, test_features=features).predict(head)
        figures[f"exact, {count}"] = task.accuracy(exact)
        figures[f"change, {count}"] = task.accuracy(fast) - task.accuracy(exact)
        figures[f"same answer, {count}"] = 100 * float(np.mean(fast == exact))
    return figures


if __name__ == "__main__":
    run_parts("fit.fast", __doc__, {"accuracy": accuracy, "predicting": predicting}, SETS)
