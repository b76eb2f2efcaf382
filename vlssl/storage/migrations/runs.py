"""A training run's record and checkpoints, and a study's results."""

from collections.abc import Mapping
from typing import Any

from vlssl.storage.migrations.pixels import EARLIER_CONVERSION
from vlssl.storage.migrations.settings import with_new_settings


def _unstated_revision(recipe: dict[str, Any]) -> int:
    """The revision of the settings in a record from before records stated it. Release 0.1 wrote 1."""
    if "all_labels" in recipe["data"]:
        return 3
    return 2 if "framing" in recipe["data"] else 1


def migrate_run_record(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a training run's run.json, with these entries certain to be there.

    settings_revision: See `migrations.settings`.
    recipe: With the keys that were added since that revision.
    fingerprint: Those of its parts that were recorded.
    conversion: How its images become 8-bit RGB. See `data/conversion.py`.
    labels_drawn_among_copies: Whether each copy of a picture had its own chance to keep its label.
    near_errors_from_student_bank: Whether a synthetic teacher measured nearness in the student's text bank.
    read_by_earlier_rules: Whether its data was read as releases 0.1 and 0.2 did. A later run has this
        too if it goes with one of theirs, as a control or a study's further seed does.
    """
    revision = record.get("settings_revision") or _unstated_revision(record["recipe"])
    fingerprint = record.get("fingerprint")
    if fingerprint is None:
        fingerprint = dict(record["data"])
        if record.get("method_code"):
            fingerprint["method code"] = record["method_code"]
    return record | {
        "settings_revision": revision,
        "recipe": with_new_settings(record["recipe"], revision),
        "fingerprint": fingerprint,
        "conversion": record.get("conversion", EARLIER_CONVERSION),
        "labels_drawn_among_copies": revision < 2,
        "near_errors_from_student_bank": revision < 3,
        "read_by_earlier_rules": revision < 4 or record.get("read_by_earlier_rules", False),
    }


def migrate_checkpoint(
    tensors: dict[str, Any], values: dict[str, Any], frozen_parameters: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A checkpoint's tensors and values.

    Release 0.1 did not save a method's frozen parameters, so they take their initial values from
    `frozen_parameters`, by checkpoint key. It timed the whole run only, so that time stands in for the cost.
    """
    return {**frozen_parameters, **tensors}, {"cost": values["seconds"], "cost_at": [], **values}


def migrate_result_row(row: dict[str, Any]) -> dict[str, Any]:
    """One run of a study's results.json. Release 0.1 named the scored images only in its `scale`."""
    if "scored_on" not in row and " validation images, " in str(row.get("scale")):
        return row | {"scored_on": "validation"}
    return row
