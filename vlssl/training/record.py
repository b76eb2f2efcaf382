"""What a run's folder records of how it began, so that it is resumed or reused only with the same inputs."""

import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vlssl.data.collection import Data
from vlssl.data.conversion import Conversion
from vlssl.inference.model_folder import stored_conversion
from vlssl.readers.scale import find_conversion
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import remove
from vlssl.storage.files import write_text
from vlssl.storage.fingerprint import Fingerprint, changed_parts
from vlssl.storage.migrations.settings import current_revision
from vlssl.storage.run_folder import RECORD, SUMMARY, read_record, update_record, write_record
from vlssl.training.fingerprint import SOURCE_SETTINGS, pretrained_fingerprint, run_fingerprint
from vlssl.training.hidden_labels import Split, make_split, write_labels
from vlssl.training.lost_images import LOST_IMAGES
from vlssl.training.manifest import MANIFEST, RunImages, restore_lost_images, write_manifest
from vlssl.training.recipe import Recipe, flat_settings, resolved, to_yaml
from vlssl.training.run_data import LABELS, read_outside
from vlssl.training.stored_settings import START_A_NEW_RUN, has_work


class RunData(NamedTuple):
    """A run's images as they were read, and as they were split."""

    source: RunImages
    split: Split
    changes: list[str]  # sentences on the files that differ from those that the run began with


def split_for_run(folder: Path, recipe: Recipe, data: Data) -> RunData:
    """Split `data`. If the run has begun, images that it has since lost by accident keep their places."""
    record = read_record(folder) if has_work(folder) else {}
    if record.get("read_by_earlier_rules"):  # even if the caller has read the data by today's
        data = replace(data, read_by_earlier_rules=True)
    among_copies = record.get("labels_drawn_among_copies", False)
    source = RunImages(data, read_outside(recipe.data, data))
    changes: list[str] = []
    if record:
        source, changes = restore_lost_images(folder, source)
    try:
        split = make_split(recipe.data, recipe.seed, source.data, source.outside, among_copies=among_copies)
    except VlsslError as error:
        if changes:
            raise VlsslError(" ".join([str(error), f"Since the run in {folder} began:", *changes])) from error
        raise
    return RunData(source, split, changes)


def recorded_conversion(folder: Path) -> Conversion | None:
    """The conversion that the run in `folder` began with, or None if none has begun."""
    if not has_work(folder):
        return None
    try:
        return Conversion.from_json(read_record(folder)["conversion"])
    except (KeyError, TypeError, ValueError) as error:
        raise VlsslError(
            f"{folder / RECORD} is damaged. Restore it from a copy. {START_A_NEW_RUN}"
        ) from error


def with_conversion(run_data: RunData, folder: Path, recipe: Recipe, given: Conversion | None) -> RunData:
    """Choose how the run reads its images.

    A run that has begun keeps its conversion. A student takes that of a saved teacher, because the two are
    shown the same pixels. Any other run takes the `given` one, or else finds it from its training images.
    """
    conversion = recorded_conversion(folder)
    if not conversion and recipe.teacher and recipe.teacher.kind == "model":
        conversion = stored_conversion(Path(str(recipe.teacher.path)))
    conversion = conversion or given or find_conversion(run_data.split.data.train)
    return run_data._replace(split=replace(run_data.split, conversion=conversion))


def record_run(folder: Path, recipe: Recipe, run_data: RunData) -> None:
    """Record how the run begins or, if it has begun, refuse inputs that have changed since."""
    fingerprint = run_fingerprint(recipe, run_data.split)
    if not has_work(folder):
        _write_new_record(folder, recipe, run_data, fingerprint)
        return
    record = read_record(folder)
    changed = changed_parts(record["fingerprint"], fingerprint)
    if changed:
        raise _changed_inputs_error(folder, record, run_data, changed)
    complete_fingerprint(folder, fingerprint)
    # Files that the split leaves out may have changed, and a run need not have had a manifest.
    if not (folder / SUMMARY).exists() and (run_data.changes or not (folder / MANIFEST).exists()):
        write_manifest(folder, run_data.source)


def complete_fingerprint(folder: Path, fingerprint: Fingerprint) -> None:
    """Add the parts that a run's record lacks, so that their next change is noticed."""
    recorded = read_record(folder)["fingerprint"]
    if fingerprint.keys() - recorded.keys():
        update_record(folder, fingerprint=fingerprint | recorded)


def record_pretrained_weights(folder: Path, recipe: Recipe) -> None:
    """Record the weights that a new run has loaded, which may have been downloaded since it was recorded."""
    update_record(folder, fingerprint=read_record(folder)["fingerprint"] | pretrained_fingerprint(recipe))


def _write_new_record(folder: Path, recipe: Recipe, run_data: RunData, fingerprint: Fingerprint) -> None:
    split = run_data.split
    remove(folder / LOST_IMAGES)
    write_manifest(folder, run_data.source)
    write_labels(folder / LABELS, split)
    write_text(folder / "recipe.yaml", to_yaml(recipe))
    write_record(
        folder,
        "train",
        id=uuid.uuid4().hex[:12],
        started_in=str(Path.cwd()),
        settings_revision=current_revision(),
        recipe=resolved(recipe),
        fingerprint=fingerprint,
        conversion=split.conversion.as_json(),
        read_by_earlier_rules=split.data.read_by_earlier_rules,
        found=split.data.totals(),
        outside_classes=list(split.outside_classes),
    )


def _changed_inputs_error(
    folder: Path, record: dict[str, Any], run_data: RunData, changed: list[str]
) -> VlsslError:
    sentences = []
    changed_data = [part for part in changed if part not in SOURCE_SETTINGS]
    if changed_data:
        sentences.append(f"The data of the run in {folder} has changed: {', '.join(changed_data)}.")
        sentences.append(f'It began with "{record["found"]}" Now: "{run_data.split.data.totals()}"')
        sentences += run_data.changes
        sentences.append("Restore the data.")
        if (folder / MANIFEST).exists():
            sentences.append("To go on without a missing image, put an empty file in its place.")
    settings = flat_settings(record["recipe"])
    for part, key in SOURCE_SETTINGS.items():
        if part in changed:
            sentences.append(
                f"The content of {key} ({settings.get(key)}) has changed since the run in {folder} began. "
                f"To go on with that run, restore its {part}."
            )
    return VlsslError(" ".join([*sentences, START_A_NEW_RUN]))
