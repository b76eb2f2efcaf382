"""A method that adds to another, which the recipe names as `method.base`."""

import inspect
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, get_type_hints

from torch import Tensor, nn

from vlssl.data.viewers import Use
from vlssl.methods.base import LABELLED, Method, Setup, Step, Targets, TextRows
from vlssl.runtime.errors import VlsslError

_OFFERS = [Use.PIXELS, Use.TEACHER, Use.SELECTED, Use.ALL, Use.EARLY]  # from the least to the most


class OnTop(Method):
    """Each hook calls the base's, so an override goes on with `super()`. Its `views` join the base's."""

    views = {}
    default_base: ClassVar[str] = "fixmatch"

    def __init__(self, setup: Setup, base: Method) -> None:
        super().__init__(setup)
        self.base = base
        self.teacher_decay = base.teacher_decay if self.teacher_decay is None else self.teacher_decay

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        return self.base.choose_targets(probs, step)

    def loss(self, logits: Tensor, targets: Targets, step: int) -> Tensor:
        return self.base.loss(logits, targets, step)

    def extra_losses(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        return self.base.extra_losses(logits, targets)

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        return self.base.further_losses(step, targets)

    def text_loss(self, rows: TextRows, step: Step) -> Tensor:
        return self.base.text_loss(rows, step)

    def statistics(self) -> dict[str, Tensor]:
        return self.base.statistics()

    def after_update(self) -> None:
        self.base.after_update()

    def predicting_head(self) -> nn.Linear | None:
        return self.base.predicting_head()


def overrides(method: Method, *hooks: str) -> bool:
    """Whether a method, or the base below it, has its own version of any of `hooks`."""
    plain = OnTop if isinstance(method, OnTop) else Method
    own = any(getattr(type(method), hook) is not getattr(plain, hook) for hook in hooks)
    return own or (isinstance(method, OnTop) and overrides(method.base, *hooks))


def recipe_keys(kind: type[Method]) -> dict[str, Any]:
    """The keyword-only arguments of a method's class, and of its base's, each as a type and a default."""
    hints = get_type_hints(kind.__init__, include_extras=True)
    return vars(kind).get("_keys") or {
        name: (hints.get(name, type(p.default)), ... if p.default is p.empty else p.default)
        for name, p in inspect.signature(kind.__init__).parameters.items()
        if p.kind is p.KEYWORD_ONLY
    }


def positional_arguments(kind: type[Method]) -> set[str]:
    """Those of `__init__` that have a default, and so were likely meant as keys."""
    signatures = [inspect.signature(vars(own)["__init__"]) for own in kind.__mro__ if "__init__" in vars(own)]
    arguments = [p for signature in signatures for p in signature.parameters.values()]
    return {p.name for p in arguments if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is not p.empty}


@cache
def stacked(top: type[OnTop], base: type[Method]) -> type[Method]:
    """`top` over `base`, as a class that is declared and built like any other method."""
    own, theirs = recipe_keys(top), recipe_keys(base)
    for key in own.keys() & theirs.keys():
        raise VlsslError(
            f"{top.__name__} and its base {base.__name__} both have the key method.{key}. "
            "Choose another method.base, or rename the key."
        )
    if top.select is not Method.select:
        raise VlsslError(f"{top.__name__}.select would never be called. Override choose_targets instead.")

    def build(self: OnTop, setup: Setup, **options: Any) -> None:
        below = base(setup, **{k: v for k, v in options.items() if k not in own and k != "base"})
        top.__init__(self, setup, below, **{k: v for k, v in options.items() if k in own})

    views = dict(base.views)
    for name, view in top.views.items():
        first = views.get(name, LABELLED if name == "labelled" else view)
        views[name] = replace(first, use=max(first.use, view.use, key=_OFFERS.index))
    declared = {name for kind in top.__mro__[: top.__mro__.index(OnTop)] for name in vars(kind)}
    taken = {"student_view", "default_weight", "gives_pseudo_labels"} - declared
    members = {name: getattr(base, name) for name in taken}
    members |= {"views": views, "needs_pixels": top.needs_pixels or base.needs_pixels, "__init__": build}
    members |= {"_keys": theirs | own | {"base": (str, top.default_base)}, "__module__": top.__module__}
    return type(top.__name__, (top,), members)
