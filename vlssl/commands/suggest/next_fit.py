"""The `vlssl fit` command that takes a round's answers in, with whatever no project remembers yet."""

from pathlib import Path

from vlssl.commands.suggest.candidates import Candidates
from vlssl.commands.suggest.earlier_rounds import is_among
from vlssl.options.fit import EmbeddingOptions
from vlssl.options.suggest import SuggestOptions
from vlssl.project.record import is_gone
from vlssl.runtime.quoting import shell_words
from vlssl.storage.overwriting import unused

NEW_PROJECT = Path("classifier")


def next_fit_command(
    source: str, options: SuggestOptions, candidates: Candidates, answers: str
) -> str | None:
    """None for a model that no project made.

    Args:
        source: What `suggest` was given.
        options: Its options, all from the command line.
        candidates: What it picked from.
        answers: The source of labels that this round will become.
    """
    project = candidates.project
    if project:
        words = [str(project.folder)]
        if options.data and is_gone(project.remembered.source):
            words += ["--moved-to", options.data]
    elif candidates.is_from_a_model:
        return None
    else:
        shared_with_fit = EmbeddingOptions.model_fields.keys() - {"labels"}
        words = [source, "-o", str(unused(NEW_PROJECT)), *options.as_arguments(shared_with_fit)]

    known = [*(project.remembered.label_files if project else []), answers]
    earlier_rounds = [file for file in candidates.label_files if not is_among(Path(file), known)]
    for file in [*earlier_rounds, answers]:
        words += ["--labels", file]
    return shell_words("vlssl", "fit", *words)
