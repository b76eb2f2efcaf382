"""The benchmarks still start, and their results say how they were measured."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest

from benchmarks.commands import cost_of
from benchmarks.recording import RESULTS, ROOT, Recorder, benchmark_parser, read_entries

SCRIPTS = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "benchmarks").rglob("*.py"))
    if 'if __name__ == "__main__":' in path.read_text("utf-8")
]
RESULT_FILES = sorted(RESULTS.rglob("*.json"))


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_imports_and_reads_its_arguments(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, "--help"])
    with pytest.raises(SystemExit) as ending:
        runpy.run_module(script, run_name="__main__")
    assert ending.value.code == 0
    assert "usage:" in capsys.readouterr().out


def recorder_for(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["example.py", *map(str, arguments)])
    parser = benchmark_parser("fit.example", None)
    parser.add_argument("folder", type=Path)
    parser.add_argument("changes", nargs="*")
    return Recorder(parser.parse_args())


def test_a_result_has_its_command_machine_seeds_and_spread_but_no_path(tmp_path, monkeypatch):
    output = tmp_path / "new" / "result.json"
    arguments = [tmp_path / "a=b", "size=3", f"weights={tmp_path}", f"--output={output}"]
    recorder_for(monkeypatch, *arguments).record("birds", [{"accuracy": 1}, {"accuracy": 3}], seeds=range(2))

    entry = read_entries(output)["birds"]
    assert entry["command"] == "python -m benchmarks.fit.example FOLDER size=3 weights=PATH --output=OUTPUT"
    assert entry["processor"] and "commit" in entry and entry["seeds"] == [0, 1]
    assert entry["figures"] == {"accuracy": {"mean": 2, "sd": 1.4142, "median": 2, "values": [1, 3]}}
    assert str(tmp_path) not in output.read_text()


def test_a_new_result_replaces_only_the_entry_of_its_name(tmp_path, monkeypatch):
    output = tmp_path / "result.json"
    for name, accuracy in (("birds", 1), ("cars", 2), ("birds", 3)):
        recorder_for(monkeypatch, "images", "--output", output).record(name, [{"accuracy": accuracy}])
    means = {name: entry["figures"]["accuracy"]["mean"] for name, entry in read_entries(output).items()}
    assert means == {"birds": 3, "cars": 2}


def test_a_commands_peak_memory_leaves_out_that_of_the_benchmark():
    ballast = b"x" * 200_000_000
    assert cost_of(sys.executable, "-c", "pass")["peak GB"] < len(ballast) / 2e9


@pytest.mark.parametrize("path", RESULT_FILES, ids=lambda path: path.relative_to(RESULTS).as_posix())
def test_a_stored_result_names_no_path_of_its_machine(path):
    text = json.dumps(json.loads(path.read_text("utf-8")))
    assert not re.findall(r'["= ]/[a-z]+/[^" ]*', text)
