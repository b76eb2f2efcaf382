"""Which images share a pass through the network, which are skipped, and what the processes gather."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.batches import Batch
from vlssl.data.viewers import WITH_GRADIENT, Use, View
from vlssl.methods.base import Seen, Targets
from vlssl.models.encoders.base import keep
from vlssl.models.network import Network
from vlssl.objective.draws import SharedDraws
from vlssl.objective.seen import SeenViews, undeclared
from vlssl.objective.token_edits import GRADIENT_STATISTICS, TokenEdits, gradient_statistics, score
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError


def _take(tensor: Tensor, rows: Tensor | None) -> Tensor:
    return tensor if rows is None else tensor[rows]


def _spread(part: Tensor, rows: Tensor | None, count: int) -> Tensor:
    """The global batch, from what a pass made of `rows` of this process's `count` images."""
    if rows is not None:
        part = part.new_zeros(count, part.shape[1]).index_copy(0, rows, part)
    return processes.gather(part)


class Passes:
    """One batch on its way through the model: `before_selection`, then `after_selection`. It is a `Step`.

    The images that are not skipped are rounded up to a multiple of `bucket`. With a bucket of None, none is
    skipped, so that every shape is fixed and nothing is read from the device.
    """

    def __init__(
        self,
        model: Network,
        batch: Batch,
        views: Mapping[str, View],
        edits: TokenEdits | None = None,
        bucket: int | None = 1,
        *,
        teacher: Network | None = None,
        guide_weak: bool = False,
    ) -> None:
        """With `guide_weak`, the weak view's one pass keeps a gradient, which only text guidance sees."""
        self.model, self.teacher, self.encoder = model, teacher or model, model.encoders[0]
        self.batch, self.number, self.edits = batch, batch.step, edits
        self.views = {**views, "weak": replace(views["weak"], use=Use.EARLY)} if guide_weak else views
        self.labels = processes.gather(batch.labels)
        self.index = processes.gather(batch.index) if len(batch.index) else batch.index
        self.made: dict[str, Seen] = {}
        self.seen = SeenViews(self.made, views, may_skip=bool(bucket))
        self.notes: dict[str, Any] = {}
        self.logged: dict[str, Tensor] = {}
        self._guide_weak, self._runs = guide_weak, list[Seen]()
        # Skipping would change BatchNorm's result.
        self._bucket = None if self.encoder.mixes_images else bucket
        self._draws = SharedDraws(batch).for_network if bucket else nullcontext
        self._tapped: tuple[Tensor, slice, Tensor]  # a pass's tokens, the strong view's span and its logits
        self._statistics_due = "labelled" in self._named(Use.PIXELS, Use.TEACHER)

    def before_selection(self) -> None:
        """The passes that targets are made from."""
        if "strong" in self._named(*WITH_GRADIENT):
            if self.encoder.mixes_images:  # BatchNorm sees all views as one batch
                self._pass(self._named(*WITH_GRADIENT, *[Use.TEACHER] * (self.teacher is self.model)))
            elif self._bucket is None and not self.edits:  # nothing will be skipped, so nothing need wait
                self._pass(self._named(*WITH_GRADIENT))
        self._pass(self._named(Use.EARLY))
        with torch.no_grad():
            self._pass(self._named(Use.TEACHER), model=self.teacher)

    def after_selection(self, targets: Targets) -> dict[str, Seen]:
        """Every view, and with token edits the strong view once more, as "edited"."""
        self.seen.weights = targets.weights
        rows = self._rows(targets.weights > 0) if len(self.index) else None
        if self._guide_weak and rows is not None and not len(rows):  # no gradient can reach it
            self.made["weak"] = Seen(*(tensor.detach() for tensor in self.made["weak"]))
        late = self._named(Use.SELECTED, Use.ALL)
        if self.edits or "strong" not in late:  # scoring tokens would go back through the labelled images too
            self._pass([name for name in late if name != "labelled"], rows)
        if self.edits:
            self._edited_pass(self.edits, targets, rows if self.views["strong"].use is Use.SELECTED else None)
        self._pass(self._named(Use.SELECTED, Use.ALL), rows)
        return self.made

    def results(self) -> list[Tensor]:
        """What has come out of the network from pixels that have no gradient of their own."""
        return [tensor for seen in (*self.made.values(), *self._runs) for tensor in seen]

    @property
    def labelled_index(self) -> Tensor:
        return processes.gather(self.batch.labelled_index)

    @property
    def pixel_scale(self) -> Tensor:
        return self.encoder.std

    def pixels(self, view: str) -> Tensor:
        if view not in self.views:
            raise undeclared(view, self.views)
        return processes.gather(self.batch.views[view]).to(self.encoder.mean.dtype)

    def run(self, pixels: Tensor, wanted: Tensor | None = None, *, teacher: bool = False) -> Seen:
        """A pass over pixels that a method made for the global batch, or over the `wanted` ones of them.

        If the labelled view has no pass with gradient, BatchNorm learns from the first such pass here.
        """
        model, count = self.teacher if teacher else self.model, len(pixels)
        if spare := -count % processes.count():
            pixels = torch.cat([pixels, *[pixels[-1:]] * spare])
        own, rows = processes.scatter(pixels), None if wanted is None else self._rows(wanted)
        with torch.set_grad_enabled(learning := torch.is_grad_enabled() and not teacher):
            features = self._features(model, _take(own, rows), learns=learning and self._statistics_due)
            seen = Seen(*(_spread(part, rows, len(own))[:count] for part in (features, model.head(features))))
        self._statistics_due &= not learning
        self._runs += [] if pixels.requires_grad else [seen]
        return seen

    def classify(self, features: Tensor) -> Tensor:
        return self.model.head(features)

    def activation_maps(self, view: str, classes: Tensor) -> Tensor:
        """Where in each image the evidence for its class lies: a map of its size that sums to 1.

        It is gradient times activation at the tokens: at a CNN's last stage, the class activation map.
        """
        pixels = self.batch.views[view]
        tokens: list[Tensor] = []
        with self.encoder.tokens_at(-1):
            logits = self.model.head(self._features(self.model, pixels, learns=False, tap=tokens))
        own = logits.gather(1, processes.own_rows(classes)[:, None])
        (gradient,) = torch.autograd.grad(own.sum(), tokens)
        evidence = (gradient * tokens[0].detach()).sum(3).nan_to_num().relu() + 1e-12
        maps = F.interpolate(evidence[:, None], pixels.shape[2:], mode="bilinear")[:, 0]
        return processes.gather(maps / maps.sum((1, 2), keepdim=True))

    def _named(self, *uses: Use) -> list[str]:
        """The views of these uses that have had no pass."""
        return [name for name, view in self.views.items() if view.use in uses and name not in self.made]

    def _rows(self, wanted: Tensor) -> Tensor | None:
        """Which of this process's images to run, or None for all. Those that only pad have weight 0."""
        if self._bucket is None:
            return None
        wanted = processes.own_rows(wanted)
        count = -(-int(wanted.sum()) // self._bucket) * self._bucket
        return wanted.byte().argsort(descending=True, stable=True)[:count] if count < len(wanted) else None

    def _features(
        self, model: Network, pixels: Tensor, *, learns: bool, tap: list[Tensor] | None = None
    ) -> Tensor:
        """`learns` lets BatchNorm's statistics move, and `tap` receives the tokens."""
        encoder = model.encoders[0]
        if not len(pixels):
            return encoder.mean.new_zeros(0, encoder.width)
        if len(pixels) == 1 and encoder.mixes_images:
            raise VlsslError("BatchNorm needs two images a pass on each process. Raise train.batch_size.")
        with self._draws(), nullcontext() if learns else encoder.statistics_untouched():
            return model.features([pixels], None if tap is None else partial(keep, tap))

    def _pass(self, names: list[str], rows: Tensor | None = None, model: Network | None = None) -> None:
        """One pass over these views. BatchNorm learns only beside the labelled images."""
        if not names:
            return
        model = model or self.model
        own = {name: rows if self.views[name].use is Use.SELECTED else None for name in names}
        pixels = [_take(self.batch.views[name], own[name]) for name in names]
        tokens: list[Tensor] | None = [] if self.edits and "strong" in names else None
        learns = "labelled" in names and self.views["labelled"].use is not Use.TEACHER
        features = self._features(model, torch.cat(pixels), learns=learns, tap=tokens)
        logits, start = model.head(features), 0
        for name, part in zip(names, pixels, strict=True):
            span, count = slice(start, start := start + len(part)), len(self.batch.views[name])
            self.made[name] = Seen(*(_spread(made[span], own[name], count) for made in (features, logits)))
            if tokens and name == "strong":
                self._tapped = tokens[0], span, logits[span]

    def _edited_pass(self, edits: TokenEdits, targets: Targets, rows: Tensor | None) -> None:
        """Score the strong views' tokens, edit them, and run the rest of the network on the result."""
        features = targets.weights.new_zeros(0, self.encoder.width)
        logits, norms = self.model.head(features), features.new_zeros(0, len(GRADIENT_STATISTICS))
        if rows is None or len(rows):
            tokens, span, plain = self._tapped
            labels = _take(processes.own_rows(targets.labels), rows)
            before = score(plain, tokens, labels, span)
            draws = {name: _take(draw, rows) for name, draw in self.batch.draws.items()}
            edited = edits(tokens[span], before.direction, **draws)
            with self._draws():
                features = self.model.adapt(self.encoder.from_tokens(edited.tokens))
            logits = self.model.head(features)
            if edits.log_gradients:
                norms = gradient_statistics(
                    tokens[span], edited, before, score(logits, edited.tokens, labels)
                )
        count = len(self.batch.index)
        self.made["edited"] = Seen(_spread(features, rows, count), _spread(logits, rows, count))
        if edits.log_gradients:
            means = targets.weights @ _spread(norms, rows, count) / targets.weights.sum().clamp_min(1e-12)
            self.logged |= zip(GRADIENT_STATISTICS, means, strict=True)
