"""A loss term that is added as `objective/terms/__init__.py` says is on in the run, and in no baseline."""

import pytest
import torch
from pydantic import create_model
from tiny import same_weights, tiny_recipe

from vlssl import VlsslError
from vlssl.objective.terms.base import LossTerm
from vlssl.studies.control_rows import given_controls
from vlssl.training import description
from vlssl.training import recipe as recipe_module
from vlssl.training.controls import CONTROLS, control_recipe, teacher_recipe
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import resolved
from vlssl.training.recipe.settings import OPTIONAL_SECTIONS, Recipe, TermSettings
from vlssl.training.run import train
from vlssl.training.stored_settings import differences


class SmallLogits(LossTerm):
    def __init__(self, setup, *, weight, name):
        super().__init__(setup)
        self.weight = weight
        self.name = name
        self.centre = torch.nn.Parameter(torch.zeros(setup.classes))

    def forward(self, step, targets):
        return {self.name: self.weight * (step.seen["labelled"].logits - self.centre).square().mean()}


class SmallLogitsSettings(TermSettings):
    term = SmallLogits
    weight: float = 1.0
    name: str = "small"


@pytest.fixture
def with_section(monkeypatch):
    """As if `Recipe` had been written with the field `small_logits`."""
    extended = create_model("Recipe", __base__=Recipe, small_logits=(SmallLogitsSettings | None, None))
    monkeypatch.setattr(recipe_module, "Recipe", extended)
    monkeypatch.setattr(description, "OPTIONAL_SECTIONS", (*OPTIONAL_SECTIONS, "small_logits"))


def test_a_term_trains_in_the_run_and_not_in_its_teacher(with_section, colour_photos, tmp_path):
    run = train(tiny_recipe(colour_photos, tmp_path / "run", "small_logits.weight=2", "teacher=on"))
    row = next(read_metrics(run.folder))
    terms = [value for name, value in row.items() if name.startswith("loss_")]
    assert row["loss_small"] > 0 and row["loss"] == pytest.approx(sum(terms), abs=1e-4)
    assert "small logits" in run.summary.trained_with
    alone = train(tiny_recipe(colour_photos, tmp_path / "alone", "method.name=supervised"))
    assert same_weights(run.folder / "teacher", alone.folder)


def test_no_baseline_has_an_optional_section(with_section, tmp_path):
    sections = [f"{name}=on" for name in OPTIONAL_SECTIONS]
    recipe = tiny_recipe("photos", tmp_path, "small_logits.weight=2", *sections)
    controls = [control_recipe(recipe, control, tmp_path) for control in CONTROLS]
    for baseline in [*controls, teacher_recipe(recipe, tmp_path)]:
        assert not any(getattr(baseline, name) for name in (*OPTIONAL_SECTIONS, "small_logits"))


def test_a_variant_with_a_term_is_not_taken_for_the_labels_alone(with_section):
    plain = tiny_recipe("photos", "run", "method.name=supervised")
    added = tiny_recipe("photos", "run", "method.name=supervised", "small_logits.weight=2")
    assert given_controls([{"added": added, "plain": plain}]) == {"labels_only": "plain"}


@pytest.mark.parametrize("name", ["labelled", "unlabelled", "fairness"])
def test_a_repeated_name_is_refused(with_section, colour_photos, tmp_path, name):
    with pytest.raises(VlsslError, match=f"Two loss terms.*{name!r}"):
        train(tiny_recipe(colour_photos, tmp_path / "run", f"small_logits.name={name}"))


def test_a_run_from_before_a_section_existed_cannot_resume_with_it():
    before = resolved(tiny_recipe("photos", "run"))
    del before["token_edits"]
    assert not differences(before, resolved(tiny_recipe("photos", "run")))
    assert differences(before, resolved(tiny_recipe("photos", "run", "token_edits=on")))
