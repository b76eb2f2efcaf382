"""A run's text bank, probe and teacher. Each is made once, before training, and kept in the run's folder."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from vlssl.data.batches import Stream, generator
from vlssl.data.collection import Data
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.features.extractor import FeatureExtractor
from vlssl.inference.model_folder import find_user_module, load_model, model_folder
from vlssl.models.aligned_head import centred_embeddings
from vlssl.models.network import Network
from vlssl.models.text_side import TextSide
from vlssl.objective.teachers import ModelTeacher, TableTeacher, Teacher, synthetic_labels, transition_labels
from vlssl.probe.pipeline import ProbeOptions, fit_probe
from vlssl.readers.classes.lists import read_descriptions
from vlssl.readers.classes.names import names_can_guide
from vlssl.readers.teacher_tables import read_pseudo_labels, read_transitions
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.run_folder import FORMAT, read_record
from vlssl.text.bank import BankSettings, build_bank, centred
from vlssl.text.vectors import read_vectors
from vlssl.training.class_nearness import plain_name_bank, visual_class_means
from vlssl.training.hidden_labels import Split
from vlssl.training.recipe import Recipe
from vlssl.training.recipe.settings import TextSettings

TEACHER_TABLE = "teacher.safetensors"


def _descriptions(settings: TextSettings, data: Data, encoding: str | None) -> dict[str, str]:
    if settings.descriptions:
        utf8_first = data.read_by_earlier_rules
        return read_descriptions(
            settings.descriptions, data.classes, "text.descriptions", encoding, utf8_first=utf8_first
        )
    return {name: data.descriptions[name] for name in data.classes if name in data.descriptions}


def class_vectors(settings: TextSettings, seed: int, data: Data, encoding: str | None = None) -> Tensor:
    """The vector of each class, (classes, width). `encoding` is that of a file of descriptions or vectors."""
    if settings.vectors:
        bank = read_vectors(Path(settings.vectors), data.classes, encoding)
    else:
        descriptions = _descriptions(settings, data, encoding)
        if not descriptions and not names_can_guide(data.classes):
            warn("These class names carry no meaning, so they cannot guide the model. See text.descriptions.")
        made_with = BankSettings(settings.model, settings.prompts, settings.pooling, settings.token_pooling)
        bank = build_bank(data.classes, descriptions, made_with)
    vectors = centred(bank.vectors) if settings.centre else bank.vectors
    if settings.shuffle:  # one cycle through all classes, so that none keeps its own vector
        order = generator(seed, Stream.NAMES).permutation(len(vectors))
        vectors = vectors[np.roll(order, 1)[np.argsort(order)]]
    return vectors


def text_side(recipe: Recipe, data: Data) -> TextSide:
    """What an aligned student must remember to be asked by name."""
    settings = recipe.text
    return TextSide.of(
        settings.model,
        prompt=settings.prompt,
        pooling=settings.pooling,
        descriptions=_descriptions(settings, data, recipe.data.encoding),
    )


def _load_or_make(path: Path, make: Callable[[], Tensor]) -> Tensor:
    """The tensor in `path`, which is made and saved first if it is not there."""
    if not processes.collect(path.exists())[0]:
        tensor = make()
        if processes.is_main():
            with replacing(path) as draft:
                draft.write_bytes(save({"rows": tensor.contiguous()}, {"format": str(FORMAT)}))
        processes.wait()
    try:
        return load_file(path)["rows"].clone()
    except SafetensorError as error:
        raise VlsslError(f"{path} is damaged. Delete it, and the run will compute it again.") from error


def _discard_unless_started(path: Path) -> Path:
    """Until the first checkpoint the settings may still change, so an older file cannot be trusted."""
    if processes.is_main() and not any(path.parent.glob("checkpoints/*")):
        path.unlink(missing_ok=True)
    return path


def text_bank(
    settings: TextSettings, seed: int, data: Data, folder: Path, encoding: str | None = None
) -> Tensor:
    """The embeddings (classes, width) of the class texts."""
    path = _discard_unless_started(folder / "text_bank.safetensors")
    return _load_or_make(path, lambda: class_vectors(settings, seed, data, encoding))


def uncentred_bank(recipe: Recipe, data: Data, folder: Path) -> Tensor:
    """The text bank (classes, width) as it is before `text.centre`."""
    settings = recipe.text.model_copy(update={"centre": False})
    path = _discard_unless_started(folder / "uncentred_bank.safetensors")
    return _load_or_make(path, lambda: class_vectors(settings, recipe.seed, data, recipe.data.encoding))


def probe_probabilities(
    recipe: Recipe, data: Data, folder: Path, conversion: Conversion = WITHOUT_SCALE
) -> Tensor:
    """The probe's probabilities (images, classes) for the training images."""
    return _load_or_make(
        _discard_unless_started(folder / "probe.safetensors"), lambda: _fit_probe(recipe, data, conversion)
    )


def _fit_probe(recipe: Recipe, data: Data, conversion: Conversion) -> Tensor:
    """If the student sees the whole frame, the probe must too, or it would teach guesses about the ends."""
    say("Fitting the probe.")
    probe = fit_probe(
        data, _probe_options(recipe), conversion, whole_frame=recipe.data.framing == "uncropped"
    )
    return torch.from_numpy(probe.single_label.probabilities).float()


def _probe_options(recipe: Recipe) -> ProbeOptions:
    """A recipe names all of its probe's encoders, so none is added for details."""
    return ProbeOptions(
        **recipe.probe.model_dump(), details=False, device=recipe.train.device, seed=recipe.seed
    )


def image_embeddings(recipe: Recipe, data: Data, folder: Path, conversion: Conversion) -> Tensor:
    """The centred unit vectors (images, text width) that `text.model` gives the training images."""
    path = _discard_unless_started(folder / "embeddings.safetensors")
    return _load_or_make(path, lambda: _embed_pool(recipe, data, conversion))


def _embed_pool(recipe: Recipe, data: Data, conversion: Conversion) -> Tensor:
    """One of the probe's encoders sees the images as it does there, so that its cached features serve."""
    name = recipe.text.model
    options = _probe_options(recipe)
    if name not in options.encoders:
        options = replace(options, encoders=[name])
    choice = options.encoder_choice(conversion, whole_frame=recipe.data.framing == "uncropped")
    spec = choice.extractor().specs[options.encoders.index(name)]
    (features,) = FeatureExtractor([spec], conversion).extract(data.train).complete().arrays
    return centred_embeddings(torch.from_numpy(features))


def _teachers_bank(data: Data, folder: Path, students_bank: Tensor | None) -> Tensor | None:
    """What a synthetic teacher measures the nearness of names in (classes × width).

    It holds the data's plain names, whatever prompt, descriptions or shuffle the student is given.
    """
    record = read_record(folder)
    if record["near_errors_from_student_bank"]:
        return students_bank
    recipe = record["recipe"]
    model = recipe["teacher"].get("text_model") or recipe["text"]["model"]
    return plain_name_bank(model, data.classes, data.descriptions)


def _labels_from_truth(recipe: Recipe, split: Split, folder: Path, students_bank: Tensor | None) -> Tensor:
    """Corrupt the hidden labels. An image of no class gets a random one."""
    settings = recipe.teacher
    assert settings is not None
    rng = generator(recipe.seed, Stream.TEACHER)
    classes = split.data.classes
    inside = split.truth >= 0
    truth = split.truth[inside]
    labels = split.truth.copy()
    if settings.path:
        utf8_first = split.data.read_by_earlier_rules
        transitions = read_transitions(
            Path(settings.path), classes, recipe.data.encoding, utf8_first=utf8_first
        )
        labels[inside] = transition_labels(truth, transitions, rng)
    else:
        bank = None
        if settings.errs_by_names:
            bank = _teachers_bank(split.data, folder, students_bank)
        elif settings.errors == "visual":
            bank = visual_class_means(settings.encoder, split, recipe.train.device)
        labels[inside] = synthetic_labels(
            truth, len(classes), settings.accuracy or 0, settings.errors, bank, rng, settings.rank
        )
    labels[~inside] = rng.integers(len(classes), size=(~inside).sum())
    return torch.from_numpy(labels)


def _table_probabilities(path: Path, data: Data, encoding: str | None) -> Tensor:
    """A teacher's probabilities (pool images, classes), from the user's table."""
    utf8_first = data.read_by_earlier_rules
    probabilities = read_pseudo_labels(path, data.train, data.classes, encoding, utf8_first=utf8_first)
    return torch.from_numpy(probabilities)


def frozen_teacher(
    recipe: Recipe, split: Split, folder: Path, bank: Tensor | None, probe: Tensor | None
) -> Teacher:
    """The recipe's teacher. A supervised one is in `folder/teacher` by now. Another model is copied there.

    Args:
        recipe: The run's settings, with a `teacher` section.
        split: The run's data.
        folder: The run's folder.
        bank: The student's text bank (classes, width), if it has one.
        probe: The probe's probabilities (pool images, classes), if the recipe needs them.
    """
    settings = recipe.teacher
    assert settings is not None
    encoding = recipe.data.encoding
    classes = split.data.classes
    if settings.kind == "probe":
        assert probe is not None
        return TableTeacher(probe)
    if settings.kind == "table":
        read = partial(_table_probabilities, Path(str(settings.path)), split.data, encoding)
        return TableTeacher(_load_or_make(_discard_unless_started(folder / TEACHER_TABLE), read))
    if settings.is_synthetic:
        warn("The synthetic teacher reads the hidden labels. Its scores are not semi-supervised results.")
        made = partial(_labels_from_truth, recipe, split, folder, bank)
        labels = _load_or_make(_discard_unless_started(folder / TEACHER_TABLE), made)
        return TableTeacher(F.one_hot(labels, len(classes)).float())
    copy = folder / "teacher"
    copied = processes.collect(copy.exists())[0]
    source = copy if copied else Path(str(settings.path))
    model = load_model(source, Network, module=find_user_module(source, recipe.objects))
    unshared = sorted(set(model.classes) ^ set(classes))
    if unshared:
        raise VlsslError(
            f"The teacher in {settings.path} and the data differ in the class {unshared[0]!r}. "
            "Choose a teacher with exactly the data's classes."
        )
    if not copied and processes.is_main():
        with replacing(copy) as draft:
            shutil.copytree(model_folder(Path(str(settings.path))), draft)
    return ModelTeacher(model.stages[-1], classes)  # of a cascade, the most accurate
