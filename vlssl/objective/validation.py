"""The mistakes in a method that would otherwise lose a gradient or some state without a word."""

import inspect
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from numbers import Real
from types import CodeType
from typing import Any

import numpy as np
from torch import Generator, Tensor, nn

from vlssl.data.viewers import WITH_GRADIENT, Use, View
from vlssl.methods.base import Method, Targets
from vlssl.methods.on_top import OnTop, overrides
from vlssl.models.heads import LinearHead
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError

STEP_HOOKS = ("choose_targets", "further_losses", "text_loss")
_NEWER_HOOKS = (*STEP_HOOKS, "after_update", "predicting_head")
_OFTEN = 100
_MEMBERS = [name for name in vars(Method) if not name.startswith("_")]
_OF_ANY_MODULE = set(vars(nn.Module()))
_RUNS_OWN = ("step", "lr", "selected", "selected_accuracy", "selected_outside", "pseudo_label_accuracy")
_GENERATOR_STATES: dict[type, Callable[[Any], Any]] = {
    Generator: lambda own: own.get_state().tolist(),
    np.random.Generator: lambda own: own.bit_generator.state,
    np.random.RandomState: lambda own: own.get_state(),
    random.Random: lambda own: own.getstate(),
}


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(c) for c in code.co_consts if isinstance(c, CodeType)))


def require_setup(method: Method) -> None:
    """Before anything reads the method, because torch's own error would not name the cure."""
    if "_parameters" not in vars(method):
        raise VlsslError(f"The method {type(method).__name__} must call super().__init__(setup) in __init__.")


def _misspelt(method: Method) -> Iterator[tuple[str, str]]:
    """A member that is nearly one of the interface's, and that the class itself never uses."""
    kinds = [kind for kind in type(method).__mro__ if kind not in nn.Module.__mro__]
    members = [value for kind in kinds for value in vars(kind).values()]
    functions = [inspect.unwrap(value) for value in members if inspect.isfunction(value)]
    used = set(_MEMBERS).union(*(_names_in(function.__code__) for function in functions))
    for name in {name for kind in kinds for name in vars(kind)} - used:
        for near in get_close_matches(name, _MEMBERS, 1, 0.85) if name[0] != "_" else ():
            yield name, near
    if isinstance(method, OnTop):
        yield from _misspelt(method.base)


def _misdeclared(method: Method, guided: bool) -> Iterator[str]:
    views, student = method.views, method.student_view
    if not isinstance(views, Mapping) or not all(isinstance(view, View) for view in views.values()):
        yield "must declare its views as a dict from each name to a View."
        return
    for name, view in views.items():
        if name in ("edited", "dictionary") or name.startswith("teacher_"):
            yield f"names a view {name!r}, which vlssl uses itself. Rename it."
        if name == "labelled" and not view.labelled:
            yield "must declare the view 'labelled' with labelled=True."
        if view.labelled and view.use is Use.SELECTED:
            yield f"has the labelled view {name!r} as Use.SELECTED, but none is selected. Use Use.ALL."
    weak = views.get("weak", View(Use.PIXELS))
    if method.uses_pool() and (weak.labelled or weak.use not in (Use.TEACHER, Use.EARLY)):
        yield "needs an unlabelled view 'weak', with Use.TEACHER or Use.EARLY, to take probabilities from."
    trained = views.get(student or "", View(Use.PIXELS))
    if student and (trained.labelled or trained.use not in WITH_GRADIENT):
        yield f"has student_view {student!r}, which must be an unlabelled view with a gradient, or None."
    if not student and overrides(method, "loss", "extra_losses"):
        yield "has no student_view, so loss and extra_losses would never be called. Use further_losses."
    if not guided and overrides(method, "text_loss"):
        yield "has a text_loss, which only guidance calls. Set guidance=on."
    head = method.predicting_head()
    if head is not None and not (isinstance(head, LinearHead) and head in method.modules()):
        yield "must make its predicting_head with setup.new_head(), and keep it as an attribute."


def _mark(value: Any, depth: int = 2) -> Any:
    """Something that differs once `value` has changed, found without reading from the device."""
    if isinstance(value, Tensor):
        return id(value), value._version
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if state := _GENERATOR_STATES.get(type(value)):
        return hash(repr(state(value)))
    if isinstance(value, list | tuple | deque | set | dict) and depth:
        return [_mark(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value)]
    return repr(value) if isinstance(value, int | float | str | np.number) else id(value)


def _unsaved_state(method: Method) -> dict[str, Any]:
    """What a checkpoint cannot bring back: plain attributes, and which buffers there are of what shape."""
    state = {name: buffer.shape for name, buffer in method.named_buffers()}
    for path, module in method.named_modules():
        plain = vars(module).keys() - _OF_ANY_MODULE
        state |= {f"{path}.{name}".lstrip("."): _mark(vars(module)[name]) for name in plain}
    return state


def _parameters_behind(terms: Iterable[Tensor], passes: Iterable[Tensor]) -> set[Tensor]:
    """Those that the terms depend on, as far back as the network's passes."""
    met: set[Any] = {None, *(made.grad_fn for made in passes)}
    found, waiting = set[Tensor](terms), [term.grad_fn for term in terms]
    while waiting:
        node: Any = waiting.pop()
        if node not in met:
            met.add(node)
            found.update([node.variable] if hasattr(node, "variable") else [])
            waiting += [before for before, _ in node.next_functions]
    return {tensor for tensor in found if isinstance(tensor, nn.Parameter) and tensor.requires_grad}


class Checks:
    """Each check raises a VlsslError that names the method and the cure.

    A method that keeps to the hooks of the first release trained despite some of these, so it gets a warning.
    """

    def __init__(self, method: Method, guided: bool, optimised: Iterable[nn.Parameter]) -> None:
        self._method, self._optimised, self._said = method, set(optimised), set[str]()
        self._lenient = not (isinstance(method, OnTop) or overrides(method, *_NEWER_HOOKS))
        self._start, self._updates = dict[str, Any](), 0
        for name, near in _misspelt(method):
            fault = f"has {name}, which nothing uses. Did you mean {near!r}?"
            self._refuse(fault, once_worked=near not in _NEWER_HOOKS)
        for fault in _misdeclared(method, guided):
            self._refuse(fault)

    def _refuse(self, fault: str, *, once_worked: bool = False) -> None:
        message = f"The method {type(self._method).__name__} {fault}"
        if not (once_worked and self._lenient):
            raise VlsslError(message)
        if message not in self._said:
            self._said.add(message)
            warn(message)

    def begin(self) -> None:
        """Note the method's state, once it is on its device and before any hook has run."""
        self._start = self._start or _unsaved_state(self._method)

    def state(self) -> None:
        """After each update at first. Later it is rarely, since a large list takes long to compare."""
        self._updates += 1
        if not self._start or (self._updates > _OFTEN and self._updates % _OFTEN):
            return
        for name, mark in _unsaved_state(self._method).items():
            if self._start.get(name) != mark:
                self._refuse(
                    f"changes {name}, which a resumed run would lose. Keep state in a buffer of fixed shape, "
                    "registered in __init__, and what lasts for one step in step.notes. Draw random numbers "
                    "from the global generators.",
                    once_worked=True,
                )
        for name, buffer in self._method.named_buffers():
            if buffer.requires_grad:
                self._refuse(f"has put a gradient into the buffer {name}. Detach it first.", once_worked=True)

    def targets(self, targets: Any, probs: Tensor) -> Targets:
        shapes = [getattr(part, "shape", None) for part in targets] if isinstance(targets, Targets) else []
        if shapes[:2] != [probs.shape[:1]] * 2 or shapes[2] not in (None, probs.shape):
            self._refuse(
                f"must give Targets with a label and a weight for each of the {len(probs)} images, and any "
                f"soft target as {len(probs)} × {probs.shape[1]}.",
                once_worked=bool(shapes),
            )
        return targets

    def terms(self, hook: str, terms: Any, taken: Iterable[str] = ()) -> dict[str, Tensor]:
        """A constant 0 passes, as a way to say that a term is off."""
        if not isinstance(terms, Mapping):
            self._refuse(f"must return a dict of named terms from {hook}.")
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.ndim:
                self._refuse(f"must give one number, as a tensor, for the term {name!r} of {hook}.")
            if name in taken:
                self._refuse(f"has a second term called {name!r} in {hook}. Rename it.", once_worked=True)
            if not term.requires_grad and term.abs() > 0:
                self._refuse(
                    f"gives the term {name!r} in {hook} no gradient, so it would teach nothing. Views with "
                    "Use.TEACHER, the work of choose_targets and a frozen encoder's features have none. "
                    "To log a number, use statistics.",
                    once_worked=hook == "extra_losses",
                )
        return dict(terms)

    def statistics(self, given: Any, logged: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The method's numbers as tensors, to go beside those that are `logged` already."""
        if not isinstance(given, Mapping):
            self._refuse("must return a dict of named numbers from statistics.")
        found = {}
        for name, value in given.items():
            if name in logged or name in _RUNS_OWN:
                self._refuse(f"has a statistic {name!r}, which vlssl logs. Rename it.", once_worked=True)
            elif isinstance(value, Real):
                found[name] = logged["loss"].new_tensor(float(value))
            elif isinstance(value, Tensor) and not value.ndim:
                found[name] = value
            else:
                self._refuse(f"must give one number for the statistic {name!r}.")
        return found

    def losses(self, losses: dict[str, Tensor], passes: Iterable[Tensor]) -> None:
        if "labelled" not in losses:
            self._refuse(
                "gives the view 'labelled' no gradient, so it needs a term 'labelled' in further_losses."
            )
        reached = _parameters_behind(list(losses.values()), passes)
        for stray in reached - self._optimised:
            self._refuse(
                f"uses a parameter of shape {list(stray.shape)} that the optimiser does not have. Make it in "
                "__init__, as an attribute or within an nn.ModuleList.",
                once_worked=True,
            )
        for name, parameter in self._method.named_parameters():
            if parameter.requires_grad and parameter not in reached:
                self._refuse(
                    f"leaves {name} out of every loss, so it would not learn. Freeze it, use it outside "
                    "choose_targets, or multiply its term by 0 while that is off.",
                    once_worked=True,
                )
