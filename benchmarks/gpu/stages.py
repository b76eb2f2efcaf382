"""The stages of `./run gpu-check`. Each saves its results as they come, and returns how it ended."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.gpu.loops import LOOPS, Figures, Workload, measure
from benchmarks.gpu.process import Ending, run_in_process
from benchmarks.gpu.results import TARGET_BATCH, ResultsFile, targets
from benchmarks.recording import ROOT, without_paths
from benchmarks.usb import package
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import write_json

HUNG_SECONDS = 15 * 60  # after which the downloads, the tests or one timed loop are given up
TINY_TESTS = ["--simulate-cuda", "-k", "cuda_graph and on-fp32"]


@dataclass(frozen=True)
class Check:
    """What the stages are to do."""

    output: Path
    workload: Workload
    rounds: int
    study: str  # a shipped study's name, or a file
    overrides: list[str]  # for every run of the study
    minutes: float
    parallel: int
    tiny: bool

    @property
    def results(self) -> ResultsFile:
        return ResultsFile(self.output / "gpu-check.json")

    def log(self, name: str) -> Path:
        return self.output / "logs" / f"{name.replace(' ', '-')}.log"

    def read_study(self) -> Any:
        from vlssl.studies.plan import read_study

        return read_study(self.study, self.overrides, self.output / "study")


def _download(check: Check) -> None:
    from vlssl.models.encoders import load_encoder
    from vlssl.text.models import embed_texts

    package.install(check.workload.usb_home)
    load_encoder(check.workload.encoder, weights="random")
    recipes = [job.recipe for job in check.read_study().jobs]
    for name, weights in {(recipe.encoder.name, recipe.encoder.weights) for recipe in recipes}:
        load_encoder(name, weights=weights)
    for name in {recipe.text.model for recipe in recipes if recipe.needs_bank}:
        embed_texts(name, ["a photo"])


def prepare(check: Check) -> Ending:
    """Fetch semilearn and the study's models. No other stage uses the network."""
    return run_in_process(partial(_download, check), check.log("prepare"), HUNG_SECONDS, offline=False)


class _Outcomes:
    """A pytest plugin that saves each test's outcome."""

    def __init__(self, results: ResultsFile) -> None:
        self.results = results
        self.outcomes: dict[str, str] = {}

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid] = report.outcome
            self.results.update("tests", outcomes=self.outcomes)


def _run_pytest(check: Check) -> None:
    import pytest

    arguments = [str(ROOT / "tests/training/test_cuda.py"), "-q", *(TINY_TESTS if check.tiny else [])]
    sys.exit(int(pytest.main(arguments, plugins=[_Outcomes(check.results)])))


def tests(check: Check) -> Ending:
    """The CUDA tests."""
    if not check.tiny and not torch.cuda.is_available():  # they would all be skipped, which is no pass
        raise VlsslError("PyTorch finds no CUDA GPU. To try the command without one, add --tiny.")
    return run_in_process(partial(_run_pytest, check), check.log("tests"), HUNG_SECONDS)


def _time_loop(name: str, workload: Workload, scratch: Path) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "compiled")  # so that compiling is timed in full
    write_json(scratch / "figures.json", measure(name, workload, scratch))


def speed(check: Check) -> Ending:
    """Time every loop in interleaved rounds. One that fails is left out of the later rounds."""
    work = check.workload
    judged = torch.cuda.is_available() and not check.tiny and work.batch == TARGET_BATCH
    rounds: list[dict[str, Figures]] = []
    failures: dict[str, str] = {}
    settings = {key: value.name if isinstance(value, Path) else value for key, value in asdict(work).items()}
    check.results.update("speed", workload=settings, judged=judged)
    for number in range(1, check.rounds + 1):
        rounds.append({})
        for name in [name for name in LOOPS if name not in failures]:
            with TemporaryDirectory() as scratch:
                ending = run_in_process(
                    partial(_time_loop, name, work, Path(scratch)), check.log(name), HUNG_SECONDS
                )
                if ending.status == "done":
                    rounds[-1][name] = json.loads(Path(scratch, "figures.json").read_text())
                    rate = rounds[-1][name]["steps_per_second"]
                    say(f"  Round {number}, {name}: {rate:.3g} steps per second")
                else:
                    failures[name] = ending.error or ending.status
            check.results.update("speed", rounds=rounds, failures=failures, targets=targets(rounds, judged))
    if failures:
        return Ending("failed", " ".join(f"{name}: {error}." for name, error in failures.items()))
    return Ending("done")


def _run_study(check: Check) -> None:
    from vlssl.cli import main

    options = ["--output", str(check.output / "study"), "--parallel", str(check.parallel)]
    main(["study", check.study, *check.overrides, *options])


def study(check: Check) -> Ending:
    """Run the study until its time is up. Runs under way then save a checkpoint, and go on from it later."""
    from vlssl.studies.result_tables import markdown
    from vlssl.studies.results import collect_results

    plan = check.read_study()

    def save() -> None:
        found = collect_results(plan)
        check.results.update(
            "study",
            runs=len(found.runs),
            runs_done=sum(run.status == "done" for run in found.runs),
            table=markdown(found).splitlines(),
            results=found.as_json(),
        )

    check.results.update("study", overrides=without_paths(check.overrides, {}))
    try:
        ending = run_in_process(
            partial(_run_study, check), check.log("study"), 60 * check.minutes, meanwhile=save
        )
    finally:
        save()
    runs = check.results.read()["study"]["results"]["runs"]
    failed = [run for run in runs if run["status"] == "failed"]
    if failed:
        return Ending("failed", f"{len(failed)} of the runs failed (see {check.log('study')}).")
    return Ending("unfinished") if ending.status == "out of time" else ending


STAGES: dict[str, Callable[[Check], Ending]] = {
    "prepare": prepare,
    "tests": tests,
    "speed": speed,
    "study": study,
}
