"""`./run gpu-check`, in its tiny form."""

import json
import time

import forks
import pytest
import torch

from benchmarks.gpu.check import parse
from benchmarks.gpu.meter import busy_share
from benchmarks.gpu.results import targets
from vlssl.training.checkpoints import latest_checkpoint

COMMAND = ["-m", "benchmarks.gpu.check"]
ENDLESS = ["--set", "train.steps=1000000", "--set", "train.save_every=1000000"]
OURS = ["eager", "replayed", "replayed with edits"]


def gpu_check(output, *arguments):
    ended = forks.python(*COMMAND, "--output", output, *arguments)
    return ended, results_in(output)


def results_in(output):
    return json.loads((output / "gpu-check.json").read_text())


@pytest.mark.download
def test_every_stage_runs_and_reports(tmp_path):
    ended, results = gpu_check(tmp_path, "--tiny")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert [results[stage]["status"] for stage in ("prepare", "tests", "speed", "study")] == ["done"] * 4
    assert set(results["tests"]["outcomes"].values()) == {"passed"}
    (taken,) = results["speed"]["rounds"]
    assert list(taken) == ["USB", *OURS]
    first = results["speed"]["targets"][0]
    assert first["measured"] == taken["eager"]["steps_per_second"] / taken["USB"]["steps_per_second"]
    assert {row["met"] for row in results["speed"]["targets"]} == {None}
    assert results["study"]["runs_done"] == results["study"]["runs"] > 1
    assert all("accuracy" in run for run in results["study"]["results"]["runs"])


def test_a_failed_loop_costs_neither_the_other_loops_nor_the_next_stage(tmp_path):
    ended, results = gpu_check(tmp_path, "speed", "study", "--tiny", "--minutes", "0.001", *ENDLESS)
    assert ended.returncode == 1
    assert results["speed"]["status"] == "failed" and "gpu-check prepare" in results["speed"]["error"]
    assert list(results["speed"]["rounds"][0]) == OURS
    assert (results["study"]["status"], results["study"]["runs_done"]) == ("unfinished", 0)


def interrupt_study_once_it_trains(output):
    """Gives the step of the checkpoint that this leaves."""

    def steps_logged():
        return sum(file.read_text().count("\n") for file in output.glob("study/runs/*/metrics.jsonl"))

    before = steps_logged()
    command = [*COMMAND, "study", "--tiny", "--output", str(output), *ENDLESS]
    check = forks.process(forks._interpret, command)
    check.start()
    while check.is_alive() and steps_logged() <= before:
        time.sleep(0.05)
    check.terminate()
    check.join()
    assert results_in(output)["study"]["status"] == "interrupted"
    (checkpoints,) = output.glob("study/runs/*/checkpoints")
    return latest_checkpoint(checkpoints).values["step"]


def test_a_stopped_study_goes_on_from_its_checkpoint_and_keeps_the_other_stages(tmp_path):
    earlier = {"status": "done", "card": "another"}
    (tmp_path / "gpu-check.json").write_text(json.dumps({"format": 1, "tests": earlier}))
    first = interrupt_study_once_it_trains(tmp_path)
    assert interrupt_study_once_it_trains(tmp_path) > first
    assert f"Resuming from step {first:,}." in (tmp_path / "logs/study.log").read_text()
    assert results_in(tmp_path)["tests"] == earlier


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about a machine without a GPU")
def test_cuda_tests_that_would_all_be_skipped_are_no_pass(tmp_path):
    ended, results = gpu_check(tmp_path, "tests")
    assert ended.returncode == 1 and "no CUDA GPU" in results["tests"]["error"]


def test_the_targets_are_judged_by_the_medians_of_paired_rounds():
    def figures(speed, busy):
        return {"steps_per_second": speed, "busy": busy, "peak_gib": 5, "first_step_seconds": 130}

    rounds = [
        {"USB": figures(usb, 0.5), "eager": figures(1.5 * usb, 0.6), "replayed": figures(replayed, 0.95)}
        for usb, replayed in ((10, 21), (20, 30), (10, 25))
    ]
    rows = targets(rounds, judged=True)
    assert [(row["measured"], row["met"]) for row in rows] == [
        *[(1.5, False), (0.6, False), (1, True)],
        *[(2.1, True), (0.95, True), (1, True)],
        *[(130, False), (None, None)],
    ]


def test_the_busy_share_counts_overlapping_kernels_once():
    assert busy_share([(8, 10), (0, 4), (1, 2), (3, 5)]) == 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["sped"], "Did you mean 'speed'"), (["study"], "need --data"), (["--minutes", "0"], "above 0")],
)
def test_bad_arguments_are_refused(capsys, arguments, message):
    with pytest.raises(SystemExit):
        parse(arguments)
    assert message in capsys.readouterr().err
