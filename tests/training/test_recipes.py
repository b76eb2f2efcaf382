import os
from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vlssl import VlsslError
from vlssl.methods import find_method
from vlssl.storage.files import shipped
from vlssl.training.recipe import _known_keys, build_recipe, flat_settings, read_recipe, resolved, to_yaml
from vlssl.training.recipe.layers import file_layers, find_file, override_layer
from vlssl.training.recipe.yaml_text import parse_yaml

LEAST = "data: {source: photos}\nencoder: {name: facebook/dinov2-small}\n"
SHIPPED = sorted(path.stem for path in shipped("recipes").glob("*.yaml"))


@pytest.fixture
def read(tmp_path):
    def read(text, *overrides, encoding="utf-8"):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return read_recipe(tmp_path / "mine.yaml", overrides)

    return read


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_recipe_builds_and_its_resolved_form_reads_back(name, read):
    recipe = read_recipe(name)
    assert read(to_yaml(recipe)) == recipe


def test_food101_404_has_the_papers_settings():
    recipe = read_recipe("recipes/food101_404.yaml")
    expected = {
        "data.source": "ethz/food101",
        "data.labels_per_class": 4,
        "encoder.name": "facebook/vit-mae-base",
        "encoder.drop_path": 0.2,
        "text.model": "openai/clip-vit-base-patch32",
        "method.initial_threshold": 1,
        "method.fairness_weight": 0.001,
        "guidance.teds_weight": 0.01,
        "guidance.temperature": 0.07,
        "optimizer.lr": 1e-4,
        "optimizer.layer_decay": 0.75,
        "optimizer.weight_decay": 0.03,
        "train.steps": 204800,
        "train.batch_size": 32,
        "train.ema": 0,
    }
    assert flat_settings(resolved(recipe)).items() >= expected.items()
    assert (recipe.train.warmup_steps, recipe.train.unlabelled_batch_size) == (10240, 32)
    shorter = read_recipe("food101_404", ["train.steps=2000", "seed=1"])
    assert (shorter.train.warmup_steps, shorter.output) == (100, "runs/food101_404-seed1")


def test_values_take_the_type_of_their_key(read):
    recipe = read(
        "data: {source: 2024, classes: [no, 01, 1e3], flip: no}\nencoder: {name: x}\noptimizer: {lr: 1e-4}",
        "train.steps=1_000",
        "guidance={}",
        "text.prompt={}, a kind of food: tasty",
    )
    assert (recipe.data.source, recipe.data.classes, recipe.data.flip) == ("2024", ["no", "01", "1e3"], False)
    assert (recipe.optimizer.lr, recipe.train.steps) == (0.0001, 1000)
    assert recipe.text.prompt == "{}, a kind of food: tasty"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files(read, encoding):
    assert (
        read(LEAST.replace("photos", "café").replace("\n", "\r\n"), encoding=encoding).data.source == "café"
    )


def test_a_recipe_in_a_code_page_is_refused_with_the_cure(read):
    with pytest.raises(VlsslError, match=r"mine\.yaml is not text in UTF-8\. Save it as UTF-8\.$"):
        read(LEAST.replace("photos", "café"), encoding="cp1252")


def test_a_later_choice_drops_the_inherited_settings_that_it_idles():
    recipe = read_recipe("food101_404", ["method.name=fixmatch", "guidance=null", "data.label_share=0.1"])
    assert recipe.method.options == {"threshold": 0.95}
    assert "text" not in resolved(recipe)
    assert recipe.data.labels_per_class is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {stpes: 5}", r"mine\.yaml, train\.stpes is no setting\. Did you mean 'train\.steps'"),
        ("train: {lr: 5}", r"Did you mean 'optimizer\.lr'"),
        ("steps: 5", r"Did you mean 'teacher\.steps' or 'train\.steps'"),
        ("method: {momentun: 0.5}", r"Did you mean 'method\.momentum'"),
        ("method: {name: freematch, threshold: 0.5}", r"method\.threshold is no setting for freematch"),
        ("method: {name: fixmach}", "Did you mean 'fixmatch'"),
        ("method: {name: 'os:system'}", "must be a subclass"),
        ("seed: 1\nseed: 2", r"mine\.yaml, line 4: the key 'seed' is given twice"),
        ("train.steps: 1\ntrain: {steps: 2}", r"train\.steps is given twice"),
        ("base: mine.yaml", "form a loop"),
        ("base: food101_44", "Did you mean 'food101_404'"),
        ("train: {steps: many}", r"train\.steps cannot be 'many'"),
        ("train: 5", "section"),
        ("optimizer: {lr: .nan}", r"optimizer\.lr cannot be"),
        ("train:\n\tsteps: 5", "line 4 is not valid YAML"),
        ("guidance:\n  # weight: 2", r"mine\.yaml, guidance has nothing under it.*`guidance: on`"),
        ("base: food101_404\nteacher:", "`teacher: null` to turn it off"),
        ("train: {steps: 1.5e0}", r"train\.steps cannot be '1\.5'"),
        ("train: {steps: 1e12}", r"train\.steps cannot be .* less than or equal"),
        ("train: {<<: 5}", r"line 3: `<<` merges `key: value` lines"),
        ("train: &a {<<: *a}", "an alias holds itself"),
        ("output: $NOT_SET/run", r"mine\.yaml, output uses the environment variable NOT_SET"),
        ("data.test: a/${NOT_SET}_b", r"data\.test uses the environment variable NOT_SET,"),
        ("base: $NOT_SET/base.yaml", "`base` is wrong.* variable NOT_SET"),
        ("seed:\xa01\noutput: run", "not valid YAML.*no-break spaces"),
        ("format: 2", "Upgrade vlssl"),
        ("format: ²", "format cannot be '²'"),
        ('output: "a\\0"', "output cannot be .* null character"),
        ("format: 2.0", "format cannot be"),
        ('output: "\\ud800"', "line 3: an escape stands for no character"),
        ('output: "\\U99999999"', "not valid YAML"),
        ("train.batch_size: 1000000000", r"train\.batch_size cannot be .* 65536"),
        ("train.unlabelled_ratio: 5000", r"train\.unlabelled_ratio makes batches of over 65,536"),
        ("head.adapter: 1000000000", r"head\.adapter cannot be"),
        ("encoder.tune: lora\nencoder.lora_rank: 1000000", r"encoder\.lora_rank cannot be"),
        ("encoder.image_size: 140000", r"encoder\.image_size cannot be"),
        ("train.workers: 100000", r"train\.workers cannot be"),
        ("optimizer: {momentum: 0.5}", r"optimizer\.momentum has no effect: optimizer\.name is not sgd"),
        ("encoder.tune: frozen\nguidance: on", "cannot move the features"),
        ("guidance: {weight: 0}", "greater than 0"),
        ("encoder.tune: frozen\nencoder.cached_views: 1\nmethod.name: pi_model", "2 or more"),
        ("encoder.lora_rank: 4", "has no effect"),
        ("text: {model: bert}", "has no effect"),
        ("token_edits: {stage: 1}", "has no effect"),
        ("teacher: {accuracy: 0.5}", "has no effect"),
        ("teacher: {kind: model}", r"teacher\.path is needed"),
        ("train: {steps: 10, warmup: 20}", r"train\.warmup must be"),
        ("train: {batch_size: 6, accumulate: 4}", "must divide"),
        ("encoder.tune: frozen\nencoder.cached_views: 2\ntoken_edits: on", "token edits cannot work"),
        ("encoder.tune: frozen\nencoder.cached_views: 2\nmethod.name: pepl", "pepl cannot work"),
    ],
)
def test_faults_name_the_file_the_key_and_the_cure(read, text, message):
    with pytest.raises(VlsslError, match=message):
        read(LEAST + text)


def test_a_faulty_override_is_blamed_on_the_command_line(read):
    with pytest.raises(VlsslError, match=r"the command line, train\.step is no setting"):
        read(LEAST, "train.step=5")
    with pytest.raises(VlsslError, match="must be key=value"):
        read(LEAST, "train.steps")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text(min_size=1), min_size=1))
def test_any_text_stays_that_text(names):
    assert parse_yaml(yaml.safe_dump(names), "test") == names


KEYS = [
    *flat_settings(resolved(read_recipe("food101_404_edits"))),
    "teacher.kind",
    "encoder.options.depth",
    "a.b.c",
    ".",
]
VALUES = [
    "",
    "0",
    "1",
    "-1",
    "0.5",
    "on",
    "{}",
    "[1]",
    "[",
    "{a: [b]}",
    "x",
    "sgd",
    "frozen",
    "supervised",
    "a:b",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(VALUES)), max_size=3))
def test_any_overrides_give_a_recipe_or_our_error(pairs):
    try:
        recipe = read_recipe("food101_404", [f"{key}={value}" for key, value in pairs])
    except VlsslError as error:
        assert "\n" not in str(error)
    else:
        assert recipe.train.warmup_steps <= recipe.train.steps


def test_a_tilde_is_the_home_folder(read):
    assert read(LEAST, "output=~/run").output == os.path.expanduser("~/run")


def test_a_section_whose_lines_are_commented_out_adds_nothing(read):
    base = "base: digits_small\noutput: run\n"
    assert read(f"{base}train:\n  # steps: 5\noptimizer:\nmethod:\nencoder:\n  options:\n") == read(base)
    assert read(f"{LEAST}train:\n  # steps: 5\n") == read(LEAST)


@pytest.mark.parametrize("off", ["null", "~", "off", "false"])
def test_guidance_is_turned_off_in_so_many_words(read, off):
    assert read(f"base: food101_404\nguidance: {off}").guidance is None
    assert read("base: food101_404", "guidance=").guidance is None


def test_whole_numbers_in_scientific_notation(read):
    recipe = read(
        f"{LEAST}output: 1e3\ntrain: {{steps: 1e3, eval_every: 2.5E+2}}",
        "history.rows=1.0e4",
    )
    assert (recipe.train.steps, recipe.train.eval_every, recipe.history.rows) == (1000, 250, 10_000)
    assert recipe.output == "1e3"


def test_merge_keys_follow_yaml(read):
    text = "a: &a {x: p, y: p}\nb: &b {y: q, z: q, <<: *a}\nc: {x: r, <<: [*a, *b]}\nd: {'<<': s}"
    merged = parse_yaml(text, "test")
    assert merged["b"] == {"x": "p", "y": "q", "z": "q"}
    assert merged["c"] == {"x": "r", "y": "p", "z": "q"}  # its own keys win, and then the first alias
    assert merged["d"] == {"<<": "s"}
    recipe = read(f"{LEAST}teacher: &short {{steps: 7}}\ntrain:\n  <<: *short\n  batch_size: 4")
    assert (recipe.train.steps, recipe.train.batch_size) == (7, 4)


def test_variables_are_replaced_in_paths_alone(read, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    (tmp_path / "below.yaml").write_text("data: {source: $NOT_SET}\nencoder: {name: $SCRATCH/vit}")
    recipe = read(
        "base: $SCRATCH/below.yaml\noutput: ${SCRATCH}/run\nguidance: on\ntext.prompt: $SCRATCH {}\n"
        "data: {source: $SCRATCH/photos, classes: [$SCRATCH, $USD]}",
        "data.test=$SCRATCH/$5",
    )
    paths = [recipe.output, recipe.encoder.name, recipe.data.source, recipe.data.test]
    assert paths == [f"{tmp_path}/{name}" for name in ("run", "vit", "photos", "$5")]
    assert (recipe.text.prompt, recipe.data.classes) == ("$SCRATCH {}", ["$SCRATCH", "$USD"])
    monkeypatch.delenv("SCRATCH")
    assert read(to_yaml(recipe)) == recipe


def test_a_name_with_a_dollar_is_taken_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("USD", "elsewhere")
    (tmp_path / "in$USD").mkdir()
    (tmp_path / "my$own.yaml").write_text(LEAST.replace("photos", "in$USD/photos"))
    recipe = read_recipe("my$own")
    assert (recipe.data.source, recipe.output) == ("in$USD/photos", "runs/my$own-seed0")


def test_method_files_of_one_name_stay_apart(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        code = f"from vlssl.methods import Method\nclass M(Method):\n    home = {folder!r}"
        (tmp_path / folder / "m.py").write_text(code)
    assert [find_method(f"{tmp_path / folder}/m.py:M").home for folder in "ab"] == ["a", "b"]


def aliases(first, levels):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases("x", 12), "more than 200,000 values"),
        (aliases("x" * 10_000, 4), "5,000,000 characters"),
        ("#" * 5_000_001, "5,000,000 characters"),
        ("a: " + "[" * 40 + "]" * 40, "more than 32 levels"),
        ("a: " + "[" * 100_000, "more than 32 levels"),
    ],
    ids=range(5),
)
def test_yaml_beyond_the_limits(read, text, message):
    with pytest.raises(VlsslError, match=rf"mine\.yaml .*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["encoder.name=wrn-28-8000"], "no deeper or wider"),
        (
            ["encoder.name=timm:vit_tiny_patch16_224", "encoder.options.depth=100000"],
            "keep depth from 0 to 256",
        ),
    ],
)
def test_architectures_beyond_the_limits(read, overrides, message):
    with pytest.raises(VlsslError, match=message):
        read(LEAST, "encoder.weights=random", *overrides)


WHOLE = to_yaml(read_recipe("food101_404_edits"))
PIECES = [
    *"\n\t :-[]{}&*!|>'\"#?,.²\0",
    "",
    "&a ",
    "*a",
    "<<: ",
    "!!set ",
    "---\n",
    "1e999",
    "9" * 5000,
    "x" * 300,
]


@settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.tuples(st.integers(0, len(WHOLE)), st.integers(0, 9), st.sampled_from(PIECES)),
        min_size=1,
        max_size=2,
    )
)
def test_any_damage_to_a_file_gives_a_recipe_or_our_error(read, cuts):
    text = WHOLE
    for start, length, piece in cuts:
        text = text[:start] + piece + text[start + length :]
    try:
        recipe = read(text)
    except VlsslError as error:
        assert str(error)
    else:
        assert read(to_yaml(recipe)) == recipe


@pytest.mark.parametrize(
    "value", ["9" * 400, "1e308", "²", "x" * 300, "a\0b", "~nobody/x", "[[]]"], ids=range(7)
)
def test_every_key_takes_an_absurd_value_or_refuses_it(value):
    layers = file_layers(find_file("food101_404_edits"))
    for key in _known_keys():
        with suppress(VlsslError):
            assert to_yaml(build_recipe([*layers, override_layer([f"{key}={value}"])]))
