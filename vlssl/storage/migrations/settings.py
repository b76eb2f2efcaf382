"""The history of the recipe's settings, so that a stored run means what it meant when it began.

A run's record holds the revision of the settings that it began under. After adding a setting whose default
behaves in a new way, or changing a default, append one line to `CHANGES` with the next revision:

    NewDefault(4, "data.flip", before=True, after=False),

Stored runs then resume with their old value, and a study neither mistakes them for runs with the new default
nor loses those that ask for the old one. A new setting whose default changes nothing needs no line.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

ANY_VALUE: Any = object()


@dataclass(frozen=True)
class Change:
    """From `revision` on, the same command gives `key` the value `after`, where it used to give `before`.

    With a `method`, it concerns only that shipped method, its subclasses and methods on top of it.
    """

    revision: int
    key: str
    before: Any
    after: Any = ANY_VALUE
    method: str | None = None


class NewSetting(Change):
    """Earlier records lack the key, and their runs behaved as `before`."""


class NewDefault(Change):
    """The default in `recipe/settings.py`, or of a method's key, has changed."""


class NewShippedValue(Change):
    """A value in the shipped recipe files has changed."""


# Release 0.1 wrote revision 1, and release 0.2 revision 2.
CHANGES: list[Change] = [
    NewSetting(2, "data.framing", before="encoder"),
    NewSetting(2, "data.flip_vertical", before=False),
    NewSetting(3, "encoder.mean", before=None),
    NewSetting(3, "encoder.std", before=None),
    NewSetting(2, "optimizer.decay_final_norm", before=False),
    NewSetting(2, "teacher.student", before="pretrained"),
    NewSetting(3, "data.labelled_in_pool", before=True, after=True),
    NewSetting(3, "data.all_labels", before=False, after=False),
    NewSetting(3, "encoder.norm_momentum", before=0.1),
    NewSetting(3, "optimizer.schedule", before="cosine"),
    NewSetting(3, "train.ema_warmup", before=False),
    NewSetting(3, "train.norm_batches", before=0),
    NewSetting(3, "method.clusters", before="even", method="soc"),
    NewSetting(3, "method.projection_heads", before=1, method="comatch"),
    NewSetting(3, "method.projection_heads", before=1, method="simmatch"),
    NewSetting(3, "method.warmup", before=0.0, method="comatch"),
    NewSetting(3, "method.warmup", before=0.01, method="dash"),
    NewSetting(3, "method.stages", before=20.0, method="dash"),
    NewSetting(3, "method.ease_in", before=None, method="adamatch"),
    NewSetting(3, "method.ease_in", before=None, method="defixmatch"),
    NewSetting(3, "method.ease_in", before=None, method="mixmatch"),
    NewSetting(3, "method.ease_in", before=None, method="remixmatch"),
    NewSetting(3, "method.ease_in", before=None, method="vat"),
    NewShippedValue(2, "guidance.weak_rows", before=False, after=True),
    NewShippedValue(2, "optimizer.lr", before=1e-4, after=5e-5),
    NewShippedValue(2, "train.batch_size", before=32, after=16),
    NewShippedValue(2, "train.warmup", before=0.025, after=0.05),
    NewShippedValue(2, "train.select", before="last", after="best"),
    NewDefault(3, "method.weight", before=None, after=100.0, method="mixmatch"),
    NewDefault(3, "method.queue_batches", before=32, after=5, method="comatch"),
    NewDefault(3, "method.align_batches", before=128, after="auto", method="iomatch"),
    NewDefault(3, "method.darp_warmup", before=0.4, after=0.78, method="darp"),
    NewDefault(4, "data.framing", before="encoder", after="uncropped"),
    NewDefault(4, "data.flip", before=True, after=False),
    NewSetting(5, "data.mild_crop", before=None, after=None),
    NewSetting(5, "head.kind", before="linear", after="linear"),
    NewSetting(5, "train.labelled_weight", before=1.0, after=1.0),
    NewSetting(5, "text.pooling", before="mean", after="mean"),
    NewSetting(5, "text.token_pooling", before="auto", after="auto"),
    NewSetting(5, "text.vectors", before=None, after=None),
    NewSetting(5, "text.centre", before=False, after=False),
    NewSetting(5, "guidance.projector", before="trained", after="trained"),
]

# The names of a study's stored runs hash these keys even at their defaults.
ALWAYS_IN_RUN_NAMES = ("train.ema_warmup", "train.norm_batches", "teacher.text_model")
# Under revision 2 these were declared defaults, and so were left out of those names.
_USER_MODULE_DEFAULTS = {"encoder.mean": [0.485, 0.456, 0.406], "encoder.std": [0.229, 0.224, 0.225]}


def current_revision() -> int:
    """The revision of the settings that a new run records."""
    return max(change.revision for change in CHANGES)


def with_new_settings(recipe: dict[str, Any], revision: int) -> dict[str, Any]:
    """A stored `recipe`, by section, with the keys that have been added since `revision`."""
    recipe = dict(recipe)
    for change in CHANGES:
        if isinstance(change, NewSetting) and change.revision > revision and not change.method:
            section, key = change.key.split(".")
            if isinstance(recipe.get(section), dict):  # an optional section may be off
                recipe[section] = {key: change.before} | recipe[section]
    return recipe


def superseded_values(
    stored: Mapping[str, Any],
    requested: Mapping[str, Any],
    stated: Collection[str],
    revision: int,
    methods: Collection[str],
) -> dict[str, Any]:
    """The stored values that differ from the requested ones because vlssl has changed, and not the command.

    Args:
        stored: The run's settings, by dotted key.
        requested: The settings that the command gives today, by dotted key.
        stated: The keys that the command states, to which a changed default makes no difference.
        revision: The revision that the run began under.
        methods: The shipped methods that the run's method is, inherits from or sits on top of.
    """
    superseded = {}
    for change in CHANGES:
        is_later = change.revision > revision
        if not is_later or change.key not in requested or (change.method and change.method not in methods):
            continue
        if isinstance(change, NewDefault) and not change.method and change.key in stated:
            continue
        # A record lacks a method's later key, or holds null for it.
        had_old_value = stored.get(change.key) == change.before or (
            isinstance(change, NewSetting) and stored.get(change.key) is None
        )
        value = requested[change.key]
        if had_old_value and value != change.before and change.after in (ANY_VALUE, value):
            superseded[change.key] = change.before
    return superseded


def absent_from_earlier_names(settings: Mapping[str, Any]) -> set[str]:
    """The keys that an earlier release left out of the name of a study's run with these `settings`."""
    implied = [(change.key, change.before) for change in CHANGES if isinstance(change, NewSetting)]
    implied += _USER_MODULE_DEFAULTS.items()
    return {key for key, value in implied if settings.get(key, ANY_VALUE) == value and "method." not in key}


def first_defaults() -> dict[str, Any]:
    """By dotted key, the default that each setting first had, if that has changed since."""
    changes = [change for change in CHANGES if isinstance(change, NewDefault) and not change.method]
    return {
        change.key: change.before for change in reversed(changes)
    }  # so the first change has the last word


def with_first_defaults(not_default: set[str], settings: Mapping[str, Any]) -> set[str]:
    """The keys that are off the default that they first had, given those that are off today's default.

    A study names its runs by these, so that a name always stands for the same `settings`.
    """
    keys = set(not_default)
    for key, default in first_defaults().items():
        if key in settings and settings[key] == default:
            keys.discard(key)
        elif key in settings:
            keys.add(key)
    return keys
