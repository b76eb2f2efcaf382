"""From data to a probe. `fit`, `suggest`, the labelling page, reports and the trainer all go through here.

1. `embed_class_names` gives the text embeddings, and refuses a class that nothing could teach.
2. `ProbeOptions.encoder_choice` gives the extractor of the images' features, under `find_conversion`'s scale.
3. A `Problem` joins both to the labels, and hands them to the solver for its task.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vlssl.data.collection import Data, ImageSet, some
from vlssl.data.conversion import Conversion
from vlssl.data.learnt_images import LearntImages
from vlssl.evaluation.folds import joined_groups
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.features.spec import ImageFeatures
from vlssl.models.task import MultiLabel, SingleLabel, Task
from vlssl.probe.solvers import single_label
from vlssl.probe.solvers.arrays import NO_CLASS, UNLABELLED, TextEmbeddings
from vlssl.probe.solvers.multi_label import MultiLabelSolution, solve_multi_label
from vlssl.probe.solvers.multi_label_sources import multi_label_with_sources
from vlssl.probe.solvers.name_prior import name_kernel
from vlssl.probe.solvers.single_label import Solution
from vlssl.probe.solvers.with_patches import multi_label_with_patches, single_label_with_patches
from vlssl.readers.batches import Batch, batch_numbers
from vlssl.readers.classes.names import names_can_guide
from vlssl.readers.copies import copies_of_labelled, remember
from vlssl.readers.scale import find_conversion
from vlssl.runtime import processes
from vlssl.runtime.defaults import DEVICE, PATCHES_PREFIX, PROBE_ENCODERS, PROBE_PROMPT, SEED
from vlssl.runtime.errors import SettingError, VlsslError
from vlssl.text.bank import BankSettings, build_bank, check_prompts
from vlssl.text.geometry import cosine_matrix
from vlssl.text.models import has_text_tower


@dataclass(frozen=True)
class ProbeOptions:
    """How images and class names are embedded. The fields are `vlssl.fit`'s arguments of the same names."""

    encoders: Sequence[str] = PROBE_ENCODERS
    prompt: str = PROBE_PROMPT
    details: bool | None = None
    fast: bool = False
    device: str = DEVICE
    seed: int = SEED
    text_model: str | None = None
    patches: bool | str | None = False  # as `EncoderChoice` takes it
    patch_resolution: int | None = None

    def __post_init__(self) -> None:
        """An encoder of patches among `encoders` moves to `patches`, and so forces the patch model."""
        of_patches = [name for name in self.encoders if PATCHES_PREFIX.match(name)]
        if not of_patches:
            return
        if len(of_patches) > 1 or len(self.encoders) == 1:
            raise VlsslError(
                f"A model has at most one encoder of patches, beside another encoder, and these are "
                f"{some(self.encoders)}. Give --patches and --patch-resolution instead."
            )
        object.__setattr__(self, "encoders", [name for name in self.encoders if name not in of_patches])
        object.__setattr__(self, "patches", of_patches[0])

    def encoder_choice(self, conversion: Conversion, *, whole_frame: bool = True) -> EncoderChoice:
        return EncoderChoice(
            self.encoders,
            self.details,
            self.fast,
            self.device,
            conversion=conversion,
            whole_frame=whole_frame,
            patches=self.patches,
            patch_resolution=self.patch_resolution,
        )


class UnteachableClasses(VlsslError):
    """Some `classes` have no label, and no encoder can go by their names."""

    def __init__(self, classes: list[str], cause: str, cure: str) -> None:
        listed = some([repr(name) for name in classes])
        super().__init__(f"No image is labelled {listed}, and {cause}. Label one of each, or {cure}.")
        self.classes = classes


class EmbeddedNames(list[np.ndarray | None]):
    """Each encoder's embeddings (classes, width) of the names, or None if it does not read them.

    Attributes:
        class_kernel: (classes, classes), how alike `ProbeOptions.text_model` takes the classes to be.
    """

    class_kernel: np.ndarray | None = None


def text_encoders(data: Data, options: ProbeOptions) -> list[str]:
    """The encoders that will read the class names. It is quick, so call it before any long work.

    Raises:
        UnteachableClasses: If there is none, and some class has no label.
    """
    check_prompts([options.prompt])
    have_meaning = _names_have_meaning(data, options.prompt)
    readers = [name for name in options.encoders if have_meaning and has_text_tower(name)]
    without_label = [name for name, count in data.class_counts(data.train).items() if not count]
    if readers or not without_label:
        return readers
    if have_meaning:
        cause = f"{some(options.encoders)} cannot read names"
        cure = f"add an image-text --encoder such as {PROBE_ENCODERS[0]}"
    else:
        cause = "these names carry no meaning"
        cure = "name or describe the classes in words with --classes"
    raise UnteachableClasses(without_label, cause, cure)


def embed_class_names(data: Data, options: ProbeOptions) -> EmbeddedNames:
    """The names, as each of the `text_encoders` and any text model embeds them."""
    readers = text_encoders(data, options)

    def embedded_by(model: str) -> np.ndarray:
        settings = BankSettings(model, (options.prompt,))
        return build_bank(data.classes, data.descriptions, settings).vectors.numpy()

    if readers and options.text_model:
        raise VlsslError(
            f"--text-model is for encoders that read no text, and {readers[0]} reads the names itself. "
            "Remove it, or give --forget text-model if the project remembers it."
        )
    names = EmbeddedNames(embedded_by(name) if name in readers else None for name in options.encoders)
    if options.text_model:
        names.class_kernel = _class_kernel(data, options.text_model, options.prompt)
    return names


def _class_kernel(data: Data, text_model: str, prompt: str) -> np.ndarray:
    if not _names_have_meaning(data, prompt):
        raise VlsslError(
            "These class names carry no meaning, so --text-model cannot tell which are alike. "
            "Name or describe the classes in words with --classes, or remove that option."
        )
    try:
        bank = build_bank(data.classes, data.descriptions, BankSettings(text_model, (prompt,), centre=True))
    except SettingError as error:
        raise replace(error, setting="--text-model") from error
    return name_kernel(cosine_matrix(bank.vectors))


def _names_have_meaning(data: Data, prompt: str) -> bool:
    """A prompt that the user wrote can give meaning to any name: "the digit {}"."""
    return prompt != PROBE_PROMPT or names_can_guide(
        [data.descriptions.get(name, name) for name in data.classes]
    )


@dataclass(frozen=True)
class Problem:
    """Everything that a solver learns from. The validation and test images are never part of it.

    Attributes:
        data: Its training images give the labels and the groups, and it says whether the task is multi-label.
        features: Of `data.train`.
        names: From `embed_class_names`.
        class_prior: (classes,), if the user knows it.
        seed: For the folds and the samples.
        batches: The sources that the user names.
        forces_patches: Whether any patches among the features are used, whatever the held-out labels say.
    """

    data: Data
    features: ImageFeatures
    names: TextEmbeddings
    class_prior: np.ndarray | None = None
    seed: int = SEED
    batches: Sequence[Batch] = ()
    forces_patches: bool = False

    @cached_property
    def labels(self) -> np.ndarray:
        """In the solvers' form, in which examples of "none of these" are `NO_CLASS`."""
        return np.where(self.data.others(self.data.train), NO_CLASS, self.data.train.labels)

    @property
    def text(self) -> TextEmbeddings:
        """`names`, with None for an encoder of details that has joined the named ones."""
        return [*self.names, *[None] * (len(self.features.arrays) - len(self.names))]

    @property
    def class_kernel(self) -> np.ndarray | None:
        return self.names.class_kernel if isinstance(self.names, EmbeddedNames) else None

    def solve(self) -> "Probe":
        """Fit the head for the data's task. Every process of a launch solves, so that none times out."""
        if not self.data.multi_label:
            return Probe(self, self.solve_single_label())
        train = self.data.train
        present = train.present(len(self.data.classes))
        solution = solve_multi_label(
            self.features.arrays,
            present,
            train.labels >= 0,
            self.text,
            joined_groups(_groups_or_contents(train), copies_of_labelled(train)),
            seed=self.seed,
        )
        solution = multi_label_with_sources(
            solution,
            self.features.arrays,
            self.features.layout,
            present,
            train.labels >= 0,
            self.text,
            batch_numbers(self.batches, train),
            self.seed,
        )
        if self.features.patches is not None:
            solution = multi_label_with_patches(
                solution,
                self.features.arrays,
                self.features.patches,
                present,
                train.labels >= 0,
                is_forced=self.forces_patches,
                seed=self.seed,
            )
        return Probe(self, solution)

    def solve_single_label(self) -> Solution:
        solution = self._solve_whole_image()
        if self.features.patches is None:
            return solution
        return single_label_with_patches(
            solution,
            self.features.arrays,
            self.features.patches,
            self.labels,
            is_forced=self.forces_patches,
            class_prior=self.class_prior,
            seed=self.seed,
        )

    def _solve_whole_image(self) -> Solution:
        return single_label.solve(
            self.features.arrays,
            self.labels,
            len(self.data.classes),
            self.text,
            layout=self.features.layout,
            groups=self._groups(),
            copies=copies_of_labelled(self.data.train),
            sources=batch_numbers(self.batches, self.data.train),
            class_prior=self.class_prior,
            class_kernel=self.class_kernel,
            seed=self.seed,
        )

    def _groups(self) -> np.ndarray | None:
        """None, so that bursts are sought, if a recognised column only gives each image its own name."""
        groups = self.data.train.groups
        named = groups[groups >= 0]
        return None if self.data.groups_are_recognised and len(np.unique(named)) == len(named) else groups

    def approximate(
        self, rows: np.ndarray | slice = slice(None), sources: np.ndarray | None = None
    ) -> np.ndarray:
        """Nearly the single-label probabilities for the images at `rows`, from those alone and no patch.

        It adapts to the `sources` (images,) that it is given, as `Solution.source_numbers` has them.
        """
        return single_label.approximate(
            self.features.subset(rows).arrays,
            self.labels[rows],
            len(self.data.classes),
            self.text,
            layout=self.features.layout,
            sources=None if sources is None else sources[rows],
            class_prior=self.class_prior,
            class_kernel=self.class_kernel,
            seed=self.seed,
        )


def _groups_or_contents(images: ImageSet) -> np.ndarray:
    """The user's groups, and for the other images one group for each content."""
    contents = np.unique(images.digests, return_inverse=True)[1]
    return np.where(images.groups >= 0, images.groups, images.groups.max() + 1 + contents)


@dataclass(frozen=True)
class Probe:
    """A problem with its solution."""

    problem: Problem
    solution: Solution | MultiLabelSolution

    @property
    def task(self) -> Task:
        if isinstance(self.solution, MultiLabelSolution):
            return MultiLabel(tuple(self.solution.thresholds.tolist()))
        return SingleLabel()

    @cached_property
    def learnt_images(self) -> LearntImages:
        """What this probe, and any model that it teaches, must not be measured on."""
        return remember(self.problem.data.train, self.problem.labels != UNLABELLED)

    @property
    def single_label(self) -> Solution:
        """The solution, for a caller that has refused multi-label data."""
        assert isinstance(self.solution, Solution)
        return self.solution


def fit_probe(
    data: Data, options: ProbeOptions, conversion: Conversion | None = None, *, whole_frame: bool = True
) -> Probe:
    """The whole pipeline, for a caller that needs a result for every image of `data.train`.

    Without a `conversion`, that of the data is found. See `EncoderChoice` on `whole_frame`.

    Raises:
        ImagesLost: If an image has changed or vanished since it was read.
    """
    processes.start(options.device)
    names = embed_class_names(data, options)
    choice = options.encoder_choice(conversion or find_conversion(data.train), whole_frame=whole_frame)
    _, extraction = choice.extract(data.train, len(data.train))
    return Problem(
        data, extraction.complete(), names, seed=options.seed, forces_patches=bool(options.patches)
    ).solve()
