"""The `figures` of a study file. They need the runs of its first seed, and their images."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from vlssl.inference.classifier import load
from vlssl.reports.figures import confusion_figure, similarity_figure, token_maps
from vlssl.reports.history import text_vectors
from vlssl.studies.panels import add_heading, save
from vlssl.studies.plan import PlannedRun, Study
from vlssl.studies.run_store import RunStore, is_finished, summary_of

TOKEN_IMAGES = 6  # test images in a picture of token importance
SIMILARITY = "similarity"
RUNS_A_PICTURE = 8  # of similarities, each with two panels
TITLE_LENGTH = 44  # letters in a line above a panel
Panels = dict[str, np.ndarray]  # each panel's title, and its text vectors (classes, width)


def _names(runs: Sequence[PlannedRun]) -> list[str]:
    """A different part of a file's name for each run."""
    names: dict[str, None] = {}
    for run in runs:
        name = re.sub(r"\W+", "-", " ".join([run.variant, *run.cell.values()])).strip("-")
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _confusions(run: PlannedRun, store: RunStore) -> Iterator[Figure]:
    summary = summary_of(run.recipe)
    scores = summary.test or summary.val
    if scores:
        figure = confusion_figure(scores, store.data_of(run.recipe).classes)
        images = "Test" if summary.test else "Validation"
        add_heading(figure, run.title, f"{images} images by true and predicted class")
        yield figure


def _tokens(run: PlannedRun, store: RunStore) -> Iterator[Figure]:
    edits = run.recipe.token_edits
    folder = Path(run.recipe.output)
    test = store.data_of(run.recipe).test
    if edits and len(test) and (folder / "model").exists():
        images = test.subset(np.linspace(0, len(test) - 1, TOKEN_IMAGES).round())
        model = load(folder, encoder=run.recipe.user_module)
        figure = token_maps(model, images, share=edits.mask_share, stage=edits.stage)
        shows = (
            "How much each prediction depends on each token. Brighter is more, and masked ones are outlined."
        )
        add_heading(figure, run.title, shows)
        yield figure


def _similarity_panels(runs: Sequence[PlannedRun], store: RunStore) -> list[tuple[list[str], Panels]]:
    """The classes and titled panels of each guided run of the first cell, and of others with a new bank."""
    found = []
    banks = set()
    for run in runs:
        vectors = list(text_vectors(Path(run.recipe.output))) if run.recipe.guidance else []
        if not vectors:
            continue
        bank = hash(vectors[0].tobytes())
        if run.cell == runs[0].cell or bank not in banks:
            banks.add(bank)
            name = textwrap.fill(", ".join([run.variant, *run.cell.values()]), TITLE_LENGTH)
            titles = f"{name}\nas embedded", f"{name}\nafter the projector"
            found.append((store.data_of(run.recipe).classes, dict(zip(titles, vectors, strict=False))))
    return found


def _similarities(title: str, runs: Sequence[PlannedRun], store: RunStore) -> Iterator[Figure]:
    runs_by_classes: dict[tuple[str, ...], list[Panels]] = {}
    for classes, panels in _similarity_panels(runs, store):
        runs_by_classes.setdefault(tuple(classes), []).append(panels)
    pictures = []
    for names, panels_by_run in runs_by_classes.items():
        for start in range(0, len(panels_by_run), RUNS_A_PICTURE):
            shown: Panels = {}
            for panels in panels_by_run[start : start + RUNS_A_PICTURE]:
                shown |= panels
            pictures.append((names, shown))
    for names, shown in pictures:
        figure = similarity_figure(shown, names)
        add_heading(figure, title, "The cosine between the texts of each pair of classes")
        yield figure


def draw_runs(study: Study, into: Path, formats: Sequence[str]) -> None:
    """Draw the study's `figures` into the folder `into`."""
    wanted, store = study.file.figures, study.store
    first_seed = [run for run in study.runs if run.recipe.seed == study.file.seeds[0]]
    runs = [run for run in first_seed if is_finished(run.recipe) and store.is_current(run.recipe)]
    for run, name in zip(runs, _names(runs), strict=True):
        for kind, draw in (("confusion", _confusions), ("tokens", _tokens)):
            for figure in draw(run, store) if kind in wanted else ():
                save(figure, into, f"{kind}-{name}", formats)
    if SIMILARITY in wanted:
        for number, figure in enumerate(_similarities(study.file.title or study.name, runs, store), 1):
            save(figure, into, SIMILARITY if number == 1 else f"{SIMILARITY}-{number}", formats)
