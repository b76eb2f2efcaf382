"""The top of a training run's report."""

import html
import re
import shlex
import shutil

import numpy as np
import pytest

from vlssl.evaluation.scores import scores
from vlssl.evaluation.summary import Summary
from vlssl.reports.training_verdict import training_verdict


def right_on(count):
    """Scores on 100 images, of which the first `count` are right."""
    labels = np.arange(100) % 2
    return scores(np.where(np.arange(100) < count, labels, 1 - labels), labels, ["a", "b"])


@pytest.mark.parametrize(
    ("fields", "trust", "words"),
    [
        ({"test": None}, "no", "has not been measured"),
        ({}, "partly", "No control shows yet"),
        ({"method": "supervised"}, "partly", "so it is a baseline"),
        ({"labels_only": right_on(60), "labels_strong": right_on(70)}, "yes", "augmentation, that is +20.0"),
        ({"labels_only": right_on(60), "labels_strong": right_on(89)}, "partly", "not clearly better"),
        ({"labels_only": right_on(60), "labels_strong": right_on(100)}, "no", "did worse"),
        ({"labels_only": right_on(60), "all_labels": right_on(100)}, "yes", "beat training on the labels"),
        ({"test": right_on(50), "labels_only": right_on(20)}, "partly", "often wrong"),
        ({"labels_only": right_on(60), "read_hidden_labels": True}, "partly", "is an experiment"),
    ],
)
def test_the_verdict_follows_the_controls(fields, trust, words):
    summary = Summary(**{"test": right_on(90), "method": "fixmatch"} | fields)
    verdict = training_verdict(summary, {"method": {"name": summary.method}})
    assert verdict.trust == trust and words in " ".join([verdict.headline, *verdict.reasons])


def test_the_next_step_works_as_printed(trained, cli, tmp_path, monkeypatch):
    def top():
        page = (run / "report.html").read_text(encoding="utf-8")
        return html.unescape(page.partition('id="conclusion"')[2].partition("</section>")[0])

    run = shutil.copytree(trained, tmp_path / "Ann's run")
    cli("report", run)
    place, command = re.search('Run this in (.*?)\\.<code class="command">(.*?)</code>', top()).groups()
    command = re.sub("<[^>]*>", "", command)
    monkeypatch.chdir(place)
    cli(*shlex.split(command)[1:])
    assert "Against the labels alone, that is" in top() and "seed=1" in top()
