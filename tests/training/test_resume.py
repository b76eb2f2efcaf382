"""Real processes, really killed."""

import os
import signal
import time

import forks
import pytest
import training_child
from tiny import same_weights

from vlssl.training.checkpoints import latest_checkpoint

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
COMMON = ["train.steps=8", "train.save_every=2", "train.device=cpu", "train.ema=0.9", "encoder.drop_path=0.1"]


@pytest.fixture
def start(colour_photos, text_model, tmp_path):
    def start(name, overrides, *strike, wait=True):
        environment = {"VLSSL_CACHE": str(text_model) + "-cache"}
        settings = [*COMMON, "guidance=on", f"text.model={text_model}", *overrides]
        child = forks.process(
            training_child.run, (colour_photos, tmp_path / name, settings, *strike), environment
        )
        child.start()
        if not wait:
            return child
        child.join(120)
        return child.exitcode

    return start


def assert_same_run(first, second):
    assert same_weights(first, second)
    assert (first / "metrics.jsonl").read_text() == (second / "metrics.jsonl").read_text()
    assert len((first / "metrics.jsonl").read_text().splitlines()) == 8
    assert not list(second.rglob("*.partial"))


@pytest.mark.parametrize(
    "overrides",
    [
        ["method.name=freematch", "token_edits=on", "method.debias=0.4", "train.accumulate=2"],
        ["method.name=flexmatch", "method.threshold=0.4", "token_edits=on", "optimizer.name=sgd"],
        ["method.name=softmatch", "token_edits=on", "teacher.steps=5", "optimizer.name=soap"],
        ["method.name=dash", "token_edits=on", "encoder.tune=last_blocks", "encoder.blocks=1"],
        ["method.name=soc", "token_edits=on", "teacher.kind=synthetic", "teacher.accuracy=0.5"],
        ["method.name=pepl", "encoder.name=timm:test_resnet", "encoder.options={}", "encoder.image_size=64"],
    ],
    ids=lambda overrides: overrides[0],
)
def test_sigkill_in_a_step_or_a_save_resumes_bit_for_bit(start, tmp_path, overrides):
    assert start("whole", overrides) == 0
    for moment in ("step", "checkpoint", "model"):
        assert start("broken", overrides, moment) == -signal.SIGKILL
    assert start("broken", overrides) == 0
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_sigkill_from_outside_at_arbitrary_moments(start, tmp_path):
    overrides = ["token_edits=on", "train.save_every=1"]
    assert start("whole", overrides) == 0
    for delay in range(20, 2000, 30):
        child = start("broken", overrides, wait=False)
        time.sleep(delay / 1000)
        child.kill()
        child.join()
        if (tmp_path / "broken" / "summary.json").exists():
            break
    assert start("broken", overrides) == 0
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGUSR1", "SIGHUP"])
def test_a_signal_saves_and_stops(start, tmp_path, name):
    number = signal.Signals[name]
    overrides = ["train.workers=2", "train.save_every=100"]
    assert start("broken", overrides, "step", number) == 128 + number
    assert latest_checkpoint(tmp_path / "broken" / "checkpoints").values["step"] == 3
    assert start("broken", overrides) == start("whole", overrides) == 0
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_sighup_stays_ignored_under_nohup(start, tmp_path):
    assert start("run", [], "nohup", signal.SIGHUP) == 0
    assert (tmp_path / "run" / "summary.json").exists()


@pytest.mark.parametrize("output", ["terminal", "pipe"])
def test_a_hang_up_with_nowhere_to_write_still_saves(start, tmp_path, output):
    assert start("run", ["train.save_every=100"], output, signal.SIGHUP) == 128 + signal.SIGHUP
    assert latest_checkpoint(tmp_path / "run" / "checkpoints").values["step"] == 3


def test_a_signal_in_the_last_step_is_not_lost(start, tmp_path):
    assert start("run", ["train.steps=3"], "step", signal.SIGTERM) == 128 + signal.SIGTERM
    assert latest_checkpoint(tmp_path / "run" / "checkpoints").values["step"] == 3
