"""A network's outputs for a set of images, while its weights may still be changing."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from vlssl.data.collection import ImageSet
from vlssl.data.images import UnreadableImage
from vlssl.data.views import own_decode_side, plain_view
from vlssl.features.cached_views import CachedNetwork
from vlssl.models.network import Network, NotFinite
from vlssl.runtime import processes

Outputs = tuple[Tensor, Tensor]  # features (images, width) and logits (images, classes), on the CPU


@torch.no_grad()
def features_and_logits(network: Network, images: ImageSet) -> Outputs:
    """Run `network` on the plain views of one or more images. Every process of a launch must call this.

    Only a `CachedNetwork`, whose encoder is frozen, takes its features from the cache.

    Raises:
        UnreadableImage: If any process could not read one of its images.
        NotFinite: If the network gave NaN.
    """
    if isinstance(network, CachedNetwork):
        features = network.plain_features(images)
        return features.cpu(), network.logits(features).cpu()

    result: list[Outputs] | UnreadableImage
    try:
        result = _local_outputs(network, images)
    except UnreadableImage as error:  # every process must hear of it, or the others would wait forever
        result = error
    batches = []
    for part in processes.collect(result):
        if isinstance(part, UnreadableImage):
            raise part
        batches += part
    features = torch.cat([features for features, _ in batches])
    logits = torch.cat([logits for _, logits in batches])
    if network.task.probabilities(logits).isnan().any():
        raise NotFinite()
    return features, logits


def _local_outputs(network: Network, images: ImageSet) -> list[Outputs]:
    """The outputs for this process's share of the images, batch by batch."""
    share = processes.local_range(len(images))
    batches = []
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for start in range(0, len(share), network.batch_size):
            indices = share[start : start + network.batch_size]
            views = threads.map(partial(_plain_views, network, images), indices)
            pixels = [torch.stack(batch).to(network.device) for batch in zip(*views, strict=True)]
            features = network.features(pixels)
            batches.append((features.cpu(), network.logits(features).cpu()))
    return batches


def _plain_views(network: Network, images: ImageSet, index: int) -> list[Tensor]:
    """One image, as each of the network's encoders sees it."""
    sides = [own_decode_side(encoder.preprocess, network.decode_side) for encoder in network.encoders]
    decoded = {side: images.open(index, side, network.conversion) for side in set(sides)}
    return [
        plain_view(decoded[side], encoder.preprocess)
        for side, encoder in zip(sides, network.encoders, strict=True)
    ]
