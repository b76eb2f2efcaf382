"""`vlssl.open_pool`: search a pool by a text or by images, and label what is found."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vlssl.commands.fit.probe_options import probe_options
from vlssl.commands.pool_sample import PoolSample
from vlssl.data.collection import NONE_OF_THESE, Data, ImageSet, some
from vlssl.data.stores import Memory
from vlssl.features.changed_files import warn_of_lost
from vlssl.features.progress import terminal_progress
from vlssl.options.fit import FitOptions
from vlssl.probe.search import PoolIndex, TextQueries, rows_by_digest
from vlssl.probe.solvers.search import SPACE_IMAGES, most_similar
from vlssl.project.held_images import HeldImages
from vlssl.project.pool import is_unanswered
from vlssl.project.project import Project
from vlssl.project.state import Answer
from vlssl.project.update import ProjectUpdate
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.none_of_these import meaning_none
from vlssl.readers.common.arrays import is_one_image
from vlssl.readers.common.sources import Source, is_path
from vlssl.readers.formats.python_objects import as_image
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.storage.files import as_path
from vlssl.text.bank import check_prompts

if TYPE_CHECKING:
    import pandas

DEFAULT_MATCHES = 40


class Match(NamedTuple):
    """An image that a search found. `similarity` is a cosine, which compares only within one search."""

    path: str
    similarity: float


class Matches(list[Match]):
    """What a search found, the most similar first."""

    def to_frame(self) -> "pandas.DataFrame":
        """A table with an empty column `label`. Fill that in, and give the table to `fit` as `labels`."""
        import pandas

        rows = [(match.path, None, match.similarity) for match in self]
        return pandas.DataFrame(rows, columns=["path", "label", "similarity"])


class Pool:
    """The training images of a project or a source, ready to be searched. `vlssl.open_pool` makes one."""

    def __init__(self, data: Data, options: FitOptions, project: Project | None) -> None:
        self._data = data
        self._project = project
        self._held = HeldImages(project.folder) if project else None
        self._options = options
        self._sample = PoolSample(data, options, project.folder if project else None)
        self._images = self._sample.images
        self._rows_by_name = {self._images.name(row): row for row in range(len(self._images))}
        self._texts = TextQueries(probe_options(options))
        self._index = self._index_of_sample()
        self._unanswered: tuple[object, np.ndarray] | None = None  # the project's stamp, and the mask then

    def __len__(self) -> int:
        return len(self._images)

    def __repr__(self) -> str:
        return f"Pool({len(self):,} images)"

    def _index_of_sample(self) -> PoolIndex:
        """The probe's features of the images that it learns from, and of any others in the cache."""
        rows = np.argsort(~self._sample.is_sampled, kind="stable")[:SPACE_IMAGES]  # random, as digests are
        choice = replace(probe_options(self._options), patches=False).encoder_choice(self._sample.conversion)
        extractor, extraction = choice.extract(self._images.subset(rows), len(rows))
        features = extraction.features.subset(extraction.readable)
        index = PoolIndex(self._images, extractor, features, self._texts.tower)
        index.vectors.add(rows[extraction.readable], features.arrays)
        index.add_cached()
        return index

    def _completed(self, index: PoolIndex) -> PoolIndex:
        if missing := len(self) - index.size - len(index.lost):
            on_cpu = processes.start(self._options.device).type == "cpu"
            with terminal_progress(missing, index.size, on_cpu, self._options.fast) as progress:
                index.embed_missing(progress)
            if index.lost:
                warn_of_lost(list(index.lost.values()))
        return index

    @cached_property
    def _small_index(self) -> PoolIndex | None:
        extractor = self._sample.small_extractor()
        return PoolIndex.from_sample(self._images, extractor) if extractor else None

    def _index_of_all(self, exact: bool) -> PoolIndex:
        """The probe's encoders would take hours over a large pool, so there the small one stands in."""
        is_complete = self._index.size + len(self._index.lost) == len(self)
        if exact or is_complete or self._small_index is None:
            return self._completed(self._index)
        return self._completed(self._small_index)

    def _similarity_to_text(self, text: str, exact: bool) -> np.ndarray:
        embedding = self._texts.embed(text)
        of_all = self._index_of_all(exact)
        similarity = self._index.vectors.text_similarity(embedding)
        return similarity if of_all is self._index else of_all.vectors.with_estimates(similarity)

    def search(
        self, text: str | None = None, *, like: Any = None, number: int = DEFAULT_MATCHES, exact: bool = False
    ) -> Matches:
        """Find the unlabelled images that best fit a text, or that are most like some images.

        Args:
            text: Such as "a bird at night". The first search by text loads the text model.
            like: An image or a list of images, of the pool or not: paths, matches, bytes or pixels.
                Several examples of one class find more of it than one does.
            number: The most matches to return.
            exact: Whether to first embed all of a large pool with the model's encoders, which can take hours.
                Otherwise a small encoder compares its images, and estimates their similarity to a text.

        Returns:
            A list of (path, similarity), the most similar first. An unlabelled example is among them.
        """
        if (text is None) == (like is None):
            raise VlsslError("Give `search` either a text, or images as `like`.")
        if not isinstance(number, int | np.integer) or number < 1:
            raise VlsslError(f"`number` must be a whole number of at least 1, and not {number!r}.")
        if like is not None:
            examples = self._as_images(like)
            similarity = self._index_of_all(exact).similarity_to(examples)
        elif isinstance(text, str):
            similarity = self._similarity_to_text(text, exact)
        else:
            raise VlsslError(
                f"The text is a {type(text).__name__}. To search by an image, give it as `like`."
            )
        rows = most_similar(similarity, self._is_unanswered(), number)
        return Matches(Match(self._images.name(row), float(similarity[row])) for row in rows.tolist())

    def label(self, images: Any, name: str, *, new_class: bool = False) -> None:
        """Give images of the pool one class, and save that in the project. The next `fit` learns from it.

        Args:
            images: Matches or paths, or one of them.
            name: The class, or "none of these".
            new_class: Whether to add the class if the project lacks it. Otherwise that is an error.
        """
        project = self._project
        if project is None or self._data.multi_label:
            reason = "has no project to keep labels in" if project is None else "is multi-label"
            raise VlsslError(
                f"This pool {reason}. Fill in the matches' `to_frame()`, and give it to `fit` as `labels`."
            )
        chosen = self._as_images(images, allow_none=True)
        rows = self._index.rows_of(chosen)
        if (rows < 0).any():
            raise VlsslError(
                f"{chosen.name(int(rows.argmin()))} is not in the pool, so nothing was labelled."
            )
        held = self._held_digests()
        if in_audit := [
            chosen.name(index) for index, row in enumerate(rows) if self._images.digest(row) in held
        ]:
            raise VlsslError(
                f"An open audit holds {some(in_audit)}, so nothing was labelled. "
                "Answer the audit, and release it."
            )
        name = _class_called(name, project, new_class)
        project.record(
            Answer(self._images.digest(row), self._images.name(row), "label", name)
            for row in np.unique(rows).tolist()
        )

    def _as_images(self, given: Any, allow_none: bool = False) -> ImageSet:
        """One image or several. Those that are named as in the pool are not read."""
        is_one = (
            isinstance(given, Match | str | bytes) or not isinstance(given, Iterable) or is_one_image(given)
        )
        parts = []
        for item in [given] if is_one else given:
            item = item.path if isinstance(item, Match) else item
            if isinstance(item, str) and item in self._rows_by_name:
                parts.append(self._images.subset([self._rows_by_name[item]]))
            else:
                parts.append(
                    ImageSet.of(Memory([as_path(item) if is_path(item) else as_image(item)], "image"))
                )
        if not parts and not allow_none:
            raise VlsslError("`like` is empty. Give at least one image.")
        return ImageSet.join(parts)

    def _held_digests(self) -> frozenset[str]:
        return self._held.digests() if self._held else frozenset()

    def _is_unanswered(self) -> np.ndarray:
        """A mask of the images that nobody has labelled or skipped, and that no open audit holds."""
        project, held = self._project, self._held_digests()
        stamp = project and project.stamp(), held
        if self._unanswered is None or self._unanswered[0] != stamp:
            data = project.data() if project else self._data
            is_open = is_unanswered(data, data.train)
            digests, skipped = data.train.digests, list(project.state().skipped) if project else []
            mask = self._has_digest(digests[is_open])
            mask &= ~self._has_digest(digests[~is_open])  # any copy's label counts
            mask &= ~self._has_digest(np.array([*skipped, *held], digests.dtype))
            self._unanswered = stamp, mask
        return self._unanswered[1]

    def _has_digest(self, digests: np.ndarray) -> np.ndarray:
        rows = rows_by_digest(self._images.digests, digests)
        mask = np.zeros(len(self), bool)
        mask[rows[rows >= 0]] = True
        return mask


def _class_called(name: str, project: Project, may_add: bool) -> str:
    """The project's spelling of a class."""
    if not isinstance(name, str):
        raise VlsslError(f"A class's name is a text, and not {name!r}.")
    if meaning_none([name], project.other_class()):
        return NONE_OF_THESE
    classes = ClassList(project.classes())
    if name in classes:
        return classes.spelling(name)
    if not may_add:
        hint = did_you_mean(name, classes.names)
        raise VlsslError(f"There is no class {name!r}. {hint} To add it, give new_class=True.")
    return project.add_classes([name])[0]


def open_pool(source: Source, **keywords: Any) -> Pool:
    """Make a pool of images ready to be searched, by a text or by images.

    It needs no classes, no labels and no fit. The first search embeds the images that the cache lacks,
    also beyond the sample of a large pool.

    Args:
        source: A project, or images.
        **keywords: The options of `vlssl.fit`. For images, `output` names the project that will keep the
            labels. A project remembers the options, as it does those of `fit`.

    Returns:
        A `Pool`, with the methods `search` and `label`.
    """
    update = ProjectUpdate(source, FitOptions.of(**keywords))
    processes.start(update.options.device)
    check_prompts([update.options.prompt])
    data = update.read(allow_no_classes=True)
    return Pool(data, update.options, Project.saved_from(update) if update.folder else None)
