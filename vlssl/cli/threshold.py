"""The command line of `vlssl threshold`."""

from typing import Annotated, Any

import typer

from vlssl.cli.flags import Model, with_flags
from vlssl.options.threshold import ThresholdOptions
from vlssl.runtime.console import say


@with_flags(ThresholdOptions)
def threshold(
    model: Model,
    data: Annotated[
        str | None, typer.Argument(help="Labelled images, in place of an audit or the project's test set.")
    ] = None,
    **keywords: Any,
) -> None:
    """Make a class meet a target, such as finding 95% of the cracks.

    The threshold is stored with the model, and predict, serve and export apply it.
    Without a target, this lists the thresholds.
    """
    options = ThresholdOptions.of(**keywords)

    from vlssl.commands.threshold import command
    from vlssl.commands.threshold.printing import describe

    thresholds = command.threshold(model, data, **keywords)
    for each in thresholds:
        say(describe(each))
    if not options.save:
        say("Nothing was stored.")
    elif not thresholds:
        say("The model has no thresholds. To set one, give a target such as --class NAME --recall 95%.")
    elif options.has_target:
        say("Stored with the model. `vlssl predict` applies it, and so do a new `serve` and a new `export`.")
