import tracemalloc

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot as plt
from matplotlib.text import Text

import sleepjax as sj
from sleepjax.cli.reporting import default_figure
from tests.results.synthetic import abstention, power_law

pytestmark = pytest.mark.filterwarnings("error")


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def band_at(ax, x):
    vertices = ax.collections[0].get_paths()[0].vertices
    heights = vertices[vertices[:, 0] == x, 1]
    return heights.min(), heights.max()


def test_curves_and_bands(monkeypatch):
    monkeypatch.setattr("sleepjax.results.selection.BLOCK_SIZE", 100)
    result = power_law(draws=4)
    runs = result.regret.sel(learner="A").astype(float)
    last = runs.values[..., -1]
    ax = sj.plot(result).axes[0]
    np.testing.assert_allclose(lines(ax)["A"].get_ydata(), runs.mean(["draw", "seed"]))
    assert band_at(ax, 1000) == pytest.approx(tuple(sj.summary(result).loc[0, ["regret_low", "regret_high"]]))
    assert band_at(sj.plot(result, band="quantile", level=0.5).axes[0], 1000) == pytest.approx(
        np.quantile(last, [0.25, 0.75])
    )
    assert band_at(sj.plot(result, band="sd").axes[0], 1000)[1] == pytest.approx(last.mean() + last.std(ddof=1))
    assert not sj.plot(result, band=None).axes[0].collections
    assert not sj.plot(result.isel(learner=0, draw=0, seed=0)).axes[0].collections


def test_final_values_against_an_axis():
    ax = sj.plot(power_law(noise=0, horizon=[1000, 10, 100]), x="horizon").axes[0]
    assert lines(ax)["B"].get_xydata().tolist() == [[10, 10], [100, 100], [1000, 1000]]
    assert ax.get_xscale() == "log"
    assert sj.plot(power_law(cost=np.linspace(0.01, 0.95, 18)), x="cost").axes[0].get_xscale() == "linear"


def test_rates_have_a_log_round_axis():
    ax = sj.plot(abstention().sel(cost=0.3), "fraction_abstained").axes[0]
    np.testing.assert_allclose(lines(ax)["A"].get_ydata(), 0.7)
    assert (ax.get_xscale(), ax.get_title(), ax.get_ylabel()) == ("log", "cost = 0.3", "Fraction abstained")


def test_rounding_is_not_magnified_into_a_trend():
    figure = sj.plot(abstention(costs=[0.1]), "loss_per_round")
    figure.draw_without_rendering()
    assert figure.axes[0].get_ylim() == pytest.approx((0.095 * 0.95, 0.095 * 1.05))


def test_error_against_coverage_follows_the_cost_under_any_name():
    result = abstention(costs=(0.5, 0.1, 0.0))
    result = result.assign_coords(c=result.cost).swap_dims(cost="c")
    (ax,) = sj.plot(result, "error", "coverage").axes
    np.testing.assert_allclose(lines(ax)["A"].get_xydata(), [[0, np.nan], [0.1, 0.05], [0.5, 0.25]], rtol=1e-5)
    (ax,) = sj.plot(result.sel(c=0.5), "error", "coverage").axes
    np.testing.assert_allclose(lines(ax)["B"].get_xydata()[1], [0.5, 0.25])
    assert sj.plot(result, "loss", x="cost").axes[0].get_xlabel() == "cost"


def test_one_quantity_against_another_is_joined_along_the_only_numeric_axis():
    result = power_law(noise=0, K=[3, 1, 2], data=["x", "y"], fixed=[7])
    result = result.assign(loss=result.loss * result.K, regret=result.regret / result.K)
    figure = sj.plot(result, "loss", "regret")
    assert len(figure.axes) == 2
    np.testing.assert_allclose(lines(figure.axes[0])["B"].get_xydata(), [[1000, 1250], [500, 2500], [1000 / 3, 3750]])
    assert len(sj.plot(result.sel(data="x"), "loss", "regret", col="K").axes) == 3
    two = power_law(K=[1, 2], rate=[1, 2, 3])
    assert len(sj.plot(two, "loss", "regret").axes) == 6
    assert list(lines(sj.plot(two.sel(learner="A"), "loss", "regret", hue="K").axes[0])) == ["K = 1", "K = 2"]
    assert len(lines(default_figure(power_law(K=range(70)), {"x": "loss"}).axes[0])["A"].get_xdata()) == 70


def test_distribution_shows_each_run():
    result = power_law(draws=2)
    ax = sj.plot(result, kind="distribution").axes[0]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["A", "B"]
    dots = ax.collections[1].get_offsets()
    np.testing.assert_allclose(dots[:, 1], np.sort(result.regret.sel(learner="B", t=1000).values.ravel()))
    assert np.abs(dots[:, 0] - 1).max() < 0.5


def test_facets_hold_their_own_data():
    result = power_law(data=["x", "y"], K=[2, 3, 4])
    figure = sj.plot(result, row="data", col="K")
    assert figure.axes[0].get_gridspec().get_geometry() == (2, 3)
    assert figure.axes[3].get_title() == "y, K = 2"
    expected = result.regret.sel(learner="A", data="y", K=2).mean(["draw", "seed"])
    np.testing.assert_allclose(lines(figure.axes[3])["A"].get_ydata(), expected, rtol=1e-6)
    figure = sj.plot(result.sel(data="x"), hue="K")
    assert list(lines(figure.axes[1])) == ["K = 2", "K = 3", "K = 4"]
    assert figure.axes[0].get_ylim() == figure.axes[1].get_ylim()
    assert sj.plot(power_law(K=range(7))).axes[0].get_gridspec().get_geometry() == (3, 3)


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (sj.final, {"x": "horizon"}),
        (lambda r: r.regret, {"col": "learner"}),
        (lambda r: r.sel(t=10), {}),
        (lambda r: r.sel(t=[10]), {}),
        (lambda r: r.mean(["learner", "draw", "seed"]), {"logy": True, "logx": True}),
        (lambda r: r.sel(horizon=10), {"x": "horizon", "bounds": {"b": 3}}),
        (lambda r: r, {"x": "learner", "hue": "horizon", "bounds": {"b": 3}}),
        (lambda r: r, {"x": "horizon", "kind": "distribution", "col": "learner"}),
        (lambda r: r.assign(pulls=r.regret.expand_dims(arm=3, axis=-1)), {"y": "pulls", "x": "arm"}),
        (lambda r: r.assign(best=r.regret.min("learner")), {"y": "best", "band": "quantile"}),
    ],
)
def test_selections_and_layouts_draw(change, options):
    figure = sj.plot(change(power_law(horizon=[10, 1000])), **options)
    figure.draw_without_rendering()
    assert all(any(np.isfinite(line.get_ydata()).any() for line in ax.lines) for ax in figure.axes)


def test_styles_are_distinct_and_follow_the_learner():
    result = power_law({f"L{n}": 0.5 for n in range(20)})
    assert len({(line.get_color(), line.get_linestyle()) for line in sj.plot(result).axes[0].lines}) == 20
    figure, (left, right) = plt.subplots(1, 2)
    assert sj.plot(result.isel(learner=[0, 1]), ax=left) is figure
    sj.plot(result.isel(learner=[1]), ax=right)
    sj.plot(result.isel(learner=[2]), ax=right)
    assert lines(left)["L1"].get_color() == lines(right)["L1"].get_color() != lines(right)["L2"].get_color()
    assert [text.get_text() for text in right.get_legend().get_texts()] == ["L1", "L2"]
    plt.close(figure)


def test_learners_without_a_diagnostic_are_left_out():
    result = power_law()
    figure = sj.plot(result.assign(phase=result.regret.where(result.learner == "B")), "phase")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["B"]


def test_bounds_follow_panels_and_do_not_flatten_curves():
    result = power_law(noise=0, K=[1, 2]).sel(learner=["B"])
    near = (0.7 * result.K * result.t).isel(K=[1, 0])
    figure = sj.plot(result, bounds={"near": near, "far": lambda t: 1e3 * t, "one": near.sel(K=2)})
    first, second = map(lines, figure.axes)
    assert (first["near"].get_ydata()[-1], second["near"].get_ydata()[-1]) == (700, 1400)
    assert second["near"].get_linestyle() == "--"
    assert "one" in second and "one" not in first
    assert 1400 < figure.axes[1].get_ylim()[1] < 2200
    assert [text.get_text() for text in figure.axes[0].texts] == ["↑ far ends at 1,000,000"]


def test_bound_over_t_is_read_at_each_horizon_and_averaged_over_draws():
    result = power_law(draws=2, horizon=[10, 1000])
    ax = sj.plot(result, x="horizon", bounds=[(result.t * (result.draw + 1)).rename("b")]).axes[0]
    assert lines(ax)["b"].get_xydata().tolist() == [[10, 15], [1000, 1500]]


@pytest.mark.parametrize("options", [{}, {"x": "data"}, {"kind": "distribution"}])
def test_labels_stay_literal(options):
    names = ["_hidden", r"$\oops$", "$x^$", r"$\title$"]
    figure = sj.plot(power_law(dict.fromkeys(names[:2], 0.5), data=names[2:3]), title=names[3], **options)
    figure.draw_without_rendering()
    assert set(names) <= {text.get_text() for text in figure.findobj(Text) if not text.get_parse_math()}


def test_files_embed_truetype_and_no_global_state_changes(tmp_path):
    before, figures = dict(matplotlib.rcParams), plt.get_fignums()
    figure = sj.plot(power_law(), save=tmp_path / "new" / "a.png")
    figure.savefig(tmp_path / "b.pdf")
    sj.plot(power_law(), ax=matplotlib.figure.Figure().subplots(), save=tmp_path / "c.pdf")
    assert (tmp_path / "new" / "a.png").read_bytes()[:4] == figure._repr_png_()[:4] == b"\x89PNG"
    for name in ("b.pdf", "c.pdf"):
        content = (tmp_path / name).read_bytes()
        assert b"/FontFile2" in content and b"/Type3" not in content
    assert (dict(matplotlib.rcParams), plt.get_fignums()) == (before, figures)


def test_show_hands_the_figure_to_pyplot(monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(plt.gcf()))
    figure = sj.plot(power_law())
    figure.show()
    plt.close(figure)
    assert shown == [figure]


def test_large_results_are_not_copied(monkeypatch):
    monkeypatch.setattr("sleepjax.results.selection.BLOCK_SIZE", 2**17)
    result = power_law({"A": 0.5}, seeds=20_000, t=range(1, 201))
    sj.plot(power_law())
    tracemalloc.start()
    sj.plot(result, "loss_per_round")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.loss.nbytes / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "regrt"}, "Did you mean 'regret'"),
        ({"x": "densty"}, "Did you mean 'density'"),
        ({"x": "coverage"}, "needs 'abstained'"),
        ({"band": "ci"}, "Unknown band"),
        ({"kind": "violin"}, "Unknown kind"),
        ({"hue": "seed"}, "cannot be hue"),
        ({"x": "density", "col": "density"}, "two places"),
        ({"x": "density", "logx": True}, "would hide density = 0"),
        ({"ax": matplotlib.figure.Figure().subplots()}, "ax holds one panel"),
        ({"save": "figure.docx"}, "figure format"),
        ({"bounds": np.sqrt}, "needs a label"),
        ({"bounds": {"b": [1, 2]}}, "must be a DataArray"),
        ({"bounds": {"b": xr.DataArray([1], {"K": [2]})}}, "varies along 'K'"),
        ({"bounds": {"b": xr.DataArray([1], {"density": [0.7]})}}, "no finite value"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(sj.InputError, match=message):
        sj.plot(power_law(density=[0, 0.5]), **options)


def test_unreadable_plots_are_refused_with_advice():
    with pytest.raises(sj.InputError, match=r"162 panels.*x='cost'"):
        sj.plot(power_law(data=range(9), cost=range(18)))
    with pytest.raises(sj.InputError, match="told apart"):
        sj.plot(power_law(K=range(50)), hue="K")
    with pytest.raises(sj.InputError, match="no positive value"):
        sj.plot(-power_law(), logy=True)


def test_a_series_is_a_bound_at_the_values_of_its_index():
    figure = sj.plot(power_law(K=[2, 4]), x="K", bounds={"mine": pd.Series({4: 40.0, 2: 20.0})})
    assert figure.axes[0].lines[-1].get_xydata().tolist() == [[2, 20], [4, 40]]


@pytest.mark.parametrize(("top", "labels"), [(3.0, ["0.2", "0.5", "1", "2"]), (0.19, ["0.16", "0.17", "0.18", "0.19"])])
def test_a_short_log_axis_has_plain_numbers(top, labels):
    result = xr.Dataset({"loss": ("t", [0.16, top])}, {"t": [1, 2]})
    (ax,) = sj.plot(result, "loss", logy=True).axes
    low, high = ax.get_ylim()
    assert set(labels) <= {label.get_text() for label in ax.get_yticklabels() if low <= label.get_position()[1] <= high}
