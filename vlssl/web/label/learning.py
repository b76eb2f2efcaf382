"""How a labelling session uses the probe's pipeline. No other file of the session looks at features."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlssl.commands.fit.pool_shares import weighted_as_pool
from vlssl.commands.fit.probe_options import probe_options
from vlssl.commands.pool_sample import PoolSample
from vlssl.data.collection import Data, ImageSet, Skipped, some
from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.evaluation.folds import MAX_FOLD_POOL
from vlssl.features.encoder_choice import Extras
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.progress import Progress
from vlssl.features.spec import ImageFeatures
from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import OUTSIDER_THRESHOLD, ProbeHead
from vlssl.options.fit import FitOptions
from vlssl.probe.patch_need import needs_patches
from vlssl.probe.pipeline import Probe, ProbeOptions, Problem, UnteachableClasses, embed_class_names
from vlssl.probe.solvers.arrays import NO_CLASS, UNLABELLED, TextEmbeddings, concatenated_units
from vlssl.probe.solvers.label_errors import LabelError
from vlssl.probe.solvers.neighbours import nearest
from vlssl.probe.solvers.selection import select_shifted_first
from vlssl.probe.solvers.single_label import Baseline, approximate_in_space, baseline_head
from vlssl.probe.solvers.single_label import probabilities as head_probabilities
from vlssl.probe.solvers.sources import NO_SOURCE
from vlssl.probe.solvers.space import Space
from vlssl.project.patch_marker import note_patches, patches_have_helped
from vlssl.readers.batches import read_batches
from vlssl.readers.classes.prior import read_shares
from vlssl.runtime.errors import VlsslError
from vlssl.web.label.snapshot import Snapshot

SKIP_NEIGHBOURS = 2  # an image is like a skipped one if that is among this many of its nearest answers
TRIAL_GROWTH = 1.5  # the patches are tried again when the labels have grown by this factor


class NotYet(Exception):
    """There can be no guesses until the user has done what the message says."""


class EmbeddedRows(NamedTuple):
    """The features of some rows of the dataset."""

    rows: np.ndarray
    features: ImageFeatures

    def followed_by(self, other: "EmbeddedRows") -> "EmbeddedRows":
        return EmbeddedRows(
            np.concatenate([self.rows, other.rows]), self.features.followed_by(other.features)
        )

    def where(self, mask: np.ndarray) -> "EmbeddedRows":
        return self.subset(mask[self.rows])

    def subset(self, indices: np.ndarray) -> "EmbeddedRows":
        return EmbeddedRows(self.rows[indices], self.features.subset(indices))


@dataclass(frozen=True, eq=False)
class PatchGuesses:
    """The probabilities (rows, classes) of a solution that uses patches, which no quick guess comes near."""

    classes: list[str]
    rows: np.ndarray
    probabilities: np.ndarray

    def over(self, quick: np.ndarray, problem: "LiveProblem") -> np.ndarray:
        """The `quick` guesses for a later `problem`, with these in their place wherever they apply."""
        if self.classes != problem.snapshot.classes:
            return quick
        _, here, there = np.intersect1d(self.rows, problem.rows, return_indices=True)
        merged = quick.copy()
        merged[there] = self.probabilities[here]
        return merged


class Findings(NamedTuple):
    """What cross-validation shows. Every index is a row of the dataset."""

    held_out: HeldOutPredictions | None
    label_errors: list[LabelError]
    outsiders: np.ndarray
    baseline: Baseline | None  # the one that `fit` would use, and that `held_out` is then about
    head: ProbeHead
    sources: list[np.ndarray]  # the images of each foreign source, which `held_out` does not cover
    by_patches: PatchGuesses | None
    probe: Probe


@dataclass(frozen=True, eq=False)
class LiveProblem:
    """The probe's problem at one moment. One thread calls `guess`, while another calls `findings`."""

    snapshot: Snapshot
    embedded: EmbeddedRows
    problem: Problem
    drawn_at_random: np.ndarray | None  # as in `PoolSample`

    @property
    def rows(self) -> np.ndarray:
        return self.embedded.rows

    def guess(
        self,
        spaces: dict[object, Space],
        outsiders: np.ndarray,
        baseline: Baseline | None,
        sources: Sequence[np.ndarray] = (),
    ) -> np.ndarray:
        """Quick probabilities (rows, classes).

        With many images the slow parts are not redone: `spaces` keeps the last space. The other arguments
        come from the last `findings`, so that its estimate is about these guesses.
        """
        problem, features = self.problem, self.problem.features
        classes = self.snapshot.classes
        numbers = np.full(len(features), NO_SOURCE)
        for number, members in enumerate(sources):
            numbers[np.isin(self.rows, members)] = number
        if baseline:
            head = baseline_head(
                baseline, features.arrays, problem.labels, len(classes), problem.text, features.layout
            )
            if head:
                guessed = head_probabilities(head, features.arrays)
                if sources:  # a baseline alone would be too sure of them
                    is_foreign = numbers != NO_SOURCE
                    guessed[is_foreign] = self.guess(spaces, outsiders, None, sources)[is_foreign]
                return guessed
        if len(features) <= MAX_FOLD_POOL:
            return problem.approximate(sources=numbers)
        key = tuple(classes), len(features.arrays), self.rows.tobytes()
        if key not in spaces:
            spaces.clear()
            sample = np.argsort(self.rows)[:MAX_FOLD_POOL]  # the dataset's rows are in random order
            spaces[key] = Space(features.arrays, len(classes), problem.text, features.layout, sample)
        is_filtered = (problem.labels == UNLABELLED) & np.isin(self.rows, outsiders)
        labels = np.where(is_filtered, NO_CLASS, problem.labels)
        return approximate_in_space(
            spaces[key], features.arrays, labels, problem.class_prior, problem.seed, numbers
        )

    def findings(self) -> Findings:
        """Solve as `fit` would, and give the held-out predictions, label errors and outsiders."""
        probe = Probe(self.problem, self.problem.solve_single_label())
        solution = weighted_as_pool(probe, self.drawn_at_random, self.problem.class_prior).single_label
        held_out = solution.held_out
        if held_out:
            held_out = replace(held_out, indices=self.rows[held_out.indices])
        errors = [error._replace(index=int(self.rows[error.index])) for error in solution.label_errors]
        scores = apply_to_features(solution.head.outsider_scores, self.problem.features.arrays)
        sources = [self.rows[each.source.members] for each in solution.sources]
        by_patches = None
        if solution.head.patches:
            by_patches = PatchGuesses(self.snapshot.classes, self.rows, solution.probabilities)
        return Findings(
            held_out,
            errors,
            self.rows[scores > OUTSIDER_THRESHOLD],
            solution.baseline,
            solution.head,
            sources,
            by_patches,
            probe,
        )


def _rows_like(
    is_example: np.ndarray, is_candidate: np.ndarray, snapshot: Snapshot, embedded: EmbeddedRows, k: int = 1
) -> np.ndarray:
    """The rows of the candidates that have an example among their `k` nearest examples or labelled images."""
    if not is_candidate[embedded.rows].any() or not is_example[embedded.rows].any():
        return embedded.rows[:0]
    candidates = embedded.where(is_candidate)
    answered = embedded.where(is_example | (snapshot.labels >= 0))
    _, neighbours = nearest(
        concatenated_units(candidates.features.arrays), concatenated_units(answered.features.arrays), k
    )
    return candidates.rows[is_example[answered.rows[neighbours]].any(1)]


def _worth_asking_about(snapshot: Snapshot, embedded: EmbeddedRows, outsiders: np.ndarray) -> np.ndarray:
    """A mask of the unanswered images, without those that the user would probably reject or skip as well.

    An outsider that is like no example of "none of these" stays, since it may be of a new class. A skip
    holds back its like only for a while, so that one blurred photo cannot hide a whole class.
    """
    is_wanted = snapshot.is_unanswered.copy()
    is_wanted[_rows_like(snapshot.is_none_of_these, snapshot.flagged(outsiders), snapshot, embedded)] = False
    # With fewer labels than neighbours, every image would have a skipped one among them.
    if k := min(SKIP_NEIGHBOURS, int((snapshot.labels[embedded.rows] >= 0).sum())):
        is_wanted[_rows_like(snapshot.is_recently_skipped, is_wanted, snapshot, embedded, k)] = False
    return is_wanted


class LiveProbe:
    """The steps of the probe's pipeline, for images and labels that arrive bit by bit.

    `options` are those of the project in `folder`. The lock `loading` keeps apart the threads that may load
    a model.
    """

    def __init__(self, options: FitOptions, sample: PoolSample, folder: Path) -> None:
        self._folder = folder
        self._options = probe_options(options)
        self._shares = options.shares
        self._batches = read_batches(options.batches, options.encoding)
        self._loaded: set[FeatureExtractor] = set()  # by `load_weights`
        self._conversion = sample.conversion
        self._drawn_at_random = sample.drawn_at_random
        self._choice = self._options.encoder_choice(sample.conversion)
        if patches_have_helped(folder):
            self._choice.add_patches()
        self._n_labels_tried = 0  # at the last trial of the patches
        self._extras = self._choice.first
        self._n_images_compared = 0  # when `_extras` were last decided
        self._extractors: dict[Extras, FeatureExtractor] = {}
        self._has_loaded_weights = False
        self._names: tuple[Any, TextEmbeddings] = None, []  # what they depend on, and the embeddings
        self.loading = threading.RLock()

    @property
    def extractor(self) -> FeatureExtractor:
        if self._extras not in self._extractors:
            with self.loading:
                self._extractors[self._extras] = self._choice.extractor(self._extras)
        return self._extractors[self._extras]

    @property
    def options(self) -> ProbeOptions:
        return self._options

    def extractor_of(self, features: ImageFeatures) -> FeatureExtractor:
        """The extractor that gave these features."""
        widths = [each.shape[1] for each in features.inputs]
        extractors = list(self._extractors.values())
        return next(each for each in extractors if [encoder.width for encoder in each.encoders] == widths)

    def load_weights(self, extractor: FeatureExtractor) -> None:
        """Prepare `extractor` for a thread that embeds without `embed`."""
        if extractor not in self._loaded:
            with self.loading:
                for spec in extractor.specs:
                    spec.function  # noqa: B018 (asking loads the weights)
            self._loaded.add(extractor)

    def reconsider_extras(self, images: ImageSet, embedded: EmbeddedRows) -> bool:
        """Add or drop the details and the patches, as `fit` would on these images. True for a change.

        Both go by the dataset's first rows, so the choice is the same as `fit`'s once those are embedded.
        """
        if len(embedded.rows) <= self._n_images_compared:
            return False
        self._n_images_compared = len(embedded.rows)
        wanted = self._choice.wanted(embedded.features, images.subset(embedded.rows))
        if wanted == self._extras:
            return False
        self._extras = wanted
        self._has_loaded_weights = False
        return True

    def try_patches(self, probe: Probe) -> bool:
        """Whether `probe` turns out to need patches. The next `reconsider_extras` then adds them for good."""
        n_labels = int((probe.problem.labels >= 0).sum())
        if not probe.solution.held_out or n_labels < TRIAL_GROWTH * self._n_labels_tried:
            return False
        self._n_labels_tried = n_labels
        if not needs_patches(probe, self._options, self._conversion, self.loading):
            return False
        self._choice.add_patches()
        note_patches(self._folder, have_helped=True)  # so that Finish weighs them too
        self._n_images_compared = 0
        return True

    def is_cached(self, images: ImageSet) -> np.ndarray:
        return self.extractor.is_cached(images)

    def embed(
        self, images: ImageSet, rows: np.ndarray, progress: Progress
    ) -> tuple[EmbeddedRows, list[Skipped]]:
        """The features of the readable images at `rows`, and the others."""

        def advance(count: int) -> None:
            self._has_loaded_weights = True
            progress(count)

        with nullcontext() if self._has_loaded_weights else self.loading:
            extraction = self.extractor.extract(images.subset(rows), progress=advance)
        return EmbeddedRows(rows, extraction.features).subset(extraction.readable), extraction.lost

    def _embed_class_names(self, data: Data) -> TextEmbeddings:
        if len(data.classes) < 2:
            raise NotYet("Name at least two classes.")
        without_label = [name for name, count in data.class_counts(data.train).items() if not count]
        key = data.classes, data.descriptions, without_label
        if key != self._names[0]:
            try:
                with self.loading:
                    self._names = key, embed_class_names(data, self._options)
            except UnteachableClasses as error:
                listed = some([repr(name) for name in error.classes])
                raise NotYet(
                    f"The model cannot use the class names, so it needs a label for {listed}."
                ) from error
        return self._names[1]

    def problem(self, snapshot: Snapshot, embedded: EmbeddedRows) -> LiveProblem:
        """The problem for these labels. Its images are in `fit`'s order, so that the folds are the same."""
        order = np.argsort(snapshot.positions[embedded.rows])
        embedded = embedded.subset(order[~snapshot.is_missing[embedded.rows[order]]])
        is_none = snapshot.is_none_of_these[embedded.rows]
        if is_none.all():
            raise NotYet("No image is left to learn from.")
        train = snapshot.data.train.subset(embedded.rows)
        data = replace(snapshot.data, train=train, none_of_these=train.digests[is_none])
        names = self._embed_class_names(data)
        try:
            class_prior = read_shares(self._shares, snapshot.classes, snapshot.renamed_shares)
        except VlsslError as error:
            raise VlsslError(
                f"{error} Start `vlssl label` again with other --shares, or with --forget shares."
            ) from error
        problem = Problem(
            data,
            embedded.features,
            names,
            class_prior,
            self._options.seed,
            self._batches,
            forces_patches=bool(self._options.patches),
        )
        return LiveProblem(snapshot, embedded, problem, self._drawn_at_random)

    def pick(
        self,
        snapshot: Snapshot,
        embedded: EmbeddedRows,
        count: int,
        probabilities: np.ndarray | None,
        outsiders: np.ndarray,
        sources: Sequence[np.ndarray] = (),
    ) -> np.ndarray:
        """The unanswered rows that are most worth a label. `probabilities` is for the rows of `embedded`."""
        is_labelled = snapshot.labels >= 0
        is_used = _worth_asking_about(snapshot, embedded, outsiders) | is_labelled
        labels = snapshot.labels
        if not is_labelled.any():  # the picks keep away from labels, so the skips stand in for them
            is_used |= snapshot.is_recently_skipped
            labels = np.where(snapshot.is_recently_skipped, 0, UNLABELLED)
            probabilities = None
        rows, features = embedded.where(is_used)
        if probabilities is not None:
            probabilities = probabilities[is_used[embedded.rows]]
        chosen = select_shifted_first(
            features.arrays,
            labels[rows],
            probabilities,
            count,
            np.isin(rows, np.concatenate([rows[:0], *sources])),
            layout=features.layout,
            seed=self._options.seed,
        )
        return rows[chosen]
