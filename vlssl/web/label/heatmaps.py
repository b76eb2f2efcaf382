"""The heat map in the labelling page's larger view."""

import threading
from copy import deepcopy
from typing import Any

from vlssl.inference.classifier import Classifier
from vlssl.models.frozen import differentiable
from vlssl.web.label.background import Background
from vlssl.web.label.learning import LiveProbe
from vlssl.web.label.schema import NotFound
from vlssl.web.label.snapshot import SessionDataset, Snapshot


class HeatMapper:
    """Draws one map at a time, with the head that was last cross-validated. The quick guesses have none."""

    def __init__(self, dataset: SessionDataset, probe: LiveProbe, background: Background) -> None:
        self._dataset = dataset
        self._probe = probe
        self._background = background
        self._drawing = threading.Lock()
        self._loaded: set[str] = set()  # the names of the encoders

    def _model(self) -> Classifier:
        """Its classes are named as they were when it was validated."""
        validation = self._background.validation
        if validation.head is None or validation.features is None:
            raise NotFound("There is no model yet.")
        extractor = self._probe.extractor_of(validation.features)
        encoders = (extractor if validation.head.patches else extractor.without_patches()).encoders
        for encoder in encoders:
            if encoder.name not in self._loaded:
                with self._probe.loading:
                    differentiable(encoder)
                self._loaded.add(encoder.name)
        head = deepcopy(validation.head).to(encoders[0].mean.device)
        return Classifier(encoders, head, validation.snapshot.classes, conversion=self._dataset.conversion)

    def draw(self, snapshot: Snapshot, row: int) -> dict[str, Any]:
        """`HeatMap.to_dict` for the class that the page guesses, under that class's present name."""
        if snapshot.is_held[row]:
            raise NotFound("This image is in an open audit.")
        guesses = self._background.guesses
        guess = snapshot.class_indices(guesses.classes)[guesses.best[row, 0]]
        with self._drawing:
            model = self._model()
            indices_now = snapshot.class_indices(model.classes)[:-1].tolist()
            labels = (
                [model.classes[indices_now.index(guess)]] if guess >= 0 and guess in indices_now else None
            )
            heat_map = model.heatmaps_of(self._dataset.source(row), labels)[0]
        return heat_map.to_dict() | {"label": snapshot.renamed.get(heat_map.label) or heat_map.label}
