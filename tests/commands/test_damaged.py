"""Damaged files and impossible paths give an error that names them, and never a traceback."""

import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import vlssl
from vlssl import VlsslError
from vlssl.cli import app, main
from vlssl.studies.result_tables import latex, markdown
from vlssl.studies.results import Results

STORED = Path(__file__).parents[1] / "fixtures/format_1"
RESULTS = json.loads((STORED / "studies/study/results.json").read_text())
ODD = [None, "x", "\ud800", -1, 10**400, 1e308, float("nan"), [], {}, [[]], {"a": "b"}, True]


@st.composite
def damaged(draw, value):
    """`value` with one part of it replaced or removed."""
    if not (isinstance(value, dict | list) and value and draw(st.integers(0, 5))):
        return draw(st.sampled_from(ODD))
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value = value.copy()
    if draw(st.integers(0, 4)):
        value[key] = draw(damaged(value[key]))
    else:
        del value[key]
    return value


@settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck))
@given(damaged(RESULTS | {"runs": [run | {"cell": {"axis": "1"}} for run in RESULTS["runs"]]}))
def test_any_results_give_tables_or_our_error(tmp_path, content):
    (tmp_path / "results.json").write_text(json.dumps(content))
    try:
        results = Results.read(tmp_path / "results.json", 1)
    except VlsslError as error:
        assert "results.json" in str(error)
    else:
        assert markdown(results).encode() and latex(results)


@pytest.mark.parametrize(
    "change",
    [{"runs": []}, {"baseline": "absent"}, {"runs": [RESULTS["runs"][0] | {"accuracy": "high"}]}],
)
def test_results_that_make_no_table(cli, tmp_path, change):
    (tmp_path / "results.json").write_text(json.dumps(RESULTS | change))
    with pytest.raises(VlsslError, match=r"results\.json is not a study's results"):
        cli("study", tmp_path / "results.json", "-o", tmp_path / "out")


@pytest.mark.parametrize("name", ["run.json", "summary.json", "model/model.json"])
@pytest.mark.parametrize(
    "text", ["[" * 100_000, '{"format": 1, "kind": 5}', '{"format": 1' + "0" * 5000 + "}"], ids=range(3)
)
def test_a_runs_json(cli, fitted, tmp_path, name, text):
    (shutil.copytree(fitted, tmp_path / "run") / name).write_text(text)
    with pytest.raises(VlsslError, match=f"{re.escape(name)}|model in .* is damaged"):
        cli("suggest", tmp_path / "run", "-o", tmp_path / "s.csv")


@pytest.mark.parametrize(
    ("kind", "key"), [("fitted", "settings"), ("trained", "started_in"), ("trained", "recipe")]
)
def test_a_record_that_lost_a_key(cli, request, tmp_path, kind, key):
    file = shutil.copytree(request.getfixturevalue(kind), tmp_path / "run") / "run.json"
    file.write_text(file.read_text().replace(f'"{key}"', '"other"'))
    with pytest.raises(VlsslError, match=rf"run\.json.*{key} is missing"):
        cli("report", tmp_path / "run")


@pytest.mark.parametrize("change", [{"classes": ["a"]}, {"temperature": 0}, {"info": 5}, {"encoders": [[]]}])
def test_a_manifest_whose_parts_do_not_fit(fitted, tmp_path, change):
    file = shutil.copytree(fitted / "model", tmp_path / "model") / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(VlsslError, match="is damaged"):
        vlssl.load(tmp_path / "model")


def test_a_damaged_line_of_metrics(cli, trained, tmp_path):
    with (shutil.copytree(trained, tmp_path / "run") / "metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "lo')
    with pytest.raises(VlsslError, match=r"metrics\.jsonl has a damaged line"):
        cli("report", tmp_path / "run")


@pytest.mark.parametrize("long", ["x" * 300, "new/" + "x" * 300, "猫" * 100, "x/" * 2500 + "x"], ids=range(4))
@pytest.mark.parametrize(
    "command",
    [
        "fit {photos} --encoder absent -o {long}",
        "predict {model} {photos} -o {long}.csv",
        "predict {model} {photos} --sort-into {long}",
        "evaluate {model} {photos} -o {long}.json",
        "suggest {model} -o {long}",
        "report {model} -o {long}.html",
        "export {model} --arrays {long}.npz",
        "train demo output={long}",
        "study {results} -o {long}",
    ],
)
def test_an_output_path_too_long(cli, fitted, flawed_photos, tmp_path, monkeypatch, command, long):
    monkeypatch.chdir(tmp_path)
    words = {"model": fitted, "photos": flawed_photos, "results": STORED / "studies/study/results.json"}
    with pytest.raises(VlsslError, match=r"too long\. Choose a shorter name"):
        cli(*(word.format(long=long, **words) for word in command.split()))


def test_the_longest_name_that_the_system_takes_is_written(cli, fitted, flawed_photos, tmp_path):
    cli("predict", fitted, flawed_photos / "test/red", "-o", output := tmp_path / ("x" * 255))
    assert len(output.read_text().splitlines()) == 4


def test_any_other_path_that_the_system_refuses_is_one_line(fitted):
    with pytest.raises(SystemExit, match=r"^Error: The path x{100}… is too long[^\n]*$"):
        main(["evaluate", str(fitted), "x" * 300])


def test_evaluate_replaces_only_its_own_scores(cli, fitted, flawed_photos, tmp_path):
    for _ in range(2):
        cli("evaluate", fitted, flawed_photos, "-o", tmp_path / "scores.json")
    for text in ("my notes", '{"format": 1}', (fitted / "summary.json").read_text()):
        (tmp_path / "mine.json").write_text(text)
        with pytest.raises(VlsslError, match="another file name"):
            cli("evaluate", fitted, flawed_photos, "-o", tmp_path / "mine.json")
        assert (tmp_path / "mine.json").read_text() == text


@pytest.mark.parametrize("command", [[], *([info.callback.__name__] for info in app.registered_commands)])
def test_help_shows_no_python_types(cli, capsys, command):
    cli(*command, "--help")
    shown = capsys.readouterr().out
    assert "--help" in shown and not re.search(r"<[a-z]", shown)
