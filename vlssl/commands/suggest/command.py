"""From a model or a folder to a round of images to label."""

from typing import TYPE_CHECKING, Any, NamedTuple

from vlssl.commands.suggest import forms
from vlssl.commands.suggest.candidates import Suggestion, find_candidates, pick
from vlssl.commands.suggest.next_fit import next_fit_command
from vlssl.options.base import documented_with
from vlssl.options.suggest import SuggestOptions
from vlssl.readers.common.sources import Source
from vlssl.readers.tables.guesses import SUGGESTION_COLUMNS
from vlssl.runtime import processes

if TYPE_CHECKING:
    import pandas


class Suggestions(list[Suggestion]):
    """Images to label, the most useful first."""

    def to_frame(self) -> "pandas.DataFrame":
        """The table of `vlssl suggest`. Fill in `label`, and give it to `fit` as `labels`."""
        import pandas

        return pandas.DataFrame(map(forms.suggestion_record, self), columns=SUGGESTION_COLUMNS)


class NextRound(NamedTuple):
    written: forms.Round
    command: str | None  # the `vlssl fit` that takes the answers in, if the images can be fitted again


@documented_with(SuggestOptions)
def suggest(source: Source, **keywords: Any) -> Suggestions:
    """Pick the unlabelled images that are most worth labelling next.

    Nothing but the feature cache is written unless `output` is given. The options for reading and embedding
    images are for a source that has no model yet, and mean what they mean for `vlssl.fit`.

    Args:
        source: A `Classifier` or its folder, or images that have no model yet.

    Returns:
        A list of (path, guess, confidence), the most useful first. `to_frame` makes it a table to fill in.
    """
    options = SuggestOptions.of(**keywords)
    if options.output or options.local_files:
        forms.check_output(options)
    candidates = find_candidates(source, options)
    picks = pick(candidates, options.number, options.seed)
    if options.output and processes.is_main():
        forms.write(options, candidates, picks)
    return Suggestions(picks.suggestions)


def next_round(source: str, options: SuggestOptions) -> NextRound | None:
    """The command line's `suggest`, which always writes. None on all but the first process of a launch."""
    forms.check_output(options)
    candidates = find_candidates(source, options)
    picks = pick(candidates, options.number, options.seed)
    if not processes.is_main():
        return None
    written = forms.write(options, candidates, picks)
    return NextRound(written, next_fit_command(source, options, candidates, written.answers))
