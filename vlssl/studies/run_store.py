"""The `runs` folder that studies share: where each run lies, and whether a stored one may be reused."""

import hashlib
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vlssl.data.collection import Data
from vlssl.evaluation.summary import TrainSummary
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import read_json
from vlssl.storage.fingerprint import Fingerprint, changed_parts
from vlssl.storage.migrations.settings import (
    ALWAYS_IN_RUN_NAMES,
    absent_from_earlier_names,
    first_defaults,
    with_first_defaults,
)
from vlssl.storage.run_folder import FORMAT, SUMMARY, read_record
from vlssl.training.controls import teacher_recipe
from vlssl.training.fingerprint import data_fingerprint, run_fingerprint, sources_fingerprint
from vlssl.training.hidden_labels import make_split
from vlssl.training.lost_images import LOST_IMAGES
from vlssl.training.migration import EarlierRules
from vlssl.training.recipe import Recipe, flat_settings, resolved
from vlssl.training.recipe.settings import OPTIONAL_SECTIONS, TeacherSettings
from vlssl.training.record import split_for_run
from vlssl.training.run_data import READER_KEYS, earlier_rules_of, read_run_data
from vlssl.training.stored_settings import INCIDENTAL_KEYS, differences, has_work, superseded_settings

_NAME_HASH_LENGTH = 10
# A run's name, and any suffix that sets it apart from runs with the same settings and other inputs.
_FOLDER_NAME = re.compile(rf"(?P<name>.*-seed[0-9]+-[0-9a-f]{{{_NAME_HASH_LENGTH}}})(-[0-9a-f]+)?")
Classes = tuple[list[str], dict[str, str]]  # the names, and the descriptions by name


def is_finished(recipe: Recipe) -> bool:
    return os.path.exists(Path(recipe.output) / SUMMARY)


def summary_of(recipe: Recipe) -> TrainSummary:
    return TrainSummary.read(Path(recipe.output) / SUMMARY, FORMAT)


def failure_file(recipe: Recipe) -> Path:
    """Where the error of a failed run is kept."""
    return Path(f"{recipe.output}.error.txt")


def run_name(recipe: Recipe, without: Collection[str] = ()) -> str:
    """The method, the seed and a hash of the settings, so that equal runs are trained once.

    Settings at their defaults are left out of the hash, so that a key from a later release renames no run.
    So are the keys `without`.
    """
    settings = flat_settings(resolved(recipe))
    not_default = flat_settings(recipe.model_dump(mode="json", exclude_defaults=True))
    keys = {key for key in not_default if "." in key or key in ("seed", "format", *OPTIONAL_SECTIONS)}
    keys = with_first_defaults(keys, settings) - set(without)
    keys |= {key.partition(".")[0] for key in keys}  # the entries of their sections
    keys |= set(ALWAYS_IN_RUN_NAMES) - set(without)
    named = {key: settings[key] for key in (keys & settings.keys()) - INCIDENTAL_KEYS}
    digest = hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()
    method = recipe.method.name.rpartition(":")[2]
    return f"{method}-seed{recipe.seed}-{digest[:_NAME_HASH_LENGTH]}"


def with_defaults(recipe: Recipe, defaults: dict[str, Any]) -> Recipe:
    """`recipe` with these values, by dotted key, for the settings that take effect and were not given."""
    effective = flat_settings(resolved(recipe))
    for key, value in defaults.items():
        section_name, _, name = key.partition(".")
        section = getattr(recipe, section_name)
        if key in effective and name not in section.model_fields_set:
            recipe = recipe.model_copy(update={section_name: section.model_copy(update={name: value})})
    return recipe


def _possible_names(recipe: Recipe) -> list[str]:
    """The run's name, and any other that an earlier release gave to the same settings."""
    left_out = absent_from_earlier_names(flat_settings(resolved(recipe)))
    return list(dict.fromkeys([run_name(recipe), run_name(recipe, without=left_out)]))


class RunStore:
    """Gives each recipe a folder under `root/runs`. A stale run is neither reused nor deleted.

    A store serves one command. It reads the data only when it has a stored run to check.
    """

    def __init__(self, root: Path) -> None:
        self.folder = root / "runs"
        self._stored: dict[str, list[Path]] = defaultdict(list)  # by the run's name
        for path in sorted(self.folder.glob("*")):
            match = _FOLDER_NAME.fullmatch(path.name)
            if match:
                self._stored[match["name"]].append(path)
        self._places: dict[str, Path] = {}  # by the run's name
        self._earlier_rules: dict[str, EarlierRules] = {}  # by the reader's settings
        self._data_fingerprints: dict[Hashable, Fingerprint] = {}  # by all that a split depends on
        self._classes: dict[Hashable, Classes] = {}  # by the same
        self._last_data: tuple[Hashable, Data] | None = None  # with the settings and rules that read it

    def __getstate__(self) -> dict[str, Any]:
        """A worker process reads the data for itself."""
        return vars(self) | {"_last_data": None}

    def place(self, recipe: Recipe) -> Recipe:
        """`recipe` with its `output`: a stored run with the same settings and inputs, or a new folder."""
        name = run_name(recipe)
        if name not in self._places:
            self._places[name] = self._find_folder(name, recipe)
        return _with_output(recipe, self._places[name])

    def earlier_settings(self, results: Path, recipes: list[Recipe]) -> dict[str, Any]:
        """The values that a study's runs had, if it began before some key existed or had today's default.

        Its further runs must have them too, or one row of its table would mix two kinds of run.
        """
        published = set()
        with suppress(VlsslError, LookupError, TypeError):  # there is no such file, or it is reported later
            published = {row["run"] for row in read_json(results, FORMAT)["runs"]}
        settings: dict[str, Any] = {}
        if not published:
            return settings
        for recipe in recipes:
            candidates = self._stored_folders(recipe)
            candidates += self._stored_folders(with_defaults(recipe, first_defaults()))
            for folder in candidates:
                record = _record_or_nothing(folder) if folder.name in published else {}
                if "recipe" in record:
                    settings |= superseded_settings(record, recipe)
        return settings

    def adopt_earlier_rules(self, recipes: list[Recipe]) -> bool:
        """Read data by a release's rules, if that lets one of `recipes` reuse or resume a run that did.

        All of the study's runs on that data then follow those rules, or its table would compare runs on
        different images and classes. Call this before `place`.

        Returns:
            Whether any data is now read by earlier rules.
        """
        teachers = [teacher_recipe(recipe, self.folder) for recipe in recipes if _trains_teacher(recipe)]
        for recipe in [*recipes, *teachers]:
            for folder in self._stored_folders(recipe):
                if _reader_settings(recipe) not in self._earlier_rules:
                    self._try_earlier_rules(recipe, folder)
        return bool(self._earlier_rules)

    def _try_earlier_rules(self, recipe: Recipe, folder: Path) -> None:
        """Adopt any earlier rules of the run in `folder`, unless the run is stale even by those."""
        rules = earlier_rules_of(folder) if has_work(folder) and _record_or_nothing(folder) else None
        if not rules:
            return
        self._earlier_rules[_reader_settings(recipe)] = rules
        if not self.is_current(_with_output(recipe, folder)):
            del self._earlier_rules[_reader_settings(recipe)]
            self._places.clear()  # the check may have placed a shared teacher by those rules

    def teacher_of(self, recipe: Recipe) -> Recipe | None:
        """The run on the labels alone that `recipe` needs first, if it needs one."""
        return self.place(teacher_recipe(recipe, self.folder)) if _trains_teacher(recipe) else None

    def with_shared_teacher(self, recipe: Recipe) -> Recipe:
        """`recipe` as a study trains it: from the stored run of its teacher, which other runs use too."""
        teacher = self.teacher_of(recipe)
        if not teacher or not recipe.teacher:
            return recipe
        settings = TeacherSettings(kind="model", path=teacher.output, student=recipe.teacher.student)
        return recipe.model_copy(update={"teacher": settings})

    def data_of(self, recipe: Recipe) -> Data:
        """The recipe's data. The last that was read is kept, since consecutive runs usually share it."""
        rules = self._earlier_rules.get(_reader_settings(recipe))
        key = (_reader_settings(recipe), rules)
        if self._last_data is None or self._last_data[0] != key:
            self._last_data = (key, read_run_data(recipe.data, rules))
        return self._last_data[1]

    def fingerprint(self, recipe: Recipe) -> Fingerprint:
        """The fingerprint that the run in `recipe.output` has, if it is made from the present inputs."""
        key = self._examine_split(recipe)
        return self._data_fingerprints[key] | sources_fingerprint(self.with_shared_teacher(recipe))

    def classes_of(self, recipe: Recipe) -> Classes:
        """The classes that the recipe's run learns, which may be fewer than its data's."""
        return self._classes[self._examine_split(recipe)]

    def _examine_split(self, recipe: Recipe) -> Hashable:
        """Note the fingerprint and the classes of the recipe's split, once, and return their key."""
        among_copies = _record_or_nothing(Path(recipe.output)).get("labels_drawn_among_copies", False)
        rules = self._earlier_rules.get(_reader_settings(recipe))
        key = (recipe.data.model_dump_json(), recipe.seed, rules, among_copies)
        if key not in self._data_fingerprints:
            split = make_split(recipe.data, recipe.seed, self.data_of(recipe), among_copies=among_copies)
            self._data_fingerprints[key] = data_fingerprint(split)
            self._classes[key] = split.data.classes, split.data.descriptions
        return key

    def is_current(self, recipe: Recipe) -> bool:
        """Whether the run in `recipe.output` had the settings and inputs that a new one would have."""
        folder = Path(recipe.output)
        record = _record_or_nothing(folder)
        if "recipe" not in record or not _has_settings(record, self.with_shared_teacher(recipe)):
            return False
        try:
            if not changed_parts(record["fingerprint"], self.fingerprint(recipe)):
                return True
            if is_finished(recipe) and not (folder / LOST_IMAGES).exists():
                return False
            # A run goes on without images that it lost by accident, as it does outside a study.
            split = split_for_run(folder, recipe, self.data_of(recipe)).split
            fingerprint = run_fingerprint(self.with_shared_teacher(recipe), split)
        except VlsslError as error:
            raise VlsslError(
                f"The stored run in {folder} cannot be checked against its inputs. {error} "
                "To redraw a study's tables without its data, give its results.json to `vlssl study`."
            ) from error
        return not changed_parts(record["fingerprint"], fingerprint)

    def _stored_folders(self, recipe: Recipe) -> list[Path]:
        return [folder for name in _possible_names(recipe) for folder in self._stored[name]]

    def _find_folder(self, name: str, recipe: Recipe) -> Path:
        occupied = [folder for folder in self._stored_folders(recipe) if has_work(folder)]
        for folder in occupied:
            if self.is_current(_with_output(recipe, folder)):
                return folder
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(self.folder / free for free in names if self.folder / free not in occupied)


def _reader_settings(recipe: Recipe) -> str:
    return recipe.data.model_dump_json(include=READER_KEYS)


def _trains_teacher(recipe: Recipe) -> bool:
    return recipe.teacher is not None and recipe.teacher.kind == "supervised"


def _record_or_nothing(folder: Path) -> dict[str, Any]:
    """A run whose record is damaged counts as stale, since nothing says what it was made from."""
    try:
        return read_record(folder)
    except VlsslError:
        return {}


def _has_settings(record: dict[str, Any], recipe: Recipe) -> bool:
    changes = differences(record["recipe"], resolved(recipe))
    # A shared teacher's path depends on how --output was written. Its weights are in the fingerprint.
    changes = [change for change in changes if not change.startswith("teacher.path ")]
    return not changes and not superseded_settings(record, recipe)


def _with_output(recipe: Recipe, folder: Path) -> Recipe:
    return recipe.model_copy(update={"output": str(folder)})
