"""The docs' links resolve. The trainer's pages cover every setting, and their commands and code work."""

import re
import shlex
from pathlib import Path

import pytest
import typer
import yaml
from tiny import tiny_recipe

from vlssl.cli import app
from vlssl.methods import METHODS
from vlssl.methods.stacking import recipe_keys
from vlssl.runtime.errors import VlsslError
from vlssl.studies.plan import read_study
from vlssl.studies.study_file import StudyFile
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import _known_keys, read_recipe
from vlssl.training.run import train

ROOT = Path(__file__).parents[1]
ALL_PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))]
TUTORIAL = "tutorial-research.md"
TRAINER_PAGES = [TUTORIAL, "recipes.md", "training.md", "usb.md", "methods.md", "extending.md", "studies.md"]
TRAINER_PAGES += ["text.md"]
FENCED_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_TO_SAVE = re.compile(r"Save (?:it|this) as `(.*?)`[^\n]*\n\n```\w+\n(.*?)```", re.DOTALL)
USB_CONFIG = "config/classic_cv/fixmatch/fixmatch_cifar10_40_0.yaml"
USB_SETTINGS = {"algorithm": "fixmatch", "net": "wrn_28_2", "dataset": "cifar10", "num_labels": 40}


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return [code for kind, code in FENCED_BLOCK.findall(page(name)) if kind == language]


def block_with(name, language, word):
    (code,) = [code for code in blocks(name, language) if word in code]
    return code


def commands(name):
    """The words of each shell command on a page. Commands are indented blocks."""
    prose = FENCED_BLOCK.sub("", page(name)).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in prose.splitlines() if line.startswith("    ")]


def vlssl_arguments(words):
    """What a command passes to `vlssl`, directly or through a launcher. None for another program."""
    if words[0] == "vlssl":
        return words[1:]
    if "-m" not in words:
        return None
    module, *arguments = words[words.index("-m") + 1 :]
    return {"vlssl": arguments, "vlssl.train": ["train", *arguments]}.get(module)


def check_command(arguments):
    """Parse a `vlssl` command without running it, and build the recipes that it would train."""
    name, *rest = arguments
    options = typer.main.get_command(app).commands[name].make_context(name, rest).params
    overrides = list(options.get("overrides") or [])
    if name == "train":
        read_recipe(options["recipe"], overrides)
    if name == "study" and not options["file"].endswith(".json"):
        assert read_study(options["file"], overrides).runs


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """A working folder with the files that the pages tell their reader to save, and a config of USB's."""
    monkeypatch.chdir(tmp_path)
    for name in TRAINER_PAGES:
        for file, content in FILE_TO_SAVE.findall(page(name)):
            Path(file).write_text(content, encoding="utf-8")
    Path(USB_CONFIG).parent.mkdir(parents=True)
    Path(USB_CONFIG).write_text(yaml.safe_dump(USB_SETTINGS))


@pytest.mark.parametrize("name", TRAINER_PAGES)
def test_the_commands_parse_and_their_recipes_are_valid(name, readers_folder):
    found = list(filter(None, map(vlssl_arguments, commands(name))))
    assert found
    for arguments in found:
        check_command(arguments)


@pytest.mark.parametrize("command", ["train demo train.stepz=3", "train no_such", "study teds seeds=1"])
def test_a_wrong_command_would_be_noticed(command, readers_folder):
    with pytest.raises(VlsslError):
        check_command(command.split())


def test_the_gpu_checks_commands_parse(readers_folder):
    from benchmarks.gpu.check import parse

    for split in ("train", "test"):
        Path("food21", split).mkdir(parents=True)
    found = [words for words in commands("training.md") if "gpu-check" in words]
    assert found
    for words in found:
        assert parse(words[words.index("gpu-check") + 1 :]).stages


@pytest.mark.parametrize("name", TRAINER_PAGES)
def test_the_files_and_scripts_that_a_page_names_exist(name):
    files = re.findall(r"`((?:tests|vlssl|recipes|benchmarks)/[\w/.]+)`", page(name))
    modules = re.findall(r"python -m (benchmarks[\w.]+)", page(name))
    files += [module.replace(".", "/") + ".py" for module in modules]
    assert [file for file in files if not (ROOT / file).exists()] == []


def test_the_overrides_in_the_tables_are_valid(readers_folder):
    for name, recipe, count in (("usb.md", USB_CONFIG, 5), ("methods.md", "mnist_40", 3)):
        cells = re.findall(r"^\|.*?`([a-z_.]+=.*?)`", page(name), re.MULTILINE)
        assert len(cells) == count
        for overrides in cells:
            read_recipe(recipe, overrides.split())


def test_the_tutorials_script_splits_each_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = Path("food-101/images/pizza")
    photos.mkdir(parents=True)
    for number in range(200):
        (photos / f"{number}.jpg").touch()
    exec(block_with(TUTORIAL, "python", "shutil"), {})

    training, test = ({path.name for path in Path("food21").glob(f"{s}/pizza/*")} for s in ("train", "test"))
    assert (len(training), len(test), training & test) == (130, 44, set())
    classes = {path.name for path in Path("food21/train").iterdir()}
    class_file = (ROOT / "assets/classes/food101.txt").read_text(encoding="utf-8").replace("_", " ")
    assert len(classes) == 21
    assert all(name.replace("_", " ") in class_file for name in classes)


def test_the_tutorials_script_reads_a_runs_metrics(colour_photos, readers_folder, capsys):
    train(tiny_recipe(colour_photos, "runs/food101_tiny-seed0", "train.eval_every=2"))
    capsys.readouterr()
    exec(block_with(TUTORIAL, "python", "pandas"), {})

    printed = capsys.readouterr().out
    shown = block_with(TUTORIAL, "text", "selected_accuracy")
    assert printed.splitlines()[0].split() == shown.splitlines()[0].split()
    assert "NaN" not in printed


def test_the_tutorials_study_has_the_jobs_that_it_shows(readers_folder):
    assert len(read_study("compare.yaml").jobs) == 12
    with open("compare.yaml", "a", encoding="utf-8") as study:
        study.write(block_with(TUTORIAL, "yaml", "Margin"))
    jobs = read_study("compare.yaml").jobs
    assert (len(jobs), jobs[2].title) == (15, "Margin, seed 0")


def test_the_tutorials_method_trains(colour_photos, readers_folder):
    overrides = ["method.name=margin.py:Margin", "method.factor=0.8", "token_edits=on"]
    rows = list(read_metrics(train(tiny_recipe(colour_photos, "run", *overrides)).folder))
    assert 0 < rows[0]["mean_margin"] < rows[-1]["mean_margin"]
    assert rows[0]["loss_edited"] > 0


def test_the_first_method_of_the_reference_trains(colour_photos, readers_folder):
    """The page's other two methods are tested in tests/methods."""
    overrides = ["method.name=rising.py:RisingThreshold", "method.start=0", "method.end=1"]
    rows = list(read_metrics(train(tiny_recipe(colour_photos, "run", *overrides)).folder))
    assert (rows[0]["selected"], rows[-1]["selected"]) == (1, 0)


def test_the_example_recipe_builds(tmp_path):
    (tmp_path / "mine.yaml").write_text(block_with("recipes.md", "yaml", "base"))
    assert read_recipe(tmp_path / "mine.yaml").data.labels_per_class is None


def keys_in_table(text):
    """The names in the first column of the first table of keys."""
    rows = re.search(r"^\| Key \|.*\n((?:\|.*\n)+)", text, re.MULTILINE)[1]
    return re.findall(r"`(.*?)`", " ".join(row.split("|")[1] for row in rows.splitlines()))


def documented_keys(text):
    """The keys of each table under "Keys". A key without a dot belongs to the heading above it."""
    found = []
    for part in re.split(r"^### ", text.partition("\n## Keys")[2].partition("\n## ")[0], flags=re.MULTILINE):
        section = part.partition("\n")[0]
        for key in keys_in_table(part):
            assert "." not in key or key.partition(".")[0] in section.split(), f"{key} is under {section}"
            found.append(key if "." in key or not section else f"{section}.{key}")
    return found


def test_every_key_of_a_recipe_is_documented():
    keys = set(_known_keys())
    sections = {key.partition(".")[0] for key in keys if "." in key}
    assert sorted(documented_keys(page("recipes.md"))) == sorted(keys - sections)


def test_every_key_of_a_study_is_documented():
    assert sorted(keys_in_table(page("studies.md"))) == sorted([*StudyFile.model_fields, "base"])


@pytest.mark.parametrize("name", METHODS)
def test_every_method_is_documented_with_its_keys(name):
    tables = page("methods.md").partition("\n## Base methods")[2]
    row = re.search(rf"^\| `{name}` \|.*", tables, re.MULTILINE)[0]
    assert [key for key in recipe_keys(METHODS[name]) if f"`{key}`" not in row] == []


def test_every_shipped_recipe_and_study_is_listed():
    for name, pattern in (("recipes.md", "*.yaml"), ("studies.md", "studies/**/*.yaml")):
        listed = set(re.findall(r"`(?:cpu/)?(\w+)`", page(name)))
        assert {path.stem for path in (ROOT / "recipes").glob(pattern)} - listed == set()


def anchors(path):
    """The anchors that GitHub gives to a page's headings."""
    prose = FENCED_BLOCK.sub("", path.read_text(encoding="utf-8"))
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("name", ALL_PAGES)
def test_links_between_pages_lead_somewhere(name):
    file = ROOT / name
    broken = []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text(encoding="utf-8")):
        path = file.parent / target if target else file
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(f"{target}#{anchor}")
    assert broken == []
