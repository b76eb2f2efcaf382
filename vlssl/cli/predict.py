"""The command line of `vlssl predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vlssl.cli.flags import Model, with_flags
from vlssl.options.predict import PredictOptions
from vlssl.runtime.console import say, warn
from vlssl.runtime.importing import without_garbage_collection


@with_flags(PredictOptions)
def predict(
    model: Model,
    paths: Annotated[list[Path], typer.Argument(help="Images, folders of them, or tables of paths.")],
    **keywords: Any,
) -> None:
    """Classify images, and write a table of labels and confidences."""
    options = PredictOptions.of(**keywords)

    with without_garbage_collection():
        from vlssl.commands.predict import write_predictions
        from vlssl.data.collection import counted

    counts = write_predictions(model, paths, options)
    if options.output:
        unsure = f", and left {counts.unsure:,} without a label" if options.min_confidence else ""
        say(f"Labelled {counted(counts.labelled, 'image')} in {options.output}{unsure}.")
        if counts.to_review:
            say(f"The review column marks {counted(counts.to_review, 'image')} for you to decide.")
        if counts.outsiders:
            say(f"The outsider column flags {counted(counts.outsiders, 'image')} as none of the classes.")
        if options.heatmaps:
            say(f"The heat maps are in {options.heatmaps}, and the heatmap column names each image's.")
    if warning := counts.drift.result().warning():
        warn(warning)
    if counts.left_as_arranged:
        warn(
            f"Did not sort {counted(counts.left_as_arranged, 'image')} again, because you have moved, edited "
            f"or deleted copies in {options.sort_into}. To sort everything anew, give another folder."
        )
    if counts.unreadable:
        warn(f"Could not read {counted(counts.unreadable, 'file')}. The error column says why.")
