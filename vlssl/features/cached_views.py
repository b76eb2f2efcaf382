"""The cached mode: a frozen encoder embeds a few views of each image once, and runs train on those."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor, nn

from vlssl.data.batches import Stream, generator
from vlssl.data.collection import DIGEST, ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.pinning import pinned
from vlssl.data.view_makers import PixelViewMaker, View
from vlssl.data.views import Augment
from vlssl.features.cache import FeatureCache
from vlssl.features.extractor import FeatureExtractor
from vlssl.models.encoders.base import Edit, Encoder
from vlssl.models.network import Network
from vlssl.runtime.console import say, track
from vlssl.runtime.errors import writing
from vlssl.storage.run_folder import locked

CHUNK = 32  # images whose views are embedded at once


def _table_on_disk(folder: Path, rows: int, width: int) -> np.ndarray:
    with writing(folder), TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):  # or a disk that fills later would kill the process with SIGBUS
            os.posix_fallocate(file.fileno(), 0, 4 * rows * width)
        return np.memmap(file, np.float32, "w+", shape=(rows, width))


class ViewCache:
    """Augmented views in the feature cache, where all runs on the same encoder and images share them."""

    def __init__(
        self, encoder: Encoder, views: int, augment: Augment, conversion: Conversion = WITHOUT_SCALE
    ) -> None:
        """`views` is how many weak views each image gets, and how many strong ones."""
        self.encoder = encoder
        self.views = views
        self.augment = augment
        self.conversion = conversion
        self.key = encoder.feature_key()
        # For the plain views. Each new extractor would hash the encoder's weights again.
        self.extractor = FeatureExtractor.of([encoder], conversion)

    @torch.no_grad()
    def view_maker(self, images: ImageSet, autocast: torch.dtype | None) -> "CachedViewMaker":
        """Embed the views of `images` that the cache lacks, and return a maker of views for all of them."""
        encoder = self.encoder
        digests = [images.digest(index) for index in range(len(images))]
        images = pinned(images, np.array(digests, DIGEST))
        pixels = PixelViewMaker(images, encoder.preprocess, self.augment, conversion=self.conversion)

        def render(image: int) -> list[Tensor]:
            rng = generator(0, Stream.CACHE, image)
            pair = [View(), View(strong=True)]
            return [view for _ in range(self.views) for view in pixels(image, pair, rng)]

        # Views are drawn from an image's place in the set, so the set names the cache and places are keys.
        conversion = [] if self.conversion == WITHOUT_SCALE else [self.conversion.key]
        content = repr([self.views, self.augment, autocast, *conversion, *digests])
        name = f"{self.key}-views-{hashlib.sha256(content.encode()).hexdigest()[:32]}"
        cache = FeatureCache(name, 2 * self.views * encoder.width)
        places = np.arange(len(images)).astype(DIGEST)
        # Runs that start together embed once. The table may outgrow the memory, so a file backs it.
        with locked(Path(f"{cache.folder}.lock")):
            table = _table_on_disk(cache.folder.parent, len(images), cache.width)
            _, known = cache.look_up(places, table)
            missing = np.flatnonzero(~known).tolist()
            if missing:
                say(f"Embedding {2 * self.views * len(missing):,} views into the cache.")
            encoder.autocast = autocast
            chunks = [missing[start : start + CHUNK] for start in range(0, len(missing), CHUNK)]
            with ThreadPoolExecutor(torch.get_num_threads()) as threads:
                for chunk in track(chunks, "Embedding"):
                    batch = torch.stack([view for views in threads.map(render, chunk) for view in views])
                    table[chunk] = encoder(batch.to(encoder.mean.device)).reshape(len(chunk), -1).cpu()
                    cache.add(places[chunk], table[chunk])
            encoder.autocast = None
            cache.flush()
        return CachedViewMaker(table.reshape(len(images), -1, encoder.width))


@dataclass(frozen=True)
class CachedViewMaker:
    """Draws an image's views from its cached ones, where a `PixelViewMaker` would render them."""

    table: np.ndarray  # images × (weak, strong, weak, strong, ...) × width
    rows: np.ndarray | None = None  # of the pool's images, if the table holds more

    def __call__(self, image: int, views: Sequence[View], rng: np.random.Generator) -> list[Tensor]:
        image = image if self.rows is None else self.rows[image]
        pairs = rng.permutation(self.table.shape[1] // 2)
        slots = [2 * pairs[(view.draw + 2 * view.strong) % len(pairs)] + view.strong for view in views]
        return [torch.from_numpy(np.array(self.table[image, slot])) for slot in slots]


class Precomputed(Encoder):
    """Stands in for an encoder when the batch already holds its features."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder.name, nn.Identity(), encoder.preprocess)
        self.width = encoder.width

    def forward(self, pixels: Tensor, edit: Edit | None = None) -> Tensor:
        return pixels.to(self.mean.dtype)


class CachedNetwork(Network):
    """`model` without its encoder. The two share their adapter and head."""

    def __init__(self, model: Network, cache: ViewCache) -> None:
        encoders = [Precomputed(cache.encoder).to(model.device)]
        super().__init__(
            encoders,
            model.head,
            model.classes,
            adapter=model.adapter,
            temperature=model.temperature,
            conversion=cache.conversion,
        )
        self.cache = cache

    def plain_features(self, images: ImageSet) -> Tensor:
        """The head's input (images, width) for the plain views, in full precision as in the saved model."""
        (cached,) = self.cache.extractor.extract(images).complete().arrays
        return self.features([torch.from_numpy(cached).to(self.device)])
