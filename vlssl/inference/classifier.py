"""The model as users hold it: `vlssl.Classifier` and `vlssl.load`."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from vlssl.data.collection import ImageSet, Skipped
from vlssl.data.conversion import Conversion
from vlssl.data.images import ImageInput, UnreadableImage, decode, may_be_deep
from vlssl.data.label_sets import format_label_set
from vlssl.data.stores import Memory
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.features.progress import no_progress
from vlssl.features.spec import ImageFeatures
from vlssl.inference.by_name import named_head
from vlssl.inference.heatmaps.heat_map import MAX_SIDE, HeatMap, heat_maps
from vlssl.inference.model_folder import Freeze, load_model, save_model
from vlssl.inference.predictions import Prediction, Predictions
from vlssl.inference.shared_space import image_vectors, text_side_of, text_vectors, with_moved_text_model
from vlssl.inference.table import Schema
from vlssl.models.frozen import FrozenEncoder, with_weights
from vlssl.models.heads import apply_to_features
from vlssl.models.network import Network, NotFinite
from vlssl.models.probe_head import ProbeHead
from vlssl.models.task import MultiLabel
from vlssl.readers.classes.lists import ClassSpec, read_class_list
from vlssl.readers.common.walking import is_image
from vlssl.runtime import processes
from vlssl.runtime.console import warn_once
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.runtime.user_objects import is_object_name
from vlssl.storage.files import Place

NamedImage = tuple[str, ImageInput]


def _named_images(images: Any, encoding: str | None = None) -> Iterator[NamedImage]:
    """The readers are imported only now, since a service needs none of them."""
    from vlssl.readers.streaming import iter_images

    return iter_images(images, encoding)


@dataclass(frozen=True)
class ScoredImages:
    """Images with their features, and what a model makes of those."""

    images: ImageSet
    features: ImageFeatures
    probabilities: np.ndarray  # (images, classes)
    outsider_scores: np.ndarray  # (images,), NaN from a model that cannot tell
    conversion: Conversion  # by which the model read them
    stage: np.ndarray  # (images,), which stage of a cascade gave each answer; `features` are the first's
    lost: list[Skipped] = field(default_factory=list)  # further images that could not be read

    def subset(self, rows: np.ndarray) -> "ScoredImages":
        images, features = self.images.subset(rows), self.features.subset(rows)
        probabilities, outsider_scores = self.probabilities[rows], self.outsider_scores[rows]
        return ScoredImages(
            images, features, probabilities, outsider_scores, self.conversion, self.stage[rows]
        )


class Classifier(Network):
    """An image classifier, from `vlssl.fit` or `vlssl.load`.

    Call `predict` for a list of answers, `stream` for one at a time, and `save` to keep the model:

        model = vlssl.load("birds")
        prediction = model.predict("robin.jpg")[0]
        print(prediction.label, prediction.confidence)

    `heatmap` shows where in an image the evidence lies.
    A model with a text side also has `embed` and `embed_text`, and predicts among any `classes`.

    Pass it to `vlssl.evaluate` to measure it, or to `vlssl.export` for use without vlssl. It is also an
    `nn.Module` in evaluation mode: it takes one batch (images, 3, size, size) of pixels from 0 to 255 for
    each of its encoders, and returns logits, which for a cascade are those of its first stage. Its other
    methods serve vlssl's commands.

    Attributes:
        classes: The names, in the order of the probabilities.
        info: How it was made, and how well it did, as JSON values.
        multi_label: Whether an image can have several classes.
        class_thresholds: Those from `vlssl.threshold`, which `predict` applies.
    """

    @property
    def multi_label(self) -> bool:
        """Whether an image can have several classes."""
        return isinstance(self.task, MultiLabel)

    @property
    def thresholds(self) -> list[float] | None:
        """For a multi-label model, the probability from which each class is present."""
        return list(self.task.thresholds) if isinstance(self.task, MultiLabel) else None

    @property
    def schema(self) -> Schema:
        """Of its table of predictions."""
        sought = tuple(each.name for each in self.class_thresholds if each.measure == "recall")
        has_thresholds = bool(self.class_thresholds)
        return Schema(tuple(self.classes), self.multi_label, self.flags_outsiders, has_thresholds, sought)

    @property
    def text_stage(self) -> "Classifier":
        """The stage that can be asked by name, which is a cascade's last. Without one, the model itself."""
        return self.stages[-1] if self.stages[-1].text_side else self

    @property
    def is_frozen(self) -> bool:
        """Whether its encoders' weights cannot change, so that cached features are found without hashing."""
        return all(isinstance(encoder, FrozenEncoder) for encoder in self.encoders)

    def predict(
        self, images: Any, *, classes: ClassSpec | None = None, encoding: str | None = None
    ) -> Predictions:
        """Classify images.

        Args:
            images: An image file, a folder, a table of paths, a PIL image, an array, or a list of those.
            classes: The names to choose among, in place of the model's own: a list, a dict of descriptions
                or a file. They may be new to the model, which must have a text side.
            encoding: That of a table, if it is not UTF-8.

        Returns:
            A list with a `Prediction` for each image, in order. Each has a `path`, a `label`, a `confidence`
            and the `probabilities` of the `classes`. An image that cannot be read has an `error` instead.
        """
        return Predictions(self.stream(images, classes=classes, encoding=encoding))

    def stream(
        self, images: Any, *, classes: ClassSpec | None = None, encoding: str | None = None
    ) -> Iterator[Prediction]:
        """`predict`, one result at a time, for more images than fit in memory."""
        model = self if classes is None else self.among(classes, encoding)
        return model.stream_named(_named_images(images, encoding))

    def heatmap(self, image: Any, label: str | None = None) -> HeatMap:
        """Where in an image the evidence for a class lies. `model.heatmap(file).picture()` draws it.

        Args:
            image: An image file, a PIL image or an array.
            label: The class. By default it is the model's answer, or the likeliest of several.

        Raises:
            VlsslError: If the image cannot be read, or the model has no such class.
        """
        found = list(islice(_named_images(image), 2))
        if len(found) != 1:
            raise VlsslError("heatmap takes one image. For several, call it with each in turn.")
        return self.heatmaps_of(found[0][1], None if label is None else [label])[0]

    def heatmaps_of(
        self,
        image: ImageInput,
        labels: Sequence[str] | None = None,
        *,
        prediction: Prediction | None = None,
        side: int = MAX_SIDE,
    ) -> list[HeatMap]:
        """An image's maps for `labels`, or else for the classes of its `prediction`, up to `side` pixels."""
        if prediction is None and (self.fallback or self.class_thresholds):  # which change the answer
            (prediction,) = self.stream_named(iter([("image", image)]))
        if labels is None and prediction and prediction.probabilities is not None:
            likeliest = self.classes[prediction.probabilities.argmax()]
            labels = prediction.labels or [likeliest if self.multi_label else str(prediction.guess)]
        return heat_maps(self.stages[prediction.stage if prediction else 0], image, labels, side)

    def embed(self, images: Any, *, encoding: str | None = None) -> np.ndarray:
        """Unit vectors (images, width) in the space of `embed_text`, for images as `predict` takes them.

        Raises:
            VlsslError: If the model has no text side, or an image cannot be read.
        """
        if (stage := self.text_stage) is not self:
            return stage.embed(images, encoding=encoding)
        text_side_of(self)
        extractor = FeatureExtractor.for_model(self)
        named = _named_images(images, encoding)
        parts = []
        while batch := list(islice(named, self.batch_size)):
            may_be_cached = all(self._may_be_cached(image, CacheUse.READ) for _, image in batch)
            features, failures = self._extract(
                extractor, batch, CacheUse.READ if may_be_cached else CacheUse.NONE
            )
            for index, reason in failures.items():
                raise VlsslError(f"Could not embed {batch[index][0]}: {reason}. Leave it out.")
            parts.append(self.embed_features(features))
        if not parts:
            raise VlsslError("Found no images to embed. Check the path.")
        return np.concatenate(parts)

    def embed_text(self, texts: str | Iterable[str]) -> np.ndarray:
        """Unit vectors (texts, width) in the space of `embed`. No prompt is added to the texts.

        Raises:
            VlsslError: If the model has no text side, or its text model cannot be loaded or has changed.
        """
        listed = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
        if not listed or not all(isinstance(text, str) and text.strip() for text in listed):
            raise VlsslError("embed_text takes a text or a list of texts, none of which is empty.")
        return text_vectors(self.text_stage, listed).cpu().numpy()

    def embed_features(self, features: ImageFeatures) -> np.ndarray:
        """`embed`, for features that are at hand."""
        return self._on_features(partial(image_vectors, self), features)

    def among(self, classes: ClassSpec, encoding: str | None = None) -> "Classifier":
        """A model on the same encoders that chooses among `classes`. It serves only to predict."""
        listed = read_class_list(classes, encoding)
        if self.class_thresholds:
            warn_once("The model's thresholds hold only among its own classes, so they are not applied here.")
        stage = self.text_stage
        head = named_head(stage, listed)
        model = Classifier(
            stage.encoders, head, listed.names, adapter=stage.adapter, conversion=stage.conversion
        )
        model.fast, model.least_decode_side = stage.fast, stage.least_decode_side
        return model

    def save(self, folder: Place) -> None:
        """Write a folder that `vlssl.load` opens with no network. Only an earlier model is replaced."""
        save_model(self, Path(folder))

    def stream_named(
        self, named: Iterator[NamedImage], cache: CacheUse = CacheUse.READ
    ) -> Iterator[Prediction]:
        """Classify (name, image) pairs in this process alone.

        `cache` applies to a frozen model's image files. Images in memory, such as the rows of a Parquet file,
        use it only if it is written too, so an upload never touches it.
        """
        extractor = FeatureExtractor.for_model(self)
        # Cached features are cheap, so take enough at once to be worth a look-up and a file.
        size = self.batch_size * (4 if cache is CacheUse.READ_WRITE else 1)
        while batch := list(islice(named, size)):
            uses = [cache if self._may_be_cached(image, cache) else CacheUse.NONE for _, image in batch]
            results = {}
            for use in dict.fromkeys(uses):
                chosen = [pair for pair, its_use in zip(batch, uses, strict=True) if its_use is use]
                results[use] = iter(self._classify(extractor, chosen, use))
            yield from (next(results[use]) for use in uses)

    def _may_be_cached(self, image: ImageInput, cache: CacheUse) -> bool:
        """Other files are not hashed, since they may be videos."""
        if isinstance(image, str | os.PathLike):
            return self.is_frozen and is_image(os.fspath(image))
        return self.is_frozen and cache is CacheUse.READ_WRITE

    def _extract(
        self, extractor: FeatureExtractor, named: Sequence[NamedImage], cache: CacheUse
    ) -> tuple[ImageFeatures, dict[int, str]]:
        """The features of the images that have any, and by index why each of the others has none."""
        images = ImageSet.of(Memory([image for _, image in named], "image"))
        extraction = extractor.extract(images, progress=no_progress, cache=cache, distributed=False)
        failures = {index: failure.reason for index, failure in extraction.failures.items()}
        for index, (_, image) in enumerate(named):
            if index not in failures and (misfit := self._misfit(image)):
                failures[index] = misfit
        return extraction.features.subset(~np.isin(np.arange(len(named)), list(failures))), failures

    def _classify(
        self, extractor: FeatureExtractor, named: Sequence[NamedImage], cache: CacheUse
    ) -> list[Prediction]:
        features, failures = self._extract(extractor, named, cache)
        scores, shifted = self._outsider_scores(features).tolist(), self.is_shifted(features).tolist()
        answers = zip(self._probabilities(features), scores, shifted, strict=True)
        schema = self.schema
        predictions = [
            self.failed(name, failures[index])
            if index in failures
            else self._prediction(schema, name, *next(answers))
            for index, (name, _) in enumerate(named)
        ]
        return self._with_later_stages(predictions, named, cache)

    def _with_later_stages(
        self, predictions: list[Prediction], named: Sequence[NamedImage], cache: CacheUse
    ) -> list[Prediction]:
        """The first stage's `predictions`, with those that it passes on answered by the next."""
        if not self.fallback:
            return predictions
        # A threshold may have chosen a less likely class, so its confidence is not the one to go by.
        highest = [None if each.probabilities is None else each.probabilities.max() for each in predictions]
        signals = np.array([highest, [each.outsider_score for each in predictions]], float)
        rows = np.flatnonzero(self.fallback.takes(*signals)).tolist()  # None is NaN, which is not taken
        later = self.fallback.model.stream_named((named[row] for row in rows), cache)
        for row, answer in zip(rows, later, strict=True):
            if answer.error is None:
                predictions[row] = self._from_later_stage(predictions[row], answer)
        return predictions

    def _from_later_stage(self, first: Prediction, later: Prediction) -> Prediction:
        assert later.probabilities is not None
        score = math.nan if later.outsider_score is None else later.outsider_score
        answer = self._prediction(first.schema, first.path, later.probabilities, score)
        return replace(answer, stage=later.stage + 1, shifted=first.shifted or later.shifted)

    def _misfit(self, image: ImageInput) -> str | None:
        """See `Conversion.misfit`. Features may come from the cache, so this reads a deep image itself."""
        if not self.conversion.integer_scale and not self.conversion.float_scale:
            return None
        try:
            return self.conversion.misfit(decode(image).pixels) if may_be_deep(image) else None
        except UnreadableImage as error:
            return error.reason

    def score(self, images: ImageSet) -> tuple[Tensor, Tensor]:
        """The features and logits of `images`, without the cache. See `features_and_logits`."""
        from vlssl.inference.scoring import features_and_logits  # which a service would wait for in vain

        return features_and_logits(self, images)

    def score_features(
        self,
        images: ImageSet,
        features: ImageFeatures,
        *,
        cache: CacheUse = CacheUse.READ_WRITE,
        distributed: bool = False,
    ) -> ScoredImages:
        """Apply the head to features that are at hand.

        A cascade embeds the images that it passes on, with the keywords of `FeatureExtractor.extract`. One
        that can no longer be read keeps the answer that it has.
        """
        probabilities, outsider_scores = self._probabilities(features), self._outsider_scores(features)
        if np.isnan(probabilities).any():
            raise NotFinite()
        stage = np.zeros(len(images), int)
        if self.fallback:
            following = self.fallback.model
            rows = np.flatnonzero(self.fallback.takes(probabilities.max(1), outsider_scores))
            extraction = FeatureExtractor.for_model(following).extract(
                images.subset(rows), progress=no_progress, cache=cache, distributed=distributed
            )
            rows, later_features = rows[extraction.readable], extraction.features.subset(extraction.readable)
            later = following.score_features(
                images.subset(rows), later_features, cache=cache, distributed=distributed
            )
            probabilities[rows], outsider_scores[rows] = later.probabilities, later.outsider_scores
            stage[rows] = later.stage + 1
        return ScoredImages(images, features, probabilities, outsider_scores, self.conversion, stage)

    def score_images(
        self, images: ImageSet, extractor: FeatureExtractor | None = None, *, distributed: bool = True
    ) -> ScoredImages:
        """Score the readable `images`, through the cache. See `FeatureExtractor.extract` on `distributed`."""
        extraction = (extractor or FeatureExtractor.for_model(self)).extract(images, distributed=distributed)
        readable = extraction.readable
        scored = self.score_features(
            images.subset(readable), extraction.features.subset(readable), distributed=distributed
        )
        scored.lost.extend(extraction.lost)
        return scored

    def predictions(self, scored: ScoredImages, rows: np.ndarray) -> Iterator[Prediction]:
        """The answers for the images at the indices `rows`."""
        schema = self.schema
        for row in rows.tolist():
            name = scored.images.name(row)
            answer = self._prediction(
                schema, name, scored.probabilities[row], float(scored.outsider_scores[row])
            )
            yield replace(answer, stage=int(scored.stage[row]))

    def decide(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its task's `decide`, under its thresholds."""
        for threshold in self.class_thresholds:
            if threshold.threshold is None:
                warn_once(threshold.lapse_warning())
            elif threshold.evidence.fast != self.fast:
                how = "with" if threshold.evidence.fast else "without"
                warn_once(f"The threshold of {threshold.goal} was chosen {how} --fast, and is exact only so.")
        return self.task.decide(
            probabilities, self.classes, [threshold.rule() for threshold in self.class_thresholds]
        )

    def failed(self, name: str, reason: str) -> Prediction:
        """The result for an image that has no answer."""
        return Prediction(name, None, None, error=reason, schema=self.schema)

    def example(self, name: str) -> Prediction:
        """A made-up answer with every field of a real one, for which no encoder runs."""
        probabilities = np.full(len(self.classes), 1 / len(self.classes), np.float32)
        return self._prediction(self.schema, name, probabilities, 0.0 if self.flags_outsiders else math.nan)

    def _prediction(
        self,
        schema: Schema,
        name: str,
        probabilities: np.ndarray,
        outsider_score: float,
        shifted: bool = False,
    ) -> Prediction:
        is_chosen = self.task.choose(probabilities)
        confidence, review = self.task.confidence(probabilities), False
        if self.class_thresholds:
            (answer,), (review,) = self.decide(probabilities[None])
            if self.multi_label:
                is_chosen, confidence = (
                    answer,
                    float(np.where(answer, probabilities, 1 - probabilities).prod()),
                )
            else:
                is_chosen, confidence = np.arange(len(is_chosen)) == answer, float(probabilities[answer])
        chosen = tuple(compress(self.classes, is_chosen.tolist()))
        guess = format_label_set(chosen) if self.multi_label else chosen[0]
        return Prediction(
            name,
            None if review else guess,
            confidence,
            probabilities,
            labels=chosen if self.multi_label and not review else None,
            withheld=guess if review else None,
            outsider_score=None if math.isnan(outsider_score) else outsider_score,
            shifted=shifted,
            schema=schema,
        )

    def logits_of(self, features: ImageFeatures) -> np.ndarray:
        """(images, classes), for features that are at hand. Those of a cascade are its first stage's."""
        return self._on_features(self.logits, features)

    def _probabilities(self, features: ImageFeatures) -> np.ndarray:
        return self._on_features(lambda rows: self.task.probabilities(self.logits(rows)), features)

    def is_shifted(self, features: ImageFeatures) -> np.ndarray:
        """A mask (images,) of those that are like a source that the labels do not represent."""
        if isinstance(self.head, ProbeHead) and self.head.sources:
            return self._on_features(self.head.is_shifted, features)
        return np.zeros(len(features), bool)

    def _outsider_scores(self, features: ImageFeatures) -> np.ndarray:
        if isinstance(self.head, ProbeHead):
            return self._on_features(self.head.outsider_scores, features)
        return np.full(len(features), np.nan, np.float32)

    @explaining_memory()
    def _on_features(self, function: Callable[[Tensor], Tensor], features: ImageFeatures) -> np.ndarray:
        dtype = self.encoders[0].mean.dtype
        return apply_to_features(
            lambda rows: function(self.adapt(rows.to(dtype))), features.inputs, self.device
        )


@explaining_memory()
def open_classifier(
    folder: Path,
    device: str = DEVICE,
    module: Any = None,
    text_model_folder: Place | None = None,
    *,
    freeze: Freeze = Freeze.PROBE,
    fast: bool = False,
) -> Classifier:
    """`load`, for one command: frozen weights are read only if the cache lacks an image's features."""
    model = load_model(folder, Classifier, freeze=freeze, module=module).to(processes.start(device))
    if fast:
        model = model.with_fast_arithmetic()
    if text_model_folder is not None:
        stage = model.text_stage
        stage.text_side = with_moved_text_model(text_side_of(stage), text_model_folder)
    return model


@explaining_memory()
def load(
    folder: Place,
    device: str = DEVICE,
    *,
    encoder: Any = None,
    text_model_folder: Place | None = None,
    fast: bool = False,
) -> Classifier:
    """Open a saved model. It needs no network, and runs no code from the folder.

    Args:
        folder: The model's folder, or that of the fit or run which made it.
        device: "auto", "cpu", "cuda", "cuda:1" or "mps".
        encoder: For a model that was trained on your own `nn.Module`, that module, or a class or function
            that makes one. A copy of it gets the saved weights.
        text_model_folder: Where the model's own text model is now, if it has moved. Only new names need it.
        fast: Whether to embed images with cheaper arithmetic. A few close calls may change.

    Returns:
        The model, with all its weights in memory, so that it outlives its folder.

    Raises:
        VlsslError: If the folder holds no model or a damaged one, or `encoder` is absent or does not fit.

    Example:
        model = vlssl.load("birds")
        for prediction in model.predict("new_photos"):
            print(prediction.path, prediction.label, prediction.confidence)
    """
    freeze = Freeze.ALL if fast else Freeze.PROBE  # a frozen encoder is quantised only once
    model = open_classifier(Path(folder), device, encoder, text_model_folder, freeze=freeze, fast=fast)
    if encoder is not None and not is_object_name(model.encoders[0].name):
        raise VlsslError(f"The model in {folder} has its own encoder. Leave out `encoder`.")
    for stage in model.stages:
        for each in stage.encoders:
            with_weights(each)  # so that the model outlives its folder
            if isinstance(each, FrozenEncoder):
                each.feature_key()  # likewise
    return model
