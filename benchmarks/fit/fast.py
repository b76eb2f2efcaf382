"""The test accuracy that `fit --fast` costs. `benchmarks.fit.speed` measures what it gains.

    python -m benchmarks.fit.fast SHARED

The first run embeds each set. The number in a figure's name is the labels per class.
"""

from functools import cache
from pathlib import Path

from benchmarks.probe.tasks import FeatureSet, Split, load_pooled, needs_details, run_parts
from benchmarks.recording import Trial
from vlssl.features.encoder_choice import EncoderChoice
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


if __name__ == "__main__":
    run_parts("fit.fast", __doc__, {"accuracy": accuracy}, SETS)
