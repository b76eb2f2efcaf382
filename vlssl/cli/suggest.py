"""The command line of `vlssl suggest`."""

from typing import Annotated, Any

import typer

from vlssl.cli.flags import with_flags
from vlssl.options.suggest import SuggestOptions
from vlssl.runtime.console import say
from vlssl.runtime.quoting import shell_words


@with_flags(SuggestOptions, omit=["multi_label"])
def suggest(
    source: Annotated[str, typer.Argument(help="A project or a model, or images that have no model yet.")],
    **options: Any,
) -> None:
    """Pick the images that are most worth labelling next.

    They go to suggestions.csv unless you give -o, and `vlssl fit --labels` reads your answers back.
    The options under Data and Model are for images that have no model yet.
    """
    from vlssl.commands.suggest.command import next_round
    from vlssl.data.collection import counted

    result = next_round(source, SuggestOptions.of(**options))
    if result is None:
        return
    written = result.written
    say(f"Wrote {counted(written.size, 'image')} to {written.output}. {written.instructions}")
    if result.command:
        say(f"Then run: {result.command}")
    else:
        say(f"Then fit with all of your earlier labels and with {shell_words('--labels', written.answers)}")
