"""`vlssl.fit`, from top to bottom."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vlssl.commands.fit.printing import print_result, print_where_models_are
from vlssl.commands.fit.small import distil_small_model, small_extractor
from vlssl.commands.fit.steps import embed, evaluate, load, save, solve
from vlssl.commands.fit.student import StudentOptions
from vlssl.inference.classifier import Classifier
from vlssl.probe.pipeline import ProbeOptions
from vlssl.project import result_folder
from vlssl.project.fitting import Fitting, remembering
from vlssl.readers.class_lists import ClassSpec
from vlssl.readers.class_prior import Shares
from vlssl.readers.finding import Source, as_sources, is_path
from vlssl.runtime import processes
from vlssl.runtime.defaults import DEVICE, PROBE_ENCODERS, PROBE_PROMPT, SEED
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.runtime.spawning import end_if_trial

MIN_STUDENT_SIZE = 4  # pixels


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
    """Fit a classifier to a few labels, the class names and unlabelled images, and measure its accuracy.

    Nothing but the feature cache is written unless `output` names a folder, or `source` is a project.

    Args:
        source: A folder, a table, a data set, a list of images or of (image, label) pairs, or a dict from
            class to images. It may also be a project, the folder of an earlier fit, which is then fitted
            again with the options and labels that it remembers.
        output: The folder for the model, pool.csv and summary.json.
        moved_to: The new place of a project's images.
        unlabelled: More unlabelled images.
        test: Labelled images to measure on. Without any, the accuracy is cross-validated.
        classes: The class names, a dict from name to description, or a file of them.
        labels: Tables, exports or folders with further labels for the images.
        path_column: A table's column of images.
        label_column: A table's column of labels.
        group_column: A table's column of groups, such as patients, which cross-validation keeps together.
        group_level: The level of folders that names those groups.
        multi_label: Whether an image can have any number of classes.
        encoding: The tables' encoding.
        accept_guesses: Whether a model's unconfirmed guesses in a table count as labels.
        other: A class that means "none of these".
        shares: The class prior, such as "cat=50%", if you know it.
        prompt: The text for a class, with {} for its name.
        encoders: Pretrained encoders, by name or folder.
        details: Whether to add an encoder for small details. By default it joins if the images look alike.
        fast: Whether to embed with cheaper arithmetic and smaller images.
        max_pool: The most unlabelled images to learn from.
        small: Whether to distil the result into a small, fast model.
        tune: Whether to fine-tune an encoder too, which is kept if it is clearly better.
        student: The encoder for `small` or `tune`.
        student_size: Its image size in pixels.
        steps: The training steps of `tune`.
        device: "auto", "cpu", "cuda", "cuda:1" or "mps".
        seed: Decides every random choice.

    Returns:
        The model. Its figures are in `info`.
    """
    end_if_trial()
    assert _project is not None  # `remembering` gives it, and has seen to `moved_to`
    names = list(dict.fromkeys(str(name) for name in ([encoders] if is_path(encoders) else encoders)))
    options = ProbeOptions(names, prompt, False if multi_label else details, fast, device, seed)
    student_options = StudentOptions(student, student_size, steps)
    _check_values(options, student_options, max_pool)
    _check_stages(student_options, small=small, tune=tune)
    if multi_label:
        _refuse_single_label_options(small=small, tune=tune, other=other, shares=shares, details=details)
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
        loaded = load(_project, inputs, other=other, shares=shares, max_pool=max_pool, seed=seed)

        # A bad student is refused here, before any image is embedded.
        small_student = small_extractor(student_options, device, fast) if small else None
        if tune:
            from vlssl.commands.fit.tune import fine_tune, tuning_recipe  # the trainer is slow to import

            work = folder or Path(processes.collect(stack.enter_context(TemporaryDirectory()))[0])
            recipe = tuning_recipe(loaded.data, work / result_folder.UNFINISHED, options, student_options)

        embedded = embed(loaded, options, small_student)
        probe = solve(embedded, loaded.class_prior, seed)
        result = evaluate(probe, embedded, other)

        if embedded.student_features:
            result = distil_small_model(result, embedded.student_features)
        if tune:
            result = fine_tune(result, recipe, embedded.features.val)

        print_result(result)
        if folder and processes.is_main():
            record = _record(inputs, options, max_pool, student_options if tune else None)
            save(result, folder, record | _project.keep())
            print_where_models_are(result, folder)
        processes.wait()
    return result.model


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _check_values(options: ProbeOptions, student: StudentOptions, max_pool: int | None) -> None:
    if not options.encoders:
        raise VlsslError("The list of encoders is empty. Name one, or leave it out for the defaults.")
    for name, value, least in (
        ("seed", options.seed, 0),
        ("max_pool", max_pool, 0),
        ("student_size", student.student_size, MIN_STUDENT_SIZE),
        ("steps", student.steps, 1),
    ):
        is_left_out = value is None and name != "seed"
        if not is_left_out and not (isinstance(value, int) and least <= value < 2**32):
            raise VlsslError(f"{_flag(name)} cannot be {value!r}. Give a whole number from {least}.")


def _check_stages(student: StudentOptions, *, small: bool, tune: bool) -> None:
    if small and tune:
        raise VlsslError("--small and --tune make different models. Give --no-small or --no-tune.")
    for name in ("student", "student_size"):
        if getattr(student, name) is not None and not (small or tune):
            raise VlsslError(f"{_flag(name)} has no effect without --tune or --small. Add one, or remove it.")
    if student.steps is not None and not tune:
        raise VlsslError("--steps has no effect without --tune. Add that, or remove it.")


def _refuse_single_label_options(**options: Any) -> None:
    for name, value in options.items():
        if value:
            raise VlsslError(
                f"{_flag(name)} is for one class an image, so it cannot go with --multi-label. Remove it."
            )


def _record(
    inputs: dict[str, Any], options: ProbeOptions, max_pool: int | None, tuning: StudentOptions | None
) -> dict[str, Any]:
    """The entries of run.json that say how the model was made."""
    settings = {
        "encoders": [os.path.abspath(name) if os.path.isdir(name) else name for name in options.encoders],
        "prompt": options.prompt,
        "seed": options.seed,
        "fast": options.fast,
        "max_pool": max_pool,
    }
    tune = asdict(tuning) if tuning else None
    return {"inputs": result_folder.recorded_inputs(inputs), "settings": settings, "tune": tune}
