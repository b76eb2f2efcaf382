"""`vlssl.fit`, from top to bottom."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from vlssl.commands.fit.cautions import cautions, remarks
from vlssl.commands.fit.multi_label import fit_tags, pool_rows
from vlssl.commands.fit.small import announce_cost, announce_size, shrink, small_encoder
from vlssl.commands.fit.verdict import announce, assess
from vlssl.data.collection import Data, ImageSet, Skipped, counted, some
from vlssl.features.changed_files import ImagesLost, unreadable_now, without
from vlssl.features.embed import cached, embed_all
from vlssl.inference.classifier import Classifier
from vlssl.probe.pipeline import embed_names, load_frozen, solve_probe, wants_details
from vlssl.probe.solver import probabilities
from vlssl.project import result_folder
from vlssl.project.fitting import Fitting, remembering
from vlssl.project.pool import blank_rows, choose_pool, held_out_twins, predicted_rows
from vlssl.project.suspects import noted
from vlssl.readers.class_lists import ClassSpec
from vlssl.readers.class_prior import Shares, read_shares
from vlssl.readers.finding import Source, as_sources, is_path
from vlssl.readers.none_of_these import for_fit
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.defaults import DEVICE, PROBE_DETAILS, PROBE_ENCODERS, PROBE_PROMPT, SEED
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.runtime.spawning import end_if_trial


@remembering
@explaining_memory()
def fit(
    source: Source,
    *,
    output: str | os.PathLike[str] | None = None,
    moved_to: Source | None = None,
    unlabelled: Source | None = None,
    test: Source | None = None,
    classes: ClassSpec | None = None,
    labels: Sequence[Source] = (),
    path_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    group_level: int | None = None,
    multi_label: bool = False,
    encoding: str | None = None,
    accept_guesses: bool = False,
    other: str | None = None,
    shares: Shares | None = None,
    prompt: str = PROBE_PROMPT,
    encoders: Sequence[str] = PROBE_ENCODERS,
    details: bool | None = None,
    fast: bool = False,
    max_pool: int | None = None,
    small: bool = False,
    tune: bool = False,
    student: str | None = None,
    student_size: int | None = None,
    steps: int | None = None,
    device: str = DEVICE,
    seed: int = SEED,
    _project: Fitting | None = None,
) -> Classifier:
    """Fit a classifier to a few labels, the class names and unlabelled images, and say what it is worth.

    `source` is a folder, a table, a data set, a list of images or of (image, label) pairs, or a dict from
    class to images. An image is a path or a PIL image. The figures are in the result's `info`, and nothing
    but the cache is written unless `output` names a folder. docs/fit.md describes each option.

    `source` may also be the folder of an earlier fit, which is fitted again with all that it remembers.
    """
    end_if_trial()
    assert _project is not None  # `remembering` gives it, and has seen to `moved_to`
    tuning = {"student": student, "student_size": student_size, "steps": steps}
    names = list(dict.fromkeys(str(name) for name in ([encoders] if is_path(encoders) else encoders)))
    settings = {"encoders": names, "prompt": prompt, "seed": seed, "fast": fast, "max_pool": max_pool}
    _check(settings, small, tune, tuning)
    single = {"small": small, "tune": tune, "other": other, "shares": shares, "details": details}
    if multi_label and (odd := [key for key, value in single.items() if value]):
        raise VlsslError(
            f"--{odd[0]} is for one class an image, so it cannot go with --multi-label. Remove it."
        )
    inputs = {
        "source": source,
        "unlabelled": unlabelled,
        "val": None,
        "test": test,
        "classes": list(classes) if isinstance(classes, Iterator) else classes,
        "labels": as_sources(labels),
        "path_column": path_column,
        "label_column": label_column,
        "group_column": group_column,
        "group_level": group_level,
        "multi_label": multi_label,
        "encoding": encoding,
        "accept_guesses": accept_guesses,
    }
    processes.start(device)
    folder = None if output is None else Path(output).expanduser()
    with ExitStack() as stack:
        if folder:
            stack.enter_context(result_folder.holding(folder, inputs))
        found = _project.read(inputs)
        say(found.summary())
        found, lines = (found, []) if multi_label else for_fit(found, other)
        for line in lines:
            say(line)
        stated = read_shares(shares, found.classes, _project.renamed)
        data, beside = _divide(found, max_pool, seed)
        text = embed_names(data, names, prompt)
        if tune:
            from vlssl.commands.fit.tune import announce_choice, tune_student, tuning_recipe

            place = folder or Path(processes.collect(stack.enter_context(TemporaryDirectory()))[0])
            reader = next((name for name, own in zip(names, text, strict=True) if own is not None), None)
            recipe = tuning_recipe(data, place / result_folder.UNFINISHED, settings, tuning, reader, device)

        pupil = small_encoder(student, student_size, device, fast) if small else None
        frozen = load_frozen(names, device, fast)
        # An image that the probe does not learn from gets a label too, if that costs no embedding.
        free = np.isin(beside.digests, ImageSet.join([data.train, data.val, data.test]).digests)
        if not free.all():
            free |= cached(frozen, beside)
        extra = beside.subset(free)
        while True:
            try:
                train, val, held_out, others = _embed_sets(frozen, [data.train, data.val, data.test, extra])
                lesser = _embed_sets([pupil], [data.train, data.val, data.test, extra]) if pupil else []
            except ImagesLost as error:
                data, extra = _skip(error.skipped, data, extra)
                embed_names(data, names, prompt)  # a class may have lost its only label
                continue
            if details is None and (details := not multi_label and wants_details(names, train, data.train)):
                say("These images look alike to the encoders, so the model also looks at their details.")
            if not details or frozen[-1].name == PROBE_DETAILS or PROBE_DETAILS in names:
                break
            frozen, text = [*frozen, *load_frozen([PROBE_DETAILS], device, fast)], [*text, None]

        def keep(model: Classifier, probe: Classifier, rows: Sequence[Sequence[Any]], **more: Any) -> None:
            assert folder
            settings["encoders"] = [os.path.abspath(name) if os.path.isdir(name) else name for name in names]
            record = {"inputs": result_folder.recorded_inputs(inputs), "settings": settings} | _project.keep()
            result_folder.write_result(
                folder, model, probe, rows, record | more | {"tune": tuning if tune else None}
            )
            say(f"\nThe model is in {folder}, and its labels for the pool in {folder / result_folder.POOL}.")

        if multi_label:
            model = fit_tags(data, frozen, [train, val, held_out], text, seed)
            if folder and processes.is_main():
                scored = [(data.train, train), (extra, others)]
                keep(model, model, pool_rows(model, data, scored, beside.subset(~free)))
            processes.wait()
            return model

        probe = solve_probe(data, frozen, train, text, seed, stated)
        summary = assess(probe, data, val, held_out)
        summary.other = other
        probe.model.info = summary.as_json()

        warnings, lines = cautions(probe, data, val, held_out), remarks(probe, data, stated is not None)
        model, inside = probe.model, probe.probabilities
        if pupil:
            model, summary = shrink(pupil, lesser[:3], data, probe, summary, stated, seed)
            train, others, inside = lesser[0], lesser[3], model.probabilities_of(lesser[0])
        suspects = noted(probe.solution.suspects, data)
        if tune:
            model, summary, inside, lost = tune_student(recipe, data, probe, summary, val)
            lost += unreadable_now(extra)
            train = [x[without(data.train, lost)] for x in train]
            others = [x[without(extra, lost)] for x in others]
            data, extra = _skip(lost, data, extra)
        flags: list[np.ndarray | None] = [None, None]
        if summary.student == "tuned":
            outside = model.score(extra)[1].softmax(1).numpy() if len(extra) else inside[:0]
        else:
            outside = probabilities(model.head, others, model.device)
            flags = [model.outsider_scores_of(own) for own in (train, others)]
        announce(summary)
        if tune:
            announce_choice(summary)
        if small:
            announce_cost(summary)
        for line in lines:
            say(line)
        for line in warnings:
            warn(line)
        if folder and processes.is_main():
            rows = [*predicted_rows(data, data.train, inside, flags[0])]
            rows += [*predicted_rows(data, extra, outside, flags[1]), *blank_rows(data, beside.subset(~free))]
            keep(model, probe.model, rows, **suspects)
            if small:
                announce_size(folder / result_folder.MODEL)
            if model is not probe.model:
                say(f"The probe is in {folder / result_folder.PROBE}. Every command opens either.")
            elif tune:
                say(f"The tuned model is in {folder / result_folder.TUNING}. Every command opens either.")
        processes.wait()
    return model


def _check(settings: dict[str, Any], small: bool, tune: bool, tuning: dict[str, Any]) -> None:
    if not settings["encoders"]:
        raise VlsslError("The list of encoders is empty. Name one, or leave it out for the defaults.")
    for key, least in {"seed": 0, "max_pool": 0, "student_size": 4, "steps": 1}.items():
        value = (settings | tuning)[key]
        if (value is not None or key == "seed") and not (isinstance(value, int) and least <= value < 2**32):
            raise VlsslError(
                f"--{key.replace('_', '-')} cannot be {value!r}. Give a whole number from {least}."
            )
    if small and tune:
        raise VlsslError("--small and --tune make different models. Give --no-small or --no-tune.")
    for key in [] if tune else ["steps"] if small else tuning:
        if tuning[key] is not None:
            flags = "--tune. Add that" if key == "steps" else "--tune or --small. Add one"
            raise VlsslError(f"--{key.replace('_', '-')} has no effect without {flags}, or remove it.")


def _divide(found: Data, max_pool: int | None, seed: int) -> tuple[Data, ImageSet]:
    """The data to learn from, and the unlabelled images that are left out of it."""
    chosen, twins = choose_pool(found, max_pool, seed), int(held_out_twins(found).sum())
    pool = int((chosen & (found.train.labels < 0) & ~found.others(found.train)).sum())
    if not chosen.any():
        raise VlsslError(
            "No image is left to learn from: none is labelled, and the pool is empty without the test images "
            "and those beyond --max-pool. Add images, or raise --max-pool."
        )
    if twins:
        say(f"Left {counted(twins, 'image')} out of the pool for being in the test or validation set too.")
    if (~chosen).sum() > twins:
        say(f"Learning from {pool:,} of the unlabelled images, chosen at random (--max-pool).")
    elif not pool:
        say("There are no unlabelled images, so the model learns without them. See --unlabelled.")
    return replace(found, train=found.train.subset(chosen)), found.train.subset(~chosen)


def _skip(lost: list[Skipped], data: Data, extra: ImageSet) -> tuple[Data, ImageSet]:
    """Go on without the images that have changed or vanished since they were read."""
    if not lost:
        return data, extra
    train, val, test, extra = (
        own.subset(without(own, lost)) for own in (data.train, data.val, data.test, extra)
    )
    if not len(train):
        raise ImagesLost(lost)
    warn(f"Skipped {counted(len(lost), 'image')}: {some([f'{path} ({reason})' for path, reason in lost])}.")
    return replace(data, train=train, val=val, test=test, skipped=[*data.skipped, *lost]), extra


def _embed_sets(encoders: Sequence[Any], sets: Sequence[ImageSet]) -> list[list[np.ndarray]]:
    """Each set's features by each encoder, made in one go so that the estimate covers the whole wait."""
    ends = np.cumsum([len(images) for images in sets])[:-1]
    parts = [np.split(features, ends) for features in embed_all(encoders, ImageSet.join(sets))]
    return [list(own) for own in zip(*parts, strict=True)]
