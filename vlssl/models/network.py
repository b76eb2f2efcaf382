"""The one kind of network that vlssl trains and stores, whether a probe or the trainer made it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vlssl.data.collection import ImageSet
from vlssl.data.images import UnreadableImage
from vlssl.data.views import decode_side, plain_view
from vlssl.evaluation.scores import Scores, scores
from vlssl.models.encoders import Encoder
from vlssl.models.encoders.base import Edit
from vlssl.models.predictions import NotFinite
from vlssl.models.probe_head import ProbeHead
from vlssl.runtime import processes

_ROWS = 2048  # of features, scored at once


class Network(nn.Module):
    """Encoders side by side, an optional adapter, and a head over `classes`.

    With `thresholds` it is multi-label: an image has each class whose own probability reaches its threshold.
    """

    def __init__(
        self,
        encoders: Sequence[Encoder],
        head: nn.Module,
        classes: Sequence[str],
        *,
        adapter: nn.Module | None = None,
        temperature: float = 1.0,
        info: dict[str, Any] | None = None,
        thresholds: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.encoders: Any = nn.ModuleList(encoders)
        self.adapter = adapter
        self.head = head
        self.classes = list(classes)
        self.temperature = temperature
        self.thresholds = None if thresholds is None else list(thresholds)
        self.info = info or {}  # JSON values on how the model was made; no prediction depends on them
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.encoders[0].mean.device

    @property
    def batch_size(self) -> int:
        """How many images to classify at once."""
        return 16 if self.device.type == "cpu" else 128

    def adapt(self, features: Tensor) -> Tensor:
        return features if self.adapter is None else self.adapter(features)

    def features(self, pixels: Sequence[Tensor], edit: Edit | None = None) -> Tensor:
        """What the head sees, from one batch of pixels (0 to 255) for each encoder."""
        parts = [encoder(batch, edit) for encoder, batch in zip(self.encoders, pixels, strict=True)]
        return self.adapt(torch.cat(parts, dim=1))

    def logits(self, features: Tensor) -> Tensor:
        return self.head(features) / self.temperature

    @property
    def multi_label(self) -> bool:
        return self.thresholds is not None

    def activate(self, logits: Tensor) -> Tensor:
        """The probabilities."""
        return logits.sigmoid() if self.multi_label else logits.softmax(1)

    @property
    def flags_outsiders(self) -> bool:
        return isinstance(self.head, ProbeHead) and self.head.guard is not None

    def outsider_scores(self, features: Tensor) -> Tensor:
        """How unlike every class each image is, or NaN from a model that cannot tell."""
        scores = self.head.outsider_scores(features) if isinstance(self.head, ProbeHead) else None
        return features.new_full((len(features),), torch.nan) if scores is None else scores

    def probabilities_of(self, features: Sequence[np.ndarray]) -> np.ndarray:
        """From the encoders' raw features, as the cache holds them."""
        return self._apply_to(lambda x: self.activate(self._checked(self.logits(x))), features)

    def _checked(self, logits: Tensor) -> Tensor:
        if self.activate(logits).isnan().any():
            raise NotFinite()
        return logits

    def outsider_scores_of(self, features: Sequence[np.ndarray]) -> np.ndarray:
        return self._apply_to(self.outsider_scores, features)

    @torch.no_grad()
    def _apply_to(self, function: Callable[[Tensor], Tensor], features: Sequence[np.ndarray]) -> np.ndarray:
        starts = range(0, max(1, len(features[0])), _ROWS)
        parts = (torch.from_numpy(np.hstack([x[n : n + _ROWS] for x in features])) for n in starts)
        return torch.cat([function(self.adapt(x.to(self.device))).cpu() for x in parts]).numpy()

    def forward(self, *pixels: Tensor) -> Tensor:
        return self.logits(self.features(pixels))

    def _views(self, opener: Callable[[Any, int], Any], source: Any) -> list[Tensor]:
        image = opener(source, max(decode_side(encoder.preprocess) for encoder in self.encoders))
        return [plain_view(image, encoder.preprocess) for encoder in self.encoders]

    @torch.no_grad()
    def _embed(self, views: Sequence[list[Tensor]]) -> Tensor:
        return self.features([torch.stack(batch).to(self.device) for batch in zip(*views, strict=True)])

    @torch.no_grad()
    def score(self, images: ImageSet) -> tuple[Tensor, Tensor]:
        """The features and logits of `images`, which are not empty. A launch's processes share the work."""
        try:
            own: list[tuple[Tensor, Tensor]] | UnreadableImage = self._score_share(images)
        except UnreadableImage as error:  # every process must hear of it, or the others would wait forever
            own = error
        everyone = []
        for part in processes.collect(own):
            if isinstance(part, UnreadableImage):
                raise part
            everyone += part
        features, logits = (torch.cat(column) for column in zip(*everyone, strict=True))
        return features, self._checked(logits)

    def _score_share(self, images: ImageSet) -> list[tuple[Tensor, Tensor]]:
        share, rows = processes.own_share(len(images)), []
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            for start in range(0, len(share), self.batch_size):
                batch = share[start : start + self.batch_size]
                features = self._embed(list(threads.map(lambda i: self._views(images.open, i), batch)))
                rows.append((features.cpu(), self.logits(features).cpu()))
        return rows

    def measure(self, images: ImageSet) -> Scores | None:
        """How well it classifies labelled `images`, if there are any."""
        return (
            scores(self.score(images)[1].argmax(1).numpy(), images.labels, self.classes)
            if len(images)
            else None
        )
