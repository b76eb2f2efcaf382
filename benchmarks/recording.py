"""The one way in which a benchmark reads its arguments and writes its results.

`python -m benchmarks.SUBJECT.NAME` writes `results/SUBJECT/NAME.json`. That file holds named entries, so a
benchmark can be run a part at a time. Each entry says how it was measured, and has every figure's value for
each seed or round, with their mean, median and standard deviation.
"""

import argparse
import json
import os
import platform
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from vlssl.runtime.cores import cores
from vlssl.storage.files import read_json, write_text

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
FORMAT = 2
DECIMALS = 4
MEASURED_FOLDERS = ("vlssl", "recipes")  # a result names the last commit that changed these

Trial = Mapping[str, Any]  # one seed's or one round's figures, by name


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser that shows a script's docstring as it is written."""
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def benchmark_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """A parser for the benchmark `name`, such as "fit.scale", with the options that `Recorder` needs."""
    parser = argument_parser(description)
    parser.prog = f"python -m benchmarks.{name}"
    parser.set_defaults(program=parser.prog)
    parser.add_argument(
        "--output", type=Path, default=results_file(name), help="the results file; by default in results/"
    )
    return parser


def results_file(name: str) -> Path:
    return RESULTS.joinpath(*name.split(".")).with_suffix(".json")


def read_entries(path: Path) -> dict[str, Any]:
    """The entries of a results file, or none if it does not exist yet."""
    return read_json(path, FORMAT)["entries"] if path.exists() else {}


def _git(*arguments: str) -> str:
    """Git's output, or nothing in a copy of the tree that is no checkout."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        return ""
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()


def _commit() -> str | None:
    commit = _git("log", "-1", "--format=%h", "--", *MEASURED_FOLDERS)
    if commit and _git("status", "--porcelain", "--", *MEASURED_FOLDERS):
        return f"{commit}, with changes"
    return commit or None


def _processor() -> str:
    """Its name and family, since a virtual machine's processor may be called no more than "AMD EPYC"."""
    description = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    facts = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", description, re.MULTILINE))
    return "{model name}, family {cpu family}".format_map(facts) if len(facts) == 2 else platform.machine()


def provenance() -> dict[str, Any]:
    """The code, the machine and the day of a measurement."""
    import torch

    return {
        "commit": _commit(),
        "date": datetime.now(UTC).date().isoformat(),
        "processor": f"{_processor()}, {torch.backends.cpu.get_cpu_capability()}",
        "cores": cores(),
        "threads": int(os.environ.get("OMP_NUM_THREADS", cores())),
        "card": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "versions": ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "timm")),
    }


def without_paths(arguments: Iterable[str], placeholders: Mapping[Path, str]) -> list[str]:
    """`arguments`, with a placeholder for each known path, and "PATH" for any other absolute one."""
    cleaned = []
    for argument in arguments:
        key, equals, value = ("", "", argument) if os.path.isabs(argument) else argument.rpartition("=")
        if Path(value) in placeholders:
            value = placeholders[Path(value)]
        elif os.path.isabs(value):
            value = "PATH"
        cleaned.append(key + equals + value)
    return cleaned


def _command(options: argparse.Namespace) -> str:
    placeholders = {}
    for name, value in vars(options).items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Path):
                placeholders[item] = name.upper()
    return f"{options.program} {shlex.join(without_paths(sys.argv[1:], placeholders))}".strip()


def summarise(values: Sequence[float]) -> dict[str, Any]:
    """A figure's values with their spread. A single value has no standard deviation."""
    return {
        "mean": round(statistics.mean(values), DECIMALS),
        "sd": round(statistics.stdev(values), DECIMALS) if len(values) > 1 else None,
        "median": round(statistics.median(values), DECIMALS),
        "values": [round(value, DECIMALS) for value in values],
    }


def by_figure(trials: Sequence[Trial]) -> dict[str, list[float]]:
    """Each figure's values, from the trials that have it."""
    values: dict[str, list[float]] = {}
    for trial in trials:
        for name, value in trial.items():
            values.setdefault(name, []).append(float(value))
    return values


def _cpu_seconds_of_other_work() -> float:
    """The machine's CPU time, less that of this process and its descendants."""
    machine = psutil.cpu_times()
    seconds = machine.user + machine.system + getattr(machine, "nice", 0)
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds -= times.user + times.system + times.children_user + times.children_system
    return seconds


class Recorder:
    """Writes the results of one run of a benchmark, from the options that its `benchmark_parser` gave."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.path = options.output
        self.header = {"command": _command(options), **provenance()}
        read_entries(self.path)  # a file that is no results file should fail before the work
        self.start_timing()

    def start_timing(self) -> None:
        """Begin the period over which the next entry's `cores_in_other_use` is averaged."""
        self._started = time.perf_counter()
        self._other_work = _cpu_seconds_of_other_work()

    def record(self, entry: str, trials: Sequence[Trial], *, seeds: Iterable[int] = (), **facts: Any) -> None:
        """Save one entry at once, in place of any earlier one of that name.

        Args:
            entry: What was measured, such as the name of a data set.
            trials: The figures of each seed, or of each round of a timing.
            seeds: Those of the trials, or the one that all rounds share.
            **facts: Sizes and settings that the command does not show.
        """
        other_work = _cpu_seconds_of_other_work() - self._other_work
        other_cores = max(0.0, other_work / (time.perf_counter() - self._started))
        figures = {name: summarise(values) for name, values in by_figure(trials).items()}
        entries = read_entries(self.path)
        entries[entry] = {
            **self.header,
            "cores_in_other_use": round(other_cores, 1),
            "seeds": list(seeds),
            **facts,
            "figures": figures,
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_text(self.path, _as_json({"format": FORMAT, "entries": entries}))
        print(entry)
        for name, figure in figures.items():
            spread = "" if figure["sd"] is None else f" ± {figure['sd']:.3g}"
            print(f"  {name}: {figure['mean']:.4g}{spread}", flush=True)
        self.start_timing()


def _as_json(content: dict[str, Any]) -> str:
    """Indented JSON, with each figure and each list of seeds on one line."""
    text = json.dumps(content, indent=1, ensure_ascii=False)
    return re.sub(r'\{\s+"mean"[^{}]*\}|\[[\d\s,]+\]', lambda found: " ".join(found[0].split()), text) + "\n"
