"""The pages on fitting and using a classifier: their commands parse, and their Python runs."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer.main
from PIL import Image
from released.common import STORED, cli, read_rows, restore, write_rows

import vlssl
from vlssl.cli import app
from vlssl.project.lines import Line
from vlssl.project.log import FORMAT
from vlssl.runtime.defaults import PROBE_ENCODERS

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ["tutorial-fit.md", "data.md", "fit.md", "labelling.md", "predict.md", "python.md", "audit.md"]
COMMANDS = typer.main.get_command(app).commands
COLOURS = ["blue", "green", "red"]

# The sections that describe each command's options, as (page, heading).
DATA_OPTIONS = ("data.md", "## Data options")
FIT_OPTIONS = ("fit.md", "## Options")
SHARED_MODEL_OPTIONS = ("predict.md", "# Using a model")
OPTION_SECTIONS = {
    "inspect": [("data.md", "## Inspecting a source"), DATA_OPTIONS],
    "fit": [FIT_OPTIONS, DATA_OPTIONS],
    "report": [("fit.md", "## The report")],
    "label": [("labelling.md", "## Labelling in the browser"), FIT_OPTIONS, DATA_OPTIONS],
    "suggest": [("labelling.md", "## Labelling in another tool"), DATA_OPTIONS],
    "predict": [("predict.md", "## Classifying images"), SHARED_MODEL_OPTIONS],
    "evaluate": [("predict.md", "## Measuring a model"), SHARED_MODEL_OPTIONS],
    "export": [("predict.md", "## Exporting"), SHARED_MODEL_OPTIONS],
    "audit": [("audit.md", "## Auditing a batch")],
    "threshold": [("audit.md", "## Meeting a target")],
    "bank": [("text.md", "## Building and judging a bank"), DATA_OPTIONS],
    "serve": [("predict.md", "## Serving"), SHARED_MODEL_OPTIONS],
}


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def section(name, heading):
    """The text from a heading to the next one of the second level."""
    _, found, rest = page(name).partition(f"{heading}\n")
    assert found, f"{name} has no heading {heading!r}"
    return rest.partition("\n## ")[0]


def commands_in(text):
    """The words after `vlssl` in each indented command."""
    lines = re.findall(r"^    (?:accelerate launch -m )?vlssl (.*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]*|-[on]\b)", text))


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_python(text):
    """Run the one Python block of a text, and return its variables."""
    (code,) = blocks(text, "python")
    variables = {}
    exec(code, variables)
    return variables


@pytest.mark.parametrize("name", [name for name in PAGES if name != "python.md"])
def test_the_commands_parse(name):
    examples = commands_in(page(name))
    assert examples
    for command, *arguments in examples:
        COMMANDS[command].make_context(command, arguments)


def test_every_command_has_its_sections():
    assert set(COMMANDS) - set(OPTION_SECTIONS) == {"train", "study"}


@pytest.mark.parametrize("command", OPTION_SECTIONS)
def test_every_option_is_documented(command):
    documented = flags_in("\n".join(section(*place) for place in OPTION_SECTIONS[command]))
    flags = {flag for option in COMMANDS[command].params for flag in option.opts if flag.startswith("-")}
    assert flags - documented == set()


@pytest.mark.parametrize("name", PAGES)
def test_every_documented_option_exists(name):
    options = [option for command in COMMANDS.values() for option in command.params]
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert flags_in(page(name)) - flags <= {"--no-"}  # the prefix of every switch's opposite


def test_the_log_is_documented_as_it_is_read():
    text = section("labelling.md", "## The log of labels")
    header, *lines = blocks(text, "json")[0].splitlines()
    assert json.loads(header)["format"] == FORMAT
    assert [Line.model_validate_json(line).do for line in lines] == ["add class", "label"]
    keys = set(Line.model_fields) - {"origin"} | {"from"}
    kinds = set(Line.model_fields["do"].annotation.__args__)
    assert keys | kinds <= set(re.findall(r"`(.*?)`", text))


@pytest.fixture
def workspace(common_cache, tmp_path, monkeypatch):
    """The files that the pages name, with pictures of three colours in place of birds.

    A folder that has a model's name is loaded in its place, so the default encoders are tiny ones here.
    """
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.chdir(home)
    for name in PROBE_ENCODERS:
        Path(name).parent.mkdir()
        Path(name).symlink_to(STORED / name)
    restore("photos", "checked", "more")
    Path("checked").rename("test")
    Path("more").rename("new")
    for name, colour in {"a.jpg": "r", "b.jpg": "g", "c.jpg": "b"}.items():
        Image.open(f"new/more-{colour}.png").convert("RGB").save(name)


@pytest.fixture
def model(workspace):
    return vlssl.fit("photos/", output="birds/")


def test_the_tutorial_runs_from_start_to_end(workspace):
    text = page("tutorial-fit.md")
    for words in commands_in(text):
        if words[0] == "label":  # it serves until it is stopped
            continue
        cli(shlex.join(words))
        if words[0] == "suggest":
            rows = read_rows("suggestions.csv")
            write_rows("suggestions.csv", [row | {"label": row["guess"]} for row in rows])

    tables = {"birds/pool.csv", "suggestions.csv", "predictions.csv"}
    headers = {",".join(read_rows(table)[0]) for table in tables}
    assert set(re.findall(r"^path,.*", text, re.MULTILINE)) == headers
    assert [row["label"] for row in read_rows("predictions.csv")] == COLOURS
    assert Path("birds/report.html").is_file()
    info = run_python(text)["model"].info
    assert (info["labelled"], info["test"]["images"]) == (24, 6)


def test_the_first_python_example(workspace):
    variables = run_python(section("python.md", "# Python"))
    assert list(variables["table"].label) == COLOURS
    assert set(variables["model"].classes) == {*COLOURS, "wren", "robin", "jay"}
    assert Path("birds/report.html").is_file()

    arrays = run_python(page("predict.md").partition("### Arrays")[2])
    assert len(arrays["features"]) == len(arrays["labels"]) == 16


def test_the_example_of_a_classifier(model):
    assert run_python(section("python.md", "## Classifiers"))["prediction"].label == "red"
    assert vlssl.load("copy-of-birds/").classes == COLOURS

    cosines = run_python(section("python.md", "## Asking by name"))["cosines"]
    assert cosines.shape == (len(model.predict("new/")), 2)


def test_the_example_of_a_search(model):
    variables = run_python(section("python.md", "## Searching a pool"))
    assert not set(variables["owls"]) & set(variables["pool"].search("a bird at night"))
    assert "owl" in vlssl.fit("birds/").classes


def test_the_example_of_an_inspection(workspace):
    assert run_python(section("python.md", "## Inspections"))["found"].unlabelled == 22
    assert Path("sheet.png").is_file()


def test_the_example_of_images_in_memory(workspace):
    assert sorted(run_python(section("python.md", "## Images in memory"))["model"].classes) == ["cat", "fox"]


def test_no_python_block_is_left_untested():
    """commands/test_export.py runs the one on ONNX, and commands/test_from_python.py the two on recipes.

    commands/test_threshold.py runs those on audits and thresholds.
    """
    counts = {name: len(blocks(page(name), "python")) for name in PAGES}
    expected = {"tutorial-fit.md": 1, "predict.md": 2, "audit.md": 2, "python.md": 8}
    assert counts == dict.fromkeys(PAGES, 0) | expected
