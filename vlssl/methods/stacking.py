"""A method that adds to another, which the recipe names as `method.base`."""

import inspect
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, get_type_hints

from torch import Tensor, nn

from vlssl.data.view_makers import Use, View
from vlssl.methods.base import LABELLED, Method, Setup, Step, Targets, TextRows
from vlssl.runtime.errors import VlsslError

# A view that two methods declare gets the use that comes later here, which serves both.
_USES_BY_STRENGTH = [Use.PIXELS, Use.TEACHER, Use.SELECTED, Use.ALL, Use.EARLY]
_INHERITED_FROM_BASE = {"student_view", "default_weight", "gives_pseudo_labels"}  # unless the top sets them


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
    interface = OnTop if isinstance(method, OnTop) else Method
    if any(getattr(type(method), hook) is not getattr(interface, hook) for hook in hooks):
        return True
    return isinstance(method, OnTop) and overrides(method.base, *hooks)


def recipe_keys(kind: type[Method]) -> dict[str, Any]:
    """The keyword-only arguments of a method's class, and of its base's, as pydantic's (type, default)."""
    if "_keys" in vars(kind):  # `stacked` made the class
        return vars(kind)["_keys"]
    hints = get_type_hints(kind.__init__, include_extras=True)
    keys = {}
    for name, argument in inspect.signature(kind.__init__).parameters.items():
        if argument.kind is argument.KEYWORD_ONLY:
            default = ... if argument.default is argument.empty else argument.default
            keys[name] = (hints.get(name, type(argument.default)), default)
    return keys


def positional_arguments(kind: type[Method]) -> set[str]:
    """The positional arguments of `__init__` that have a default, and so were likely meant as keys."""
    names = set()
    for cls in kind.__mro__:
        if "__init__" not in vars(cls):
            continue
        for name, argument in inspect.signature(vars(cls)["__init__"]).parameters.items():
            if argument.kind is argument.POSITIONAL_OR_KEYWORD and argument.default is not argument.empty:
                names.add(name)
    return names


def _joint_views(top: type[OnTop], base: type[Method]) -> dict[str, View]:
    views = dict(base.views)
    for name, view in top.views.items():
        base_view = views.get(name, LABELLED if name == "labelled" else view)
        views[name] = replace(base_view, use=max(base_view.use, view.use, key=_USES_BY_STRENGTH.index))
    return views


@cache
def stacked(top: type[OnTop], base: type[Method]) -> type[Method]:
    """A subclass of `top` that builds its `base` too, and so is declared and built like any other method."""
    top_keys = recipe_keys(top)
    base_keys = recipe_keys(base)
    shared_keys = top_keys.keys() & base_keys.keys()
    if shared_keys:
        raise VlsslError(
            f"{top.__name__} and its base {base.__name__} both have the key method.{min(shared_keys)}. "
            "Choose another method.base, or rename the key."
        )
    if top.select is not Method.select:
        raise VlsslError(f"{top.__name__}.select would never be called. Override choose_targets instead.")

    def build(self: OnTop, setup: Setup, **options: Any) -> None:
        options.pop("base", None)
        top_options = {key: options.pop(key) for key in top_keys if key in options}
        top.__init__(self, setup, base(setup, **options), **top_options)

    declared: set[str] = set()
    for cls in top.__mro__[: top.__mro__.index(OnTop)]:
        declared.update(vars(cls))
    members = {name: getattr(base, name) for name in _INHERITED_FROM_BASE - declared}
    members |= {
        "views": _joint_views(top, base),
        "needs_pixels": top.needs_pixels or base.needs_pixels,
        "_keys": base_keys | top_keys | {"base": (str, top.default_base)},
        "__init__": build,
        "__module__": top.__module__,
    }
    return type(top.__name__, (top,), members)
