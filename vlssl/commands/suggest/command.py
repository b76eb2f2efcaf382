"""From a model or a folder to a round of images to label."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vlssl.commands.suggest import forms
from vlssl.commands.suggest.candidates import FolderOptions, Suggestion, find_candidates, pick
from vlssl.inference.table import SUGGESTION_COLUMNS
from vlssl.readers.class_lists import ClassSpec
from vlssl.readers.finding import Source, as_sources, is_path
from vlssl.runtime import processes
from vlssl.runtime.defaults import DEVICE, SEED
from vlssl.runtime.errors import check_whole
from vlssl.storage.files import Place, as_path

if TYPE_CHECKING:
    import pandas


class Suggestions(list[Suggestion]):
    def to_frame(self) -> "pandas.DataFrame":
        """The table of `vlssl suggest`. Fill in `label`, and give it to `fit` as `labels`."""
        import pandas

        return pandas.DataFrame(map(forms.suggestion_record, self), columns=SUGGESTION_COLUMNS)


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
    candidates = find_candidates(source, data, options, device, seed)
    picks = pick(candidates, number, seed)
    return forms.write(output, candidates, picks, local_files) if processes.is_main() else None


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
    """The images most worth labelling next, the best first.

    Args:
        source: A model or its folder, or images that have no model yet.
        number: How many images to pick.
        output: A .csv table, a .json file for Label Studio, or a folder for sorted copies. Without it,
            nothing but the cache is written.
        data: For a model, its images if they are not where it found them.
        classes: For images, the class names.
        labels: For images, the answers to earlier rounds.
        encoders: For images, encoders in place of the defaults.
        fast: For images, whether to embed as `fit` does with `fast`.
        local_files: For Label Studio, the document root under which to link to the files.
        encoding: The tables' encoding.
        accept_guesses: Whether a model's unconfirmed guesses in `labels` count as labels.
        device: "auto", "cpu", "cuda", "cuda:1" or "mps".
        seed: Decides every random choice.
    """
    check_whole("number", number, 1)
    check_whole("seed", seed, 0)
    target = None if output is None else as_path(output)
    root = None if local_files is None else as_path(local_files)
    if target or root:
        forms.check_output(target, root)
    names = [str(name) for name in ([encoders] if is_path(encoders) else encoders)]
    options = FolderOptions(classes, as_sources(labels), names, fast, accept_guesses, encoding)
    candidates = find_candidates(source, data, options, device, seed)
    picks = pick(candidates, number, seed)
    if target and processes.is_main():
        forms.write(target, candidates, picks, root)
    return Suggestions(picks.suggestions)
