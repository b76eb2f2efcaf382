"""A study's plots, from results that are written by hand."""

from itertools import product
from pathlib import Path

import pytest

from vlssl import VlsslError
from vlssl.commands import study
from vlssl.studies import plots
from vlssl.studies.results import Results, write_results


def results_of(axes, variants=("a", "b"), accuracy=lambda cell, seed: 0.5):
    cells = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    runs = [
        {"variant": variant, "cell": cell, "seed": seed, "status": "done", "accuracy": accuracy(cell, seed)}
        | {"curve": [(10, 0.2 + 0.1 * seed), (20, 0.6)], "curve_costs": [1 + seed, 4 + seed]}
        | {"cost": 4 + seed, "clock": "CPU"}
        for seed, cell, variant in product((0, 1), cells, variants)
    ]
    return Results(format=1, title="t", baseline=variants[0], metrics=[], runs=runs)


def test_accuracy_against_steps_and_time():
    results = results_of({})
    (by_step,), (by_time,) = plots.curves_figure(results).axes, plots.time_figure(results).axes
    assert by_step.lines[0].get_xydata().round(6).tolist() == [[10, 25], [20, 60]]
    assert by_time.lines[0].get_xydata().round(6).tolist() == [[1.5, 25], [4.5, 60]]
    assert (by_time.get_xlabel(), by_time.get_ylabel()) == ("CPU seconds", "test accuracy (%)")
    for run in results.runs:
        run.curve = run.curve_costs = ()
    assert plots.curves_figure(results) is None
    assert plots.time_figure(results).axes[0].lines[0].get_xydata().tolist() == [[4.5, 50]]
    assert {line.get_linestyle() for line in plots.time_figure(results).legends[0].get_lines()} == {"None"}


@pytest.mark.parametrize(
    ("values", "places", "scale"),
    [
        (["1,010", "404", "2,525"], [404, 1010, 2525], "linear"),
        (["5%", "10%", "50%"], [5, 10, 50], "linear"),
        (["1e-4", "0.001", ".1"], [1e-4, 1e-3, 0.1], "log"),
        (["0", "0.01", "1"], [0, 0.01, 1], "symlog"),
        (["1", "null", "9"], [-0.125, 0.875, 1.875], "linear"),
    ],
)
def test_a_numeric_axis_has_a_true_scale(values, places, scale):
    (axes,) = plots.accuracy_figure(results_of({"x": values})).axes
    assert list(axes.lines[0].get_xdata()) == places and axes.get_xscale() == scale


def test_25_variants_each_have_a_style_and_a_place_in_the_legend():
    variants = [f"method ${number}$ with a long name" for number in range(25)]
    figure = plots.time_figure(results_of({}, variants))
    assert len({(line.get_color(), line.get_linestyle()) for line in figure.axes[0].lines}) == 25
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == variants
    box = legend.get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1 and not box.overlaps(figure.axes[0].get_tightbbox())


def test_343_cells_give_plots_that_can_be_read():
    axes = {name: list("1234567") for name in "xyz"}
    results = results_of(axes, accuracy=lambda cell, seed: int(cell["x"]) / 10 + int(cell["y"]) / 100)
    accuracy, curves = plots.accuracy_figure(results), plots.curves_figure(results)
    assert [own.get_xlabel() for own in accuracy.axes] == ["x", "y", "z"]
    assert list(accuracy.axes[0].lines[0].get_ydata()) == pytest.approx(range(14, 75, 10))
    assert len(curves.axes) == 18 and curves.get_figheight() < 22
    assert "18 of the 343 cells" in curves.get_suptitle()


def test_a_plot_that_fails_costs_no_table(cli, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(study, "draw_results", lambda *_: 1 / 0)
    write_results(results_of({}), tmp_path / "s.json")
    cli("study", tmp_path / "s.json", "-o", tmp_path / "out")
    assert (tmp_path / "out/s/table.md").exists() and "could not be drawn" in capsys.readouterr().err


def test_bands_span_one_standard_deviation_over_seeds():
    results = results_of({"x": ["1", "2"]}, accuracy=lambda cell, seed: int(cell["x"]) * (0.2 + 0.1 * seed))
    spread = 10 / 2**0.5  # of 20 and 30
    for figure, expected in (
        (plots.curves_figure(results), [25 - spread, 25 + spread, 60]),
        (plots.accuracy_figure(results), [25 - spread, 25 + spread, 50 - 2 * spread, 50 + 2 * spread]),
    ):
        (band,) = figure.axes[0].collections[0].get_paths()
        assert sorted(set(band.vertices[:, 1])) == pytest.approx(expected)


def test_stored_results_are_redrawn_as_vectors(cli, tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/format_2/studies/study/results.json"
    cli("study", stored, "-o", tmp_path, "--plot-formats", "PDF, svg")
    pdf = (tmp_path / "study/accuracy.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"/Image " not in pdf
    assert "standard deviation over seeds" in (tmp_path / "study/accuracy.svg").read_text(encoding="utf-8")
    assert not list(tmp_path.glob("study/*.png"))
    with pytest.raises(VlsslError, match="--plot-formats cannot have eps"):
        cli("study", stored, "-o", tmp_path, "--plot-formats", "eps")
