"""Contrasts and pivots, from study files that are planned and results that are written by hand."""

import csv
import json

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from vlssl import VlsslError
from vlssl.studies.contrast_plot import contrasts_figure
from vlssl.studies.contrasts import expand, read_sum
from vlssl.studies.plan import read_study
from vlssl.studies.result_tables import markdown, write_tables
from vlssl.studies.results import Results, write_results
from vlssl.studies.study_file import Pivot
from vlssl.training.recipe.layers import Layer

LEVELS = {"errors": ["near", "fixed"], "share": ["0.2", "0.7"], "variant": ["F", "F + text"]}
INTERACTION = {"variant": "F + text - F", "errors": "near - fixed"}
# By errors, share, variant and seed.
ACCURACY = np.random.default_rng(0).uniform(0.3, 0.7, (2, 2, 2, 4))


def results_with(contrasts=None, **more):
    runs = []
    for index in np.ndindex(ACCURACY.shape):
        errors, share, variant = (
            values[place] for values, place in zip(LEVELS.values(), index, strict=False)
        )
        run = {"variant": variant, "cell": {"errors": errors, "share": share}, "seed": index[3]}
        runs.append(run | {"status": "done", "accuracy": ACCURACY[index], "severity": 1 - ACCURACY[index]})
    stated = [own for name, given in (contrasts or {}).items() for own in expand(name, given, LEVELS)]
    runs = runs[:3:-1] + runs[:4] if more.pop("shuffled", False) else runs
    return Results(
        format=1, title="t", baseline="F", metrics=["severity"], contrasts=stated, runs=runs, **more
    )


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_a_difference_of_gains_has_scipys_paired_interval_everywhere(cli, tmp_path):
    gain = ACCURACY[:, 1, 1] - ACCURACY[:, 1, 0]
    low, high = stats.ttest_rel(gain[0], gain[1]).confidence_interval()
    mean = (gain[0] - gain[1]).mean()
    write_results(results_with({"near helps": INTERACTION}, shuffled=True), tmp_path / "s.json")
    cli("study", tmp_path / "s.json", "-o", tmp_path / "out")

    folder = tmp_path / "out/s"
    stored = json.loads((folder / "results.json").read_text())["contrasts"][1]
    assert stored["at"] == {"share": "0.7"}
    assert stored["estimates"]["accuracy"]["interval"] == pytest.approx([low, high])
    assert stored["estimates"]["severity"]["interval"] == pytest.approx([-high, -low])
    row = read_csv(folder / "contrasts.csv")[2]
    assert [row[key] for key in ("contrast", "share", "metric", "seeds")] == [
        "near helps",
        "0.7",
        "accuracy",
        "4",
    ]
    assert [float(row[key]) / 100 for key in ("mean", "low", "high")] == pytest.approx([mean, low, high])
    text = f"{100 * mean:+.2f} ({100 * low:+.2f} to {100 * high:+.2f})"
    assert f"| near helps | 0.7 | 4 | {text} |" in (folder / "table.md").read_text(encoding="utf-8")
    assert f"near helps & 0.7 & 4 & {text} &" in (folder / "contrasts.tex").read_text(encoding="utf-8")
    bars = contrasts_figure(results_with({"near helps": INTERACTION})).axes[0].collections
    assert bars[1].get_segments()[0][:, 0] == pytest.approx([100 * low, 100 * high])


@pytest.mark.parametrize(
    ("stated", "weights"),
    [
        (INTERACTION | {"share": "mean"}, [-0.5, 0.5, -0.5, 0.5, 0.5, -0.5, 0.5, -0.5]),
        ({"variant": {"F": 2}, "errors": "near", "share": "0.7 − 1/4 × 0.2"}, [-0.5, 0, 2, 0, 0, 0, 0, 0]),
        (
            [
                {"variant": "F + text", "errors": "fixed", "share": "0.7"},
                {"variant": "-F", "errors": "near", "share": "0.2"},
            ],
            [-1, 0, 0, 0, 0, 0, 0, 1],
        ),
    ],
)
def test_any_weighted_sum_of_rows(stated, weights):
    ((_, estimates),) = results_with({"c": stated}).estimates()
    assert estimates["accuracy"].values == pytest.approx(weights @ ACCURACY.reshape(8, 4))


def test_a_seed_counts_only_if_every_row_has_it():
    results = results_with({"c": INTERACTION}, pivot=Pivot(columns="errors"))
    results.runs[1] = results.runs[1].model_validate(
        results.runs[1].model_dump(include={"variant", "cell", "seed"}) | {"status": "failed"}
    )
    assert [own["accuracy"].seeds for _, own in results.estimates()] == [[0, 2, 3], [0, 1, 2, 3]]
    assert "| c | 0.2 | 3 of 4 |" in markdown(results) and "(3 of 4 seeds) |" in markdown(results)


NAMES = st.lists(
    st.text("ab+-*1. ", min_size=1, max_size=4).map(str.strip).filter(bool), min_size=1, max_size=3
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(NAMES.filter(lambda names: "  " not in "".join(names)), st.lists(st.integers(-3, 3), min_size=3))
def test_a_sum_is_read_as_written_or_refused_as_ambiguous(names, numbers):
    weights = dict(zip(names, numbers, strict=False))
    text = " ".join(f"{weight:+} * {name}" for name, weight in weights.items())
    try:
        assert read_sum(text, "variant", list(weights)) == weights
    except VlsslError as error:
        assert "two ways" in str(error)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ("contrasts: {c: {variant: b - c}}", "under the contrast 'c'.*from 'c' on. The choices are: a, a"),
        ("contrasts: {c: {variant: a + b}}", r'two ways. Give the weights, as in \{"a \+ b": 1\}'),
        ("contrasts: {c: {variant: b-b}}", "cancel out"),
        ("contrasts: {c: {varient: b - a}}", "Did you mean 'variant'"),
        ("contrasts: {c: {train.steps: {3: 1}}}", "'3' is no value of train.steps"),
        ("contrasts: {c: b - a}", "Give each contrast a name"),
        ("contrasts: {c: {}}", "nothing is compared"),
        ("pivot: {rows: variant}", "needs `columns`"),
        ("pivot: {colums: variant}", "Did you mean 'columns'"),
        ("pivot: {columns: train.step}", "Did you mean 'train.steps'"),
        ("pivot: {columns: variant, rows: variant}", "given twice"),
        ("pivot: {columns: variant, values: loss}", "Add it to `metrics`"),
        ("plot_formats: [eps]", "'png', 'pdf' or 'svg'"),
    ],
)
def test_mistakes_are_named_before_anything_is_trained(stated, message, tmp_path):
    study = "recipe: demo\nseeds: [0]\naxes: {train.steps: [1, 2]}\nvariants: {a: {}, b: {}, a + b: {}}\n"
    (tmp_path / "s.yaml").write_text(study + stated)
    with pytest.raises(VlsslError, match=message):
        read_study(str(tmp_path / "s.yaml"), root=tmp_path)


def test_an_added_control_counts_only_where_it_is_named(tmp_path):
    study = yaml.safe_load("{recipe: demo, seeds: [0], controls: true, variants: {a: {}, b: {}}}")
    study["contrasts"] = {"gain": [{"variant": "mean"}, {"variant": "- labels only"}]}
    (contrast,) = read_study(Layer("the study", study), root=tmp_path).contrasts
    assert {term.variant: term.weight for term in contrast.terms} == {"a": 0.5, "b": 0.5, "labels only": -1}


def test_a_pivot_by_hand(tmp_path):
    write_tables(results_with(pivot=Pivot(rows="variant", columns=["share", "errors"])), tmp_path)
    cells = [
        f"{100 * own.mean():.1f} ± {100 * own.std(ddof=1):.1f}"
        for own in (ACCURACY[0, 0, 1], ACCURACY[1, 0, 1], ACCURACY[0, 1, 1], ACCURACY[1, 1, 1])
    ]
    table = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert "| variant | share 0.2, errors near | share 0.2, errors fixed | share 0.7, errors near |" in table
    assert f"| F + text | {' | '.join(cells)} |" in table
    latex = (tmp_path / "pivot.tex").read_text(encoding="utf-8").splitlines()
    assert latex[2] == r"\begin{tabular}{lcccc}"
    assert (
        latex[4] == r"\multicolumn{1}{c}{} & \multicolumn{2}{c}{share 0.2} & \multicolumn{2}{c}{share 0.7} \\"
    )
    assert latex[5] == r"variant & errors near & errors fixed & errors near & errors fixed \\"

    write_tables(results_with(pivot=Pivot(columns="variant", values=["severity", "difference"])), tmp_path)
    row = read_csv(tmp_path / "pivot.csv")[2]
    paired = stats.ttest_rel(ACCURACY[1, 0, 1], ACCURACY[1, 0, 0]).confidence_interval()
    assert (row["errors"], row["share"], row["F, difference"]) == ("fixed", "0.2", "")
    assert float(row["F, severity"]) == pytest.approx(1 - ACCURACY[1, 0, 0].mean())
    assert float(row["F + text, difference_low"]) == pytest.approx(100 * paired.low)
