"""Variants of one seed draw the same views, so a study keeps what it has rendered for its next runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from torch import Tensor
from torch.utils.data import get_worker_info

from vlssl.data.batched_views import Planned
from vlssl.data.batches import Batches, Stream
from vlssl.data.collection import Data
from vlssl.data.viewers import PixelViewer, View

BUDGET = 2**28  # bytes; whole runs fit only if they are small, and those are the ones that wait for Pillow


@dataclass
class KeptViews:
    """The views of one pool, seed and augmentation. A run with others starts it afresh."""

    scope: tuple[Any, ...] = ()
    stacks: dict[tuple[Any, ...], tuple[list[int], Tensor]] = field(default_factory=dict)
    size: int = 0

    def serve(self, batches: Batches, data: Data) -> Batches:
        if not isinstance(viewer := batches.viewer, PixelViewer):
            return batches
        drawn_from = data.fingerprint(), batches.labelled_in_pool, batches.seed
        scope = (*drawn_from, viewer.preprocess, viewer.augment, viewer.side)
        if scope != self.scope:
            self.scope, self.stacks, self.size = scope, {}, 0
        return _Served(**{f.name: getattr(batches, f.name) for f in fields(batches) if f.init}, kept=self)


@dataclass(frozen=True)
class _Served(Batches):
    kept: KeptViews = field(kw_only=True)

    def _stack(
        self, stream: Stream, first: int, places: range, views: Mapping[str, View]
    ) -> tuple[list[int], dict[str, Tensor | Planned]]:
        kept = self.kept
        keys = {name: (stream, first, places, v.strong, v.draw, v.preprocess) for name, v in views.items()}
        found = {name: kept.stacks[key] for name, key in keys.items() if key in kept.stacks}
        images, made = super()._stack(stream, first, places, {n: views[n] for n in views if n not in found})
        for name, pixels in made.items():
            assert isinstance(pixels, Tensor)
            found[name] = images, pixels
            if kept.size + pixels.nbytes <= BUDGET and not get_worker_info():
                kept.stacks[keys[name]], kept.size = found[name], kept.size + pixels.nbytes
        if len(shown := {tuple(own) for own, _ in found.values()}) != 1:  # no views, or a file has gone bad
            return super()._stack(stream, first, places, views)
        return list(shown.pop()), {name: found[name][1].clone() for name in views}
