"""A wrapper around a user's method that refuses mistakes which would silently lose a gradient or state."""

import inspect
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from numbers import Real
from types import CodeType
from typing import Any, NoReturn

import numpy as np
from torch import Generator, Tensor, nn

from vlssl.data.view_makers import WITH_GRADIENT, Use, View
from vlssl.methods.base import Method, Targets, TextRows
from vlssl.methods.stacking import OnTop, overrides
from vlssl.models.heads import LinearHead
from vlssl.objective.forward_passes import ForwardPasses
from vlssl.runtime.errors import VlsslError

STATE_CHECK_INTERVAL = 100  # the state is checked after each of this many updates, and then this rarely
MISSPELLING_SIMILARITY = 0.85  # difflib's ratio, from which an unused name is taken for a misspelt hook
_INTERFACE = [name for name in vars(Method) if not name.startswith("_")]
_MODULE_ATTRIBUTES = set(vars(nn.Module()))
_GUIDANCE_TERMS = ("contrastive", "teds")
_RESERVED_STATISTICS = {
    "loss",
    "step",
    "lr",
    "selected",
    "selected_accuracy",
    "selected_outside",
    "pseudo_label_accuracy",
}
_GENERATOR_STATES: dict[type, Callable[[Any], Any]] = {
    Generator: lambda rng: rng.get_state().tolist(),
    np.random.Generator: lambda rng: rng.bit_generator.state,
    np.random.RandomState: lambda rng: rng.get_state(),
    random.Random: lambda rng: rng.getstate(),
}


def is_shipped(method: Method) -> bool:
    """Whether all of a method's code is part of vlssl, and so is covered by its tests."""
    if not type(method).__module__.startswith("vlssl.methods."):
        return False
    return is_shipped(method.base) if isinstance(method, OnTop) else True


class CheckedMethod:
    """Has a method's hooks, and checks what each returns. An error names the method and the cure.

    It is no module, so a checkpoint has the same keys with and without it.

    Args:
        method: The user's method.
        model: The student.
        guidance: The text guidance, if it is on.
    """

    def __init__(self, method: Method, model: nn.Module, guidance: nn.Module | None) -> None:
        self._method = method
        if "_parameters" not in vars(method):  # torch's error for this would not name the cure
            self._refuse("must call super().__init__(setup) in __init__.")
        for fault in (*_misspelt_members(method), *_faulty_declarations(method, bool(guidance))):
            self._refuse(fault)

        self.student_view = method.student_view
        self._is_guided = bool(guidance)
        self._optimised = {*method.parameters(), *model.parameters()}
        self._optimised |= set(guidance.parameters()) if guidance else set()
        self._initial_state: dict[str, Any] = {}
        self._updates = 0
        # Of the present batch:
        self._step: ForwardPasses
        self._terms: dict[str, Tensor] = {}

    def choose_targets(self, probs: Tensor, step: ForwardPasses) -> Targets:
        self._remember_state()
        targets = self._method.choose_targets(probs, step)
        if not _has_shapes(targets, probs):
            images, classes = probs.shape
            self._refuse(
                f"must give Targets with a label and a weight for each of the {images} images, and any "
                f"soft target as {images} × {classes}."
            )
        return targets

    def loss(self, logits: Tensor, targets: Targets, step: int) -> Tensor:
        loss = self._method.loss(logits, targets, step)
        self._accept_term("loss", "unlabelled", loss)
        return loss

    def extra_losses(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        terms = self._method.extra_losses(logits, targets)
        return self._accept_terms("extra_losses", terms, taken={"labelled", *self._terms})

    def further_losses(self, step: ForwardPasses, targets: Targets) -> dict[str, Tensor]:
        self._remember_state()  # this is the first hook of a method without unlabelled images
        self._step = step
        terms = self._method.further_losses(step, targets)
        terms = self._accept_terms("further_losses", terms, taken=set(self._terms))
        if step.views["labelled"].use not in WITH_GRADIENT and "labelled" not in terms:
            self._refuse(
                "gives the view 'labelled' no gradient, so it needs a term 'labelled' in further_losses."
            )
        return terms

    def text_loss(self, rows: TextRows, step: ForwardPasses) -> Tensor:
        loss = self._method.text_loss(rows, step)
        self._accept_term("text_loss", "contrastive", loss)
        return loss

    def statistics(self) -> dict[str, Tensor]:
        """This is a batch's last hook, so it also checks the batch's terms together."""
        terms = self._terms
        self._terms = {}
        self._check_parameters(terms.values())

        statistics = self._method.statistics()
        if not isinstance(statistics, Mapping):
            self._refuse("must return a dict of named numbers from statistics.")
        taken = {*_RESERVED_STATISTICS, *self._step.logged, "loss_labelled"}
        taken |= {f"loss_{name}" for name in terms}
        taken |= (
            {"loss_teds", "loss_geometry", "text_cosine", "text_correlation"} if self._is_guided else set()
        )
        tensors = {}
        for name, value in statistics.items():
            if name in taken:
                self._refuse(f"has a statistic {name!r}, which vlssl logs. Rename it.")
            if isinstance(value, Real):
                value = self._step.encoder.mean.new_tensor(float(value))
            if not isinstance(value, Tensor) or value.ndim:
                self._refuse(f"must give one number for the statistic {name!r}.")
            tensors[name] = value
        return tensors

    def after_update(self) -> None:
        self._method.after_update()
        self._updates += 1
        # A large list takes long to compare, so most later updates go unchecked.
        if self._updates <= STATE_CHECK_INTERVAL or self._updates % STATE_CHECK_INTERVAL == 0:
            self._check_state()

    def _refuse(self, fault: str) -> NoReturn:
        raise VlsslError(f"The method {type(self._method).__name__} {fault}")

    def _accept_terms(self, hook: str, terms: Any, taken: set[str]) -> dict[str, Tensor]:
        if not isinstance(terms, Mapping):
            self._refuse(f"must return a dict of named terms from {hook}.")
        for name, term in terms.items():
            if name in taken or (self._is_guided and name in _GUIDANCE_TERMS):
                self._refuse(f"has a second term called {name!r} in {hook}. Rename it.")
            self._accept_term(hook, name, term)
        return dict(terms)

    def _accept_term(self, hook: str, name: str, term: Any) -> None:
        if not isinstance(term, Tensor) or term.ndim:
            self._refuse(f"must give one number, as a tensor, for the term {name!r} of {hook}.")
        if not term.requires_grad and term.abs() > 0:  # a constant 0 is a way to say that a term is off
            self._refuse(
                f"gives the term {name!r} in {hook} no gradient, so it would teach nothing. Views with "
                "Use.TEACHER, the work of choose_targets and a frozen encoder's features have none. "
                "To log a number, use statistics."
            )
        self._terms[name] = term

    def _check_parameters(self, terms: Iterable[Tensor]) -> None:
        """The terms must use every parameter of the method, and none that the optimiser lacks."""
        used = _parameters_behind(list(terms), self._step.network_outputs())
        for parameter in used - self._optimised:
            self._refuse(
                f"uses a parameter of shape {list(parameter.shape)} that the optimiser does not have. "
                "Make it in __init__, as an attribute or within an nn.ModuleList."
            )
        for name, parameter in self._method.named_parameters():
            if parameter.requires_grad and parameter not in used:
                self._refuse(
                    f"leaves {name} out of every loss, so it would not learn. Freeze it, use it outside "
                    "choose_targets, or multiply its term by 0 while that is off."
                )

    def _remember_state(self) -> None:
        """Note the state before the first hook runs, by when the method is on its device."""
        if not self._initial_state:
            self._initial_state = _unsaved_state(self._method)

    def _check_state(self) -> None:
        if not self._initial_state:
            return
        for name, signature in _unsaved_state(self._method).items():
            if self._initial_state.get(name) != signature:
                self._refuse(
                    f"changes {name}, which a resumed run would lose. Keep state in a buffer of fixed shape, "
                    "registered in __init__, and what lasts for one step in step.notes. Draw random numbers "
                    "from the global generators."
                )
        for name, buffer in self._method.named_buffers():
            if buffer.requires_grad:
                self._refuse(f"has put a gradient into the buffer {name}. Detach it first.")


MethodHooks = Method | CheckedMethod


def _has_shapes(targets: Any, probs: Tensor) -> bool:
    """Whether `targets` fits `probs` (images, classes)."""
    if not isinstance(targets, Targets):
        return False
    labels, weights, soft = (getattr(field, "shape", None) for field in targets)
    return labels == weights == probs.shape[:1] and soft in (None, probs.shape)


def _names_used(code: CodeType) -> set[str]:
    """The globals and attributes that `code` and its nested functions refer to."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_used(constant)
    return names


def _misspelt_members(method: Method) -> Iterator[str]:
    """A fault for each member whose name is nearly one of the interface's, and that the class never uses."""
    members: set[str] = set()
    used = set(_INTERFACE)
    for cls in set(type(method).__mro__) - set(nn.Module.__mro__):
        members.update(vars(cls))
        for function in filter(inspect.isfunction, vars(cls).values()):
            used |= _names_used(inspect.unwrap(function).__code__)
    for name in sorted(members - used):
        matches = get_close_matches(name, _INTERFACE, 1, MISSPELLING_SIMILARITY)
        if matches and not name.startswith("_"):
            yield f"has {name}, which nothing uses. Did you mean {matches[0]!r}?"
    if isinstance(method, OnTop):
        yield from _misspelt_members(method.base)


def _faulty_declarations(method: Method, is_guided: bool) -> Iterator[str]:
    """A fault for each view, hook or head that could not work as it is declared."""
    views = method.views
    if not isinstance(views, Mapping) or not all(isinstance(view, View) for view in views.values()):
        yield "must declare its views as a dict from each name to a View."
        return
    for name, view in views.items():
        if name in ("edited", "dictionary", "pool_strong", "predicted") or name.startswith("teacher_"):
            yield f"names a view {name!r}, which vlssl uses itself. Rename it."
        if name == "labelled" and not view.labelled:
            yield "must declare the view 'labelled' with labelled=True."
        if view.labelled and view.use is Use.SELECTED:
            yield f"has the labelled view {name!r} as Use.SELECTED, but none is selected. Use Use.ALL."

    weak = views.get("weak")
    if method.uses_pool() and (not weak or weak.labelled or weak.use not in (Use.TEACHER, Use.EARLY)):
        yield "needs an unlabelled view 'weak', with Use.TEACHER or Use.EARLY, to take probabilities from."
    if method.student_view:
        student = views.get(method.student_view)
        if not student or student.labelled or student.use not in WITH_GRADIENT:
            yield (
                f"has student_view {method.student_view!r}, which must be an unlabelled view with a "
                "gradient, or None."
            )
    elif overrides(method, "loss", "extra_losses"):
        yield "has no student_view, so loss and extra_losses would never be called. Use further_losses."
    if not is_guided and overrides(method, "text_loss"):
        yield "has a text_loss, which only guidance calls. Set guidance=on."
    head = method.predicting_head()
    if head is not None and not (isinstance(head, LinearHead) and head in method.modules()):
        yield "must make its predicting_head with setup.new_head(), and keep it as an attribute."


def _signature(value: Any, depth: int = 2) -> Any:
    """Something that differs once `value` has changed, found without reading from the device."""
    if isinstance(value, Tensor):
        return id(value), value._version
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if type(value) in _GENERATOR_STATES:
        return hash(repr(_GENERATOR_STATES[type(value)](value)))
    if isinstance(value, list | tuple | deque | set | dict) and depth:
        items = value.values() if isinstance(value, dict) else value
        return [_signature(item, depth - 1) for item in items]
    return repr(value) if isinstance(value, int | float | str | np.number) else id(value)


def _unsaved_state(method: Method) -> dict[str, Any]:
    """Signatures of what a checkpoint cannot restore: the plain attributes, and the buffers' shapes."""
    state = {name: buffer.shape for name, buffer in method.named_buffers()}
    for path, module in method.named_modules():
        for name in vars(module).keys() - _MODULE_ATTRIBUTES:
            state[f"{path}.{name}".lstrip(".")] = _signature(vars(module)[name])
    return state


def _parameters_behind(terms: list[Tensor], network_outputs: list[Tensor]) -> set[Tensor]:
    """The trainable parameters in the autograd graph of `terms`, which is followed back to the network."""
    visited: set[Any] = {None, *(output.grad_fn for output in network_outputs)}
    waiting: list[Any] = [term.grad_fn for term in terms]
    leaves = set(terms)
    while waiting:
        node = waiting.pop()
        if node in visited:
            continue
        visited.add(node)
        if hasattr(node, "variable"):
            leaves.add(node.variable)
        waiting += [parent for parent, _ in node.next_functions]
    return {leaf for leaf in leaves if isinstance(leaf, nn.Parameter) and leaf.requires_grad}
