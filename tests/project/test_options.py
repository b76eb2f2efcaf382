"""Options are declared once, and reach Python, the command line and the project from there."""

import inspect
import pydoc
import subprocess
import sys

import pytest
import typer.main

import vlssl
from vlssl import VlsslError
from vlssl.cli import app
from vlssl.options.data import DataOptions
from vlssl.options.evaluate import EvaluateOptions
from vlssl.options.fit import FitOptions
from vlssl.options.report import ReportOptions
from vlssl.options.suggest import SuggestOptions
from vlssl.project.project import Project

MODELS = {
    "fit": FitOptions,
    "inspect": DataOptions,
    "suggest": SuggestOptions,
    "report": ReportOptions,
    "evaluate": EvaluateOptions,
}


@pytest.mark.parametrize("command", MODELS)
def test_python_and_the_command_line_show_every_option(command):
    function = getattr(vlssl, command)
    parameters = inspect.signature(function).parameters
    text = " ".join(pydoc.plain(pydoc.render_doc(function)).split())
    flags = {flag.name: flag for flag in typer.main.get_command(app).commands[command].params}
    assert "utf8_first" not in [*parameters, *flags]
    for name in MODELS[command].public_names():
        field = MODELS[command].model_fields[name]
        assert parameters[name].default == field.default
        assert f"{name}: {field.description}" in text
        assert (command, name) == ("suggest", "multi_label") or field.description in flags[name].help


def test_help_imports_no_torch():
    code = (
        "import sys; from vlssl.cli import app\n"
        "for words in (['--help'], ['fit', '--help']): app(words, standalone_mode=False)\n"
        "assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--max-pool" in result.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_pol": 1}, "no option 'max_pol'. Did you mean 'max_pool'"),
        ({"seed": 1.5}, "--seed cannot be 1.5"),
        ({"student_size": 2, "tune": True}, "--student-size cannot be 2. It should be greater"),
        ({"small": True, "tune": True}, "different models"),
        ({"steps": 2}, "no effect without --tune"),
        ({"forget": "test"}, "--forget needs a project"),
    ],
)
def test_a_wrong_option_is_named(source, options, words):
    with pytest.raises(VlsslError, match=words):
        vlssl.fit(source, **options)


def test_an_option_displaces_the_remembered_ones_that_it_makes_idle():
    remembered = {"tune": True, "steps": 5, "student": "vit", "group_column": "visit", "seed": 3}
    assert FitOptions.of(steps=9, seed=None).over(remembered).given() == remembered | {"steps": 9}
    assert FitOptions.of(tune=False, group_level=1).over(remembered).given() == {
        "tune": False,
        "group_level": 1,
        "seed": 3,
    }
    assert FitOptions.of(forget=["tune", "group-column"]).over(remembered).given().keys() == {
        "seed",
        "forget",
    }


def test_options_become_the_words_that_give_them():
    options = FitOptions.of(encoders=["a", "b"], fast=False, details=True, max_pool=3, device="cpu")
    words = options.as_arguments(["encoders", "fast", "details", "max_pool", "seed"])
    assert " ".join(words) == "--encoder a --encoder b --details --no-fast --max-pool 3"


def test_a_remembered_path_that_is_gone_names_the_cure(source, put, tmp_path):
    checked = put("cat/t.png", root="checked")
    project = Project.create(tmp_path / "run", source, test=checked)
    checked.rename(tmp_path / "elsewhere")
    with pytest.raises(VlsslError, match="--forget test"):
        project.read()
    assert Project.create(project.folder, source, forget="test").options.test is None


def test_accepting_the_guesses_of_one_file_is_not_remembered(project, source, tmp_path):
    def guesses(name):
        file = tmp_path / f"{name}.csv"
        file.write_text(f"path,label,confidence,guess\n{source}/unlabelled/{name}.png,cat,0.9,cat\n")
        return file

    Project.create(project.folder, source, labels=guesses("c"), accept_guesses=True)
    later = Project.create(project.folder, source, labels=guesses("d"))
    assert len(later.state().labels) == 1 and not later.options.accept_guesses
