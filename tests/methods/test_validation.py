"""A mistake that would lose a gradient or some state is an error that names the cure."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny import tiny_recipe
from torch import nn

from vlssl import VlsslError
from vlssl.methods import METHODS, Method, OnTop, Setup, Targets, Use, View, find_method
from vlssl.methods.stacking import stacked
from vlssl.objective.loss import Objective
from vlssl.objective.teachers import TableTeacher

SETUP = Setup(3, 6, 10, 6, 16)


class Half(Method):
    """Selects every other image. Its `kept` is a plain list."""

    def __init__(self, setup):
        super().__init__(setup)
        self.kept, self.calls = [nn.Linear(16, 1)], 0
        self.register_buffer("bank", torch.zeros(6, 16))

    def select(self, probs, index, step):
        return Targets(probs.argmax(1), (index % 2).to(probs))


def take_a_step(model, batch, members, base=Half, **parts):
    objective = Objective(model, type("Mine", (base,), members)(SETUP), **parts)
    output = objective(batch)
    output.loss.backward(inputs=[p for p in objective.parameters() if p.requires_grad])
    objective.after_update()
    return output


def term(make, name="mine"):
    return {"further_losses": lambda self, step, targets: {name: make(self, step)}}


def effect(act):
    return {"further_losses": lambda self, step, targets: (act(self, step), {})[1]}


def labelled(step):
    return step.seen["labelled"].features


def with_idle_layer(self, setup):
    Half.__init__(self, setup)
    self.idle = nn.Linear(2, 2)


MISTAKES = {
    "no gradient, so it would teach nothing": term(lambda _, step: step.seen["weak"].logits.square().mean()),
    "'unlabelled' in loss no gradient": {"loss": lambda _, logits, *rest: logits.detach().square().mean()},
    "weight 0 in the view 'strong'.*Use.ALL": term(lambda _, step: step.seen["strong"].features.mean()),
    "one number": term(lambda _, step: labelled(step).sum(1)),
    "second term called 'unlabelled'": term(lambda _, step: labelled(step).sum(), "unlabelled"),
    "dict of named terms": {"further_losses": lambda _, step, targets: labelled(step).sum()},
    "optimiser does not have": term(lambda self, step: self.kept[0](labelled(step)).sum()),
    "leaves idle.weight out of every loss": {"__init__": with_idle_layer, **effect(lambda *_: None)},
    "changes calls, which a resumed run would lose": effect(lambda self, _: setattr(self, "calls", 1)),
    "changes kept": effect(lambda self, _: self.kept.append(1)),
    "changes bank": effect(lambda self, _: setattr(self, "bank", self.bank.repeat(2, 1))),
    "gradient into the buffer bank": effect(lambda self, step: self.bank.copy_(labelled(step))),
    "'labelled'.*only after choose_targets.*Use.EARLY": {"choose_targets": lambda _, p, step: labelled(step)},
    "not in its views. Did you mean 'strong'": term(lambda _, step: step.pixels("stong")),
    "a label and a weight for each of the 6": {"select": lambda _, probs, *rest: probs.max(1)},
    "Did you mean 'further_losses'": {"further_loss": lambda *_: {}},
    "student_view 'weak'": {"student_view": "weak"},
    "needs an unlabelled view 'weak'": {"views": {"strong": View(strong=True)}},
    "labelled view 'more' as Use.SELECTED": {"views": {**Method.views, "more": View(labelled=True)}},
    "labelled=True": {"views": {**Method.views, "labelled": View(Use.ALL)}},
    "needs a term 'labelled'": {"views": {**Method.views, "labelled": View(Use.PIXELS, labelled=True)}},
    "dict from each name to a View": {"views": ["weak", "strong"]},
    "would never be called": {"student_view": None, "loss": lambda *_: None},
    "Set guidance=on": {"text_loss": lambda *_: None},
    r"must call super\(\).__init__": {"__init__": lambda *_: None},
    "dict of named numbers": {"statistics": lambda _: None},
    "one number for the statistic 'bank'": {"statistics": lambda self: {"bank": self.bank}},
    "statistic 'loss', which vlssl logs": {"statistics": lambda _: {"loss": 0}, **effect(lambda *_: None)},
    "statistic 'step', which vlssl logs": {"statistics": lambda _: {"step": 0}, **effect(lambda *_: None)},
    "new_head": {"predicting_head": lambda self: self.kept[0]},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused(model, batch, message):
    with pytest.raises(VlsslError, match=message):
        take_a_step(model, batch, MISTAKES[message])


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (torch.Generator, lambda own: torch.rand(1, generator=own)),
        *(
            (make, lambda own: own.random())
            for make in (np.random.default_rng, np.random.RandomState, random.Random)
        ),
    ],
)
def test_a_generator_of_ones_own_would_not_resume(model, batch, make, draw):
    def build(self, setup):
        Half.__init__(self, setup)
        self.dice = make()

    take_a_step(model, batch, {"__init__": build, **effect(lambda *_: None)})
    with pytest.raises(VlsslError, match=r"changes dice.*global generators"):
        take_a_step(model, batch, {"__init__": build, **effect(lambda self, _: draw(self.dice))})


@pytest.mark.parametrize(("base", "arguments"), [("Method", "setup"), ("OnTop", "setup, base")])
def test_a_key_that_is_not_keyword_only_is_named(tmp_path, base, arguments):
    code = f"from vlssl.methods import *\nclass Mine({base}):\n  def __init__(self, {arguments}, bar=1): ..."
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(VlsslError, match=r"bar is not keyword-only in Mine.__init__. Put `\*,`"):
        tiny_recipe(tmp_path, tmp_path / "run", f"method.name={tmp_path / 'mine.py'}:Mine", "method.bar=2")


def test_a_statistic_may_be_a_plain_number(model, batch):
    output = take_a_step(model, batch, {"statistics": lambda _: {"ramp": 0.25, "count": np.int64(3)}})
    assert (output.statistics["ramp"].item(), output.statistics["count"].item()) == (0.25, 3)


def test_skipped_images_are_guarded_behind_a_frozen_encoder_too(model, batch):
    model.encoders.requires_grad_(False)
    with pytest.raises(VlsslError, match="weight 0"):
        take_a_step(model, batch, term(lambda _, step: step.classify(step.seen["strong"].features).sum()))


def test_a_method_that_says_it_ignores_the_weak_view_cannot_read_it_under_a_teacher(model, batch):
    members, teacher = effect(lambda _, step: step.seen["weak"]), TableTeacher(torch.eye(3).repeat(2, 1))
    assert take_a_step(model, batch, members, teacher=teacher).targets.labels.tolist() == [0, 1, 2] * 2
    with pytest.raises(VlsslError, match="reads_weak_view = True"):
        take_a_step(model, batch, members | {"reads_weak_view": False}, teacher=teacher)


def test_select_on_top_is_refused():
    with pytest.raises(VlsslError, match="Override choose_targets"):
        stacked(type("Mine", (OnTop,), {"select": lambda *_: None}), Method)


def test_a_weighted_term_over_skipped_images_and_a_constant_zero_pass(model, batch, capsys):
    def further_losses(self, step, targets):
        losses = F.cross_entropy(step.seen["strong"].logits, targets.labels, reduction="none")
        return {"unlabelled_again": (targets.weights * losses).mean(), "off": torch.zeros(())}

    logged = take_a_step(model, batch, {"further_losses": further_losses}, weight=3).statistics
    assert logged["loss_unlabelled_again"] == logged["loss_unlabelled"] > 0
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (
            {"extra_losses": lambda _, logits, targets: {"logged": logits.detach().square().mean()}},
            "no gradient",
        ),
        ({"extra_losses": lambda self, *_: setattr(self, "calls", 1) or {}}, "changes calls"),
        ({"__init__": with_idle_layer}, "leaves idle.weight"),
        ({"extra_loss": lambda *_: {}}, "Did you mean"),
    ],
)
def test_a_mistake_is_an_error_in_a_method_with_only_the_simplest_hooks_too(model, batch, members, message):
    with pytest.raises(VlsslError, match=message):
        take_a_step(model, batch, members)


@pytest.mark.parametrize("name", METHODS)
def test_a_shipped_method_runs_unwrapped_and_would_pass_the_checks(model, batch, name):
    setup, shipped = Setup(3, 6, 10, 6, 16, 6, (0, 1, 2, 0, 1, 2)), find_method(name)
    plain = Objective(model, shipped(setup))
    checked = Objective(model, type("Mine", (shipped,), {})(setup))
    assert plain.hooks is plain.method and checked.hooks is not checked.method
    assert plain.state_dict().keys() == checked.state_dict().keys()
    assert checked(batch).loss.isfinite()
    checked.after_update()
