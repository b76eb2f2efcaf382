"""The forward passes of one batch: which views share a pass, which images are skipped, what is gathered."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vlssl.data.batches import Batch
from vlssl.data.view_makers import WITH_GRADIENT, Use, View
from vlssl.methods.base import Seen, Targets
from vlssl.models.encoders.base import keep
from vlssl.models.network import Network
from vlssl.objective.seeding import SharedGenerators
from vlssl.objective.token_edits import GRADIENT_STATISTICS, TokenEdits, gradient_statistics, score
from vlssl.objective.view_outputs import ViewOutputs, undeclared_view
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError

_EPSILON = 1e-12  # keeps a sum of zeros from being divided by


def _take(tensor: Tensor, rows: Tensor | None) -> Tensor:
    """The given rows, or all of them for None."""
    return tensor if rows is None else tensor[rows]


def _to_global_batch(output: Tensor, rows: Tensor | None, count: int) -> Tensor:
    """Gather `output`, which covers `rows` of this process's `count` images. Skipped images get zeros."""
    if rows is not None:
        output = output.new_zeros(count, output.shape[1]).index_copy(0, rows, output)
    return processes.gather(output)


class _StrongPass(NamedTuple):
    """What the token edits need from the pass that held the strong view."""

    tokens: Tensor  # of every view in that pass
    span: slice  # where the strong view lies among them
    logits: Tensor  # of the strong view


class ForwardPasses:
    """One batch on its way through the model: call `before_selection`, then `after_selection`.

    This is the `Step` that a method's hooks are given.

    Args:
        model: The student.
        batch: This process's part of the batch.
        views: The views that the batch holds, each with the pass that it is to get.
        edits: With these, the strong view gets a second pass from edited tokens, named "edited".
        bucket: Rejected images are skipped, and the count of the others is rounded up to a multiple of this.
            With None, no image is skipped, so every shape is fixed and nothing is read from the device.
        teacher: The network for `Use.TEACHER` views, if it is not the student.
        weak_with_gradient: Whether the weak view's pass keeps a gradient, which only text guidance sees.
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
        weak_with_gradient: bool = False,
    ) -> None:
        self.model = model
        self.teacher = teacher or model
        self.encoder = model.encoders[0]
        self.edits = edits
        self.views = dict(views)
        if weak_with_gradient:
            self.views["weak"] = replace(views["weak"], use=Use.EARLY)

        self.batch = batch
        self.number = batch.step
        self.labels = processes.gather(batch.labels)
        self.index = processes.gather(batch.index) if len(batch.index) else batch.index
        self.outputs: dict[str, Seen] = {}
        self.seen = ViewOutputs(self.outputs, views, may_skip=bool(bucket))
        self.notes: dict[str, Any] = {}
        self.logged: dict[str, Tensor] = {}

        self._weak_with_gradient = weak_with_gradient
        self._run_outputs: list[Seen] = []
        self._strong_pass: _StrongPass
        self._bucket = None if self.encoder.mixes_images else bucket  # skipping would change BatchNorm
        self._network_randomness = SharedGenerators(batch).for_network if bucket else nullcontext
        self._batch_norm_awaits_run = "labelled" in self._pending(Use.PIXELS, Use.TEACHER)

    def before_selection(self) -> None:
        """Run the passes that the targets are made from."""
        with_gradient = self._pending(*WITH_GRADIENT)
        if "strong" in with_gradient and self.encoder.mixes_images:
            # BatchNorm sees all of the student's views as one batch, as in USB.
            teaches_itself = self.teacher is self.model
            self._forward(self._pending(*WITH_GRADIENT, Use.TEACHER) if teaches_itself else with_gradient)
        elif "strong" in with_gradient and self._bucket is None and not self.edits:
            self._forward(with_gradient)  # nothing will be skipped, so nothing need wait for the targets
        self._forward(self._pending(Use.EARLY))
        with torch.no_grad():
            self._forward(self._pending(Use.TEACHER), model=self.teacher)

    def after_selection(self, targets: Targets) -> None:
        """Run the remaining passes. A `Use.SELECTED` view skips the images that `targets` gives no weight."""
        self.seen.weights = targets.weights
        rows = self._rows_to_run(targets.weights > 0) if len(self.index) else None
        if self._weak_with_gradient and rows is not None and not len(rows):  # saves a backward pass
            features, logits = self.outputs["weak"]
            self.outputs["weak"] = Seen(features.detach(), logits.detach())

        pending = self._pending(Use.SELECTED, Use.ALL)
        # The labelled images share only the strong view's pass, and not even that under token edits, where
        # scoring the tokens would run backward through them too.
        if self.edits or "strong" not in pending:
            self._forward([name for name in pending if name != "labelled"], rows)
        if self.edits:
            strong_rows = rows if self.views["strong"].use is Use.SELECTED else None
            self._forward_edited(self.edits, targets, strong_rows)
        self._forward(self._pending(Use.SELECTED, Use.ALL), rows)

    def network_outputs(self) -> list[Tensor]:
        """Every output of the network so far, except those from pixels that themselves have a gradient."""
        outputs = [*self.outputs.values(), *self._run_outputs]
        return [output.features for output in outputs] + [output.logits for output in outputs]

    # The rest of `Step`. "Global" means gathered from all the processes of a distributed run.

    @property
    def labelled_index(self) -> Tensor:
        """The labelled images' indices (images,) in `Setup.labels`."""
        return processes.gather(self.batch.labelled_index)

    @property
    def pixel_scale(self) -> Tensor:
        """The standard deviation that the encoder divides each channel's pixels by."""
        return self.encoder.std

    def pixels(self, view: str) -> Tensor:
        """The global batch of `view`: (images, 3, size, size) from 0 to 255, or cached (images, width)."""
        if view not in self.views:
            raise undeclared_view(view, self.views)
        return processes.gather(self.batch.views[view]).to(self.encoder.mean.dtype)

    def run(self, pixels: Tensor, wanted: Tensor | None = None, *, teacher: bool = False) -> Seen:
        """One more forward pass, over pixels that a method has made, such as MixUp's.

        Args:
            pixels: The global batch, shaped as `pixels` gives it. Each process runs its share. A gradient
                reaches back to these pixels.
            wanted: A mask (images,) of those that need a pass. Any that are skipped give zeros.
            teacher: Whether to run without gradient, and through the averaged teacher if there is one.

        Returns:
            The features (images, width) and the logits (images, classes) of the global batch.
        """
        model = self.teacher if teacher else self.model
        count = len(pixels)
        padding = -count % processes.count()
        if padding:  # each process needs equally many images
            pixels = torch.cat([pixels] + [pixels[-1:]] * padding)
        local_pixels = processes.scatter(pixels)
        rows = None if wanted is None else self._rows_to_run(wanted)

        with_gradient = torch.is_grad_enabled() and not teacher
        updates_batch_norm = with_gradient and self._batch_norm_awaits_run
        with torch.set_grad_enabled(with_gradient):
            features = self._features(model, _take(local_pixels, rows), updates_batch_norm=updates_batch_norm)
            logits = model.head(features)
            output = Seen(
                _to_global_batch(features, rows, len(local_pixels))[:count],
                _to_global_batch(logits, rows, len(local_pixels))[:count],
            )
        if with_gradient:
            self._batch_norm_awaits_run = False
        if not pixels.requires_grad:
            self._run_outputs.append(output)
        return output

    def classify(self, features: Tensor) -> Tensor:
        """The head's logits (images, classes) for `features` (images, width)."""
        return self.model.head(features)

    def activation_maps(self, view: str, classes: Tensor) -> Tensor:
        """Where each image of `view` shows its class in `classes` (images,).

        With t the encoder's last tokens (images, rows, columns, width) and z the class's logit, a map is
        relu(Σ_width t · ∂z/∂t), enlarged to the image. For a CNN with average pooling that is the class
        activation map (Zhou et al., 2016).

        Returns:
            The global batch's maps (images, height, width), each of which sums to 1.
        """
        pixels = self.batch.views[view]
        tokens: list[Tensor] = []
        with self.encoder.tokens_at(-1):
            features = self._features(self.model, pixels, updates_batch_norm=False, tokens=tokens)
            logits = self.model.head(features)
        class_logits = logits.gather(1, processes.local_rows(classes)[:, None])
        (gradient,) = torch.autograd.grad(class_logits.sum(), tokens)
        evidence = (gradient * tokens[0].detach()).sum(3).nan_to_num().relu() + _EPSILON
        maps = F.interpolate(evidence[:, None], pixels.shape[2:], mode="bilinear")[:, 0]
        return processes.gather(maps / maps.sum((1, 2), keepdim=True))

    def _pending(self, *uses: Use) -> list[str]:
        """The views of these uses that have not had their pass."""
        return [name for name, view in self.views.items() if view.use in uses and name not in self.outputs]

    def _rows_to_run(self, wanted: Tensor) -> Tensor | None:
        """This process's rows that the global mask `wanted` marks, padded to the bucket. None is all rows."""
        if self._bucket is None:
            return None
        wanted = processes.local_rows(wanted)
        count = math.ceil(int(wanted.sum()) / self._bucket) * self._bucket
        if count >= len(wanted):
            return None
        return wanted.byte().argsort(descending=True, stable=True)[:count]

    def _features(
        self, model: Network, pixels: Tensor, *, updates_batch_norm: bool, tokens: list[Tensor] | None = None
    ) -> Tensor:
        """The features (images, width) of `pixels`. The encoder's tokens are appended to `tokens`."""
        encoder = model.encoders[0]
        if not len(pixels):
            return encoder.mean.new_zeros(0, encoder.width)
        if len(pixels) == 1 and encoder.mixes_images:
            raise VlsslError(
                "BatchNorm needs two images in each process's forward pass. Raise train.batch_size."
            )
        batch_norm = nullcontext() if updates_batch_norm else encoder.statistics_untouched()
        with self._network_randomness(), batch_norm:
            return model.features([pixels], None if tokens is None else partial(keep, tokens))

    def _forward(self, names: list[str], rows: Tensor | None = None, model: Network | None = None) -> None:
        """One pass over these views together. BatchNorm's statistics move only beside the labelled images."""
        if not names:
            return
        model = model or self.model
        rows_of = {name: rows if self.views[name].use is Use.SELECTED else None for name in names}
        pixels = [_take(self.batch.views[name], rows_of[name]) for name in names]
        tokens: list[Tensor] | None = [] if self.edits and "strong" in names else None
        updates_batch_norm = "labelled" in names and self.views["labelled"].use is not Use.TEACHER
        features = self._features(
            model, torch.cat(pixels), updates_batch_norm=updates_batch_norm, tokens=tokens
        )
        logits = model.head(features)

        start = 0
        for name, view_pixels in zip(names, pixels, strict=True):
            span = slice(start, start + len(view_pixels))
            start = span.stop
            count = len(self.batch.views[name])
            self.outputs[name] = Seen(
                _to_global_batch(features[span], rows_of[name], count),
                _to_global_batch(logits[span], rows_of[name], count),
            )
            if tokens and name == "strong":
                self._strong_pass = _StrongPass(tokens[0], span, logits[span])

    def _forward_edited(self, edits: TokenEdits, targets: Targets, rows: Tensor | None) -> None:
        """Score the strong view's tokens, edit them, and run the rest of the network on the result."""
        features = targets.weights.new_zeros(0, self.encoder.width)
        logits = self.model.head(features)
        statistics = features.new_zeros(0, len(GRADIENT_STATISTICS))
        if rows is None or len(rows):
            tokens, span, plain_logits = self._strong_pass
            labels = _take(processes.local_rows(targets.labels), rows)
            plain_score = score(plain_logits, tokens, labels, span)
            draws = {name: _take(draw, rows) for name, draw in self.batch.draws.items()}
            edited = edits(tokens[span], plain_score.direction, **draws)
            with self._network_randomness():
                features = self.model.adapt(self.encoder.from_tokens(edited.tokens))
            logits = self.model.head(features)
            if edits.log_gradients:
                edited_score = score(logits, edited.tokens, labels)
                statistics = gradient_statistics(tokens[span], edited, plain_score, edited_score)

        count = len(self.batch.index)
        self.outputs["edited"] = Seen(
            _to_global_batch(features, rows, count), _to_global_batch(logits, rows, count)
        )
        if edits.log_gradients:
            totals = targets.weights @ _to_global_batch(statistics, rows, count)
            means = totals / targets.weights.sum().clamp_min(_EPSILON)
            self.logged |= zip(GRADIENT_STATISTICS, means, strict=True)
