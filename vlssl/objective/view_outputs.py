"""`step.seen`: the network's output for each view, as a method may read it."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from vlssl.data.view_makers import Use, View
from vlssl.methods.base import Seen
from vlssl.runtime.errors import VlsslError, did_you_mean


class NoSuchView(VlsslError, KeyError):
    """It is a KeyError too, so that `in` and `get` work."""

    __str__ = Exception.__str__


def undeclared_view(name: str, views: Mapping[str, View]) -> NoSuchView:
    if name == "weak":
        return NoSuchView("Under a frozen teacher, a method that reads 'weak' needs reads_weak_view = True.")
    return NoSuchView(
        f"The method reads the view {name!r}, which is not in its views. {did_you_mean(name, views)}"
    )


class ViewOutputs(Mapping[str, Seen]):
    """Shows each view exactly as its `Use` promises.

    For some encoders a pass runs earlier than declared, or with a gradient that was not asked for. Hiding
    that makes a method behave alike with every encoder and teacher.

    Args:
        outputs: The passes' results so far. The caller keeps adding to it.
        views: The views as the method declared them.
        may_skip: Whether images of weight 0 may be left out of a `Use.SELECTED` pass.
    """

    def __init__(self, outputs: dict[str, Seen], views: Mapping[str, View], may_skip: bool) -> None:
        self._outputs = outputs
        self._views = views
        self._may_skip = may_skip
        self.weights: Tensor | None = None  # the targets' weights, once they are chosen

    def _available(self) -> list[str]:
        uses = [Use.TEACHER, Use.EARLY]
        if self.weights is not None:
            uses += [Use.SELECTED, Use.ALL]
        return [name for name, view in self._views.items() if view.use in uses]

    def __iter__(self) -> Iterator[str]:
        return iter(self._available())

    def __len__(self) -> int:
        return len(self._available())

    def __getitem__(self, name: str) -> Seen:
        if name not in self._views:
            raise undeclared_view(name, self._views)
        use = self._views[name].use
        if name not in self._available():
            when = "no pass" if use is Use.PIXELS else "its pass only after choose_targets"
            raise NoSuchView(
                f"The method reads the view {name!r}, which as Use.{use.name} gets {when}. "
                "Declare it with Use.EARLY, or with Use.TEACHER if it needs no gradient."
            )
        features, logits = self._outputs[name]
        if use is Use.TEACHER:
            return Seen(features.detach(), logits.detach())
        if use is Use.SELECTED and self._may_skip and self.weights is not None and not self.weights.all():
            if not features.requires_grad:  # a frozen encoder's features need a gradient to be guarded
                features = features + 0 * logits[:, :1]
            skipped = self.weights == 0
            return Seen(_guard_skipped(features, skipped, name), _guard_skipped(logits, skipped, name))
        return Seen(features, logits)


def _guard_skipped(rows: Tensor, skipped: Tensor, view: str) -> Tensor:
    """`rows`, whose backward pass fails if a gradient reaches a row that the mask `skipped` marks."""

    def check(gradient: Tensor) -> None:
        if (gradient[skipped].abs() > 0).any():
            raise VlsslError(
                f"A loss depends on images of weight 0 in the view {view!r}, and as Use.SELECTED those get "
                "no pass. Declare it with Use.ALL, or multiply each image's term by targets.weights."
            )

    rows = rows.view_as(rows)
    if rows.requires_grad:
        rows.register_hook(check)
    return rows
