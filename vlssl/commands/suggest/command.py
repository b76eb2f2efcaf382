"""From a model or a folder to a round of images to label."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vlssl.commands.suggest import forms
from vlssl.commands.suggest.earlier_rounds import HEADER
from vlssl.commands.suggest.picking import FolderOptions, find_pool, pick
from vlssl.readers.class_lists import ClassSpec
from vlssl.readers.finding import Source, as_sources, is_path
from vlssl.runtime import processes
from vlssl.runtime.defaults import DEVICE, SEED
from vlssl.runtime.errors import check_whole
from vlssl.storage.files import Place, as_path

if TYPE_CHECKING:
    import pandas


class Suggestion(NamedTuple):
    """An image worth labelling. There is no guess until the names or labels can teach every class."""

    path: str
    guess: str | None
    confidence: float | None


class Suggestions(list[Suggestion]):
    def to_frame(self) -> "pandas.DataFrame":
        """The table of `vlssl suggest`. Fill in `label`, and give it to `fit` as `labels`."""
        import pandas

        return pandas.DataFrame([(path, None, *guess) for path, *guess in self], columns=HEADER)


def next_round(
    source: str,
    number: int,
    output: Path | None,
    data: str | None,
    options: FolderOptions,
    local_files: Path | None,
    device: str,
    seed: int,
) -> forms.Round | None:
    """The command, which always writes. None on all but the first process of a launch."""
    forms.check_output(output, local_files)
    pool = find_pool(source, data, options, device, seed)
    picks = pick(pool, number, seed)
    return forms.write(output, pool, picks, local_files) if processes.is_main() else None


def suggest(
    source: Source,
    *,
    number: int = 40,
    output: Place | None = None,
    data: Source | None = None,
    classes: ClassSpec | None = None,
    labels: Sequence[Source] = (),
    encoders: Sequence[str] = (),
    fast: bool = False,
    local_files: Place | None = None,
    encoding: str | None = None,
    accept_guesses: bool = False,
    device: str = DEVICE,
    seed: int = SEED,
) -> Suggestions:
    """The images most worth labelling next, the best first. `source` is a model, or images with none yet.

    Nothing but the cache is written unless `output` names a table, a file for Label Studio or a folder.
    """
    check_whole("number", number, 1)
    check_whole("seed", seed, 0)
    target, root = (None if own is None else as_path(own) for own in (output, local_files))
    if target or root:
        forms.check_output(target, root)
    names = [str(name) for name in ([encoders] if is_path(encoders) else encoders)]
    options = FolderOptions(classes, as_sources(labels), names, fast, accept_guesses, encoding)
    pool = find_pool(source, data, options, device, seed)
    picks = pick(pool, number, seed)
    if target and processes.is_main():
        forms.write(target, pool, picks, root)
    return Suggestions(
        Suggestion(picks.images.name(index), *(guess or (None, None)))
        for index, guess in enumerate(picks.guesses)
    )
