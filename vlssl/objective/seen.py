"""The passes' results as a method reads them: the same for every encoder, teacher and way of skipping."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from vlssl.data.viewers import Use, View
from vlssl.methods.base import Seen
from vlssl.runtime.errors import VlsslError, did_you_mean


class NoSuchView(VlsslError, KeyError):
    """It is a KeyError too, so that `in` and `get` work."""

    __str__ = Exception.__str__


def undeclared(name: str, views: Mapping[str, View]) -> NoSuchView:
    if name == "weak":
        return NoSuchView("Under a frozen teacher, a method that reads 'weak' needs reads_weak_view = True.")
    return NoSuchView(
        f"The method reads the view {name!r}, which is not in its views. {did_you_mean(name, views)}"
    )


class SeenViews(Mapping[str, Seen]):
    """`made` may hold a pass early, or with a gradient that the view was not promised. Neither shows here."""

    def __init__(self, made: dict[str, Seen], views: Mapping[str, View], may_skip: bool) -> None:
        self._made, self._views, self._may_skip = made, views, may_skip
        self.weights: Tensor | None = None  # from the selection on

    def __iter__(self) -> Iterator[str]:
        ready = [Use.TEACHER, Use.EARLY] + ([] if self.weights is None else [Use.SELECTED, Use.ALL])
        return (name for name, view in self._views.items() if view.use in ready)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Seen:
        if name not in self._views:
            raise undeclared(name, self._views)
        use = self._views[name].use
        if name not in list(iter(self)):
            when = "no pass" if use is Use.PIXELS else "its pass only after choose_targets"
            raise NoSuchView(
                f"The method reads the view {name!r}, which as Use.{use.name} gets {when}. "
                "Declare it with Use.EARLY, or with Use.TEACHER if it needs no gradient."
            )
        features, logits = self._made[name]
        if use is Use.TEACHER:
            return Seen(features.detach(), logits.detach())
        if use is Use.SELECTED and self._may_skip and self.weights is not None and not self.weights.all():
            if not features.requires_grad:  # the way back to the head then leads past the guard
                features = features + 0 * logits[:, :1]
            return Seen(*(_guarded(rows, self.weights == 0, name) for rows in (features, logits)))
        return Seen(features, logits)


def _guarded(rows: Tensor, skipped: Tensor, name: str) -> Tensor:
    def check(gradient: Tensor) -> None:
        if (gradient[skipped].abs() > 0).any():
            raise VlsslError(
                f"A loss depends on images of weight 0 in the view {name!r}, and as Use.SELECTED those get "
                "no pass. Declare it with Use.ALL, or multiply each image's term by targets.weights."
            )

    rows = rows.view_as(rows)
    if rows.requires_grad:
        rows.register_hook(check)
    return rows
