"""Which images get a heat map in the report, and how many."""

import html
import re
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import vlssl
from vlssl.data.collection import ImageSet
from vlssl.data.stores import Memory
from vlssl.models.task import MultiLabel, SingleLabel
from vlssl.project.saved_model import model_data, open_saved_model
from vlssl.reports.heatmaps import count_after_run, examples, heatmaps


def section(report):
    return re.search('<section id="heatmaps">(.*?)</section>', report.read_text("utf-8"), re.DOTALL)[1]


def maps_in(report):
    return re.findall(r'alt="Evidence for (\w+)', section(report))


@pytest.mark.parametrize("task", [SingleLabel(), MultiLabel((0.5, 0.5))])
def test_each_class_gets_a_pair_before_any_gets_a_second(task):
    of_first = np.array([0.99, 0.9, 0.95, 0.6, 0.7, 0.8, 0.1, 0.4])
    images = ImageSet.of(Memory([b""] * 8, "image")).with_labels(np.array([1, 0, -1, -1, 0, -1, -1, -1]))
    scored = SimpleNamespace(images=images, probabilities=np.stack([of_first, 1 - of_first], 1))
    found = examples(SimpleNamespace(task=task, classes="ab"), scored, [1, 0])
    first_round = [(1, 6, True), (1, 7, False), (0, 1, True), (0, 3, False)]
    assert list(found) == [*first_round, (0, 4, True), (0, 5, False)]


def test_a_fit_draws_a_few_a_refit_none_and_the_command_all(fitted, cli, tmp_path):
    assert len(maps_in(fitted / "report.html")) == 4
    project = shutil.copytree(fitted, tmp_path / "run")
    cli("fit", project)  # which fills this test's cache
    cli("fit", project)
    assert maps_in(project / "report.html") == []
    assert "none of its 12 heat maps" in section(project / "report.html")

    command = re.search('class="command">(.*?)</code>', section(project / "report.html"))[1]
    cli(*shlex.split(html.unescape(re.sub("<.*?>", "", command)))[1:])
    assert sorted(maps_in(project / "report.html")) == ["blue"] * 4 + ["green"] * 4 + ["red"] * 4
    assert "To be quick" not in section(project / "report.html")
    assert len(set(maps_in(vlssl.report(project, heatmaps=6)))) == 3


def test_the_first_classes_get_a_pair_each(fitted):
    saved = open_saved_model(fitted)
    scored = saved.score(model_data(saved).train)
    drawn = heatmaps(saved.model, scored, ["red", "blue", "green"], 4)
    assert [(each.name, len(each.pictures)) for each in drawn.classes] == [("red", 4), ("blue", 4)]
    assert (drawn.shown, drawn.wanted) == (4, 12)
    counts = []
    for unlabelled in (0, 650, 100_000):
        saved.summary.unlabelled = unlabelled
        counts.append(count_after_run(saved))
    assert counts == [4, 6, 12]
