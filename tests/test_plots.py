import io
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import ipjax
from ipjax import plots
from ipjax.numerics.modules import replace

X = np.array([0.9, 1.7, -0.4, 2.2, 1.1, 0.3, 1.6, 0.8])
Y = np.array([-1.1, 0.9, 0.4, -0.2, 1.3, -0.7])
TEETH = pd.read_csv(Path(__file__).parents[1] / "data" / "toothgrowth.csv")
THREE = plots.prior_posterior, plots.sequential, plots.robustness
slow = pytest.mark.slow


def drawn(plot, subject, panels=1, **keywords):
    """Rendered too, since that is when matplotlib parses text."""
    figure = Figure(layout="constrained")
    axes = figure.subplots(panels)
    assert np.array_equal(plot(subject, axes, **keywords), axes)
    figure.savefig(io.BytesIO(), dpi=30)
    return axes


def line(ax, label):
    return next(found for found in ax.lines if found.get_label().startswith(label)).get_xydata().T


def texts(ax):
    return [ax.get_title("left"), ax.get_xlabel(), *(text.get_text() for text in ax.get_legend().get_texts())]


def test_early_points_are_undefined_and_the_rest_are_the_test_on_each_prefix():
    values = [math.nan, 2, 2, 2, 3.1, 1.4, 2.6]
    n, log_bf10 = line(drawn(plots.sequential, ipjax.ttest(values)), "estimate")
    assert_array_equal(n, np.arange(1, 7))
    assert np.isnan(log_bf10[:3]).all()
    assert_allclose(log_bf10[3:], [ipjax.ttest(values[:end]).log_bf10 for end in (5, 6, 7)], atol=4 * 0.01)


def test_pairs_that_start_constant_up_to_rounding_are_undefined():
    before = X * 100
    result = ipjax.ttest(before + np.array([0.1] * 5 + [0.4, -0.2, 0.3]), before, paired=True)
    assert_array_equal(np.isnan(line(drawn(plots.sequential, result), "estimate")[1]), [True] * 5 + [False] * 3)


def test_groups_arrive_in_the_order_of_the_table():
    result = ipjax.ttest(X, by=list("aaaababb"))
    log_bf10 = line(drawn(plots.sequential, result), "estimate")[1]
    assert np.isnan(log_bf10[:4]).all()
    expected = [ipjax.ttest(X[:4], X[4:5]).log_bf10, result.log_bf10]
    assert_allclose(log_bf10[[4, 7]], expected, atol=4 * 0.01)


def test_a_table_sorted_by_group_arrives_in_step():
    ax = drawn(plots.sequential, ipjax.ttest(X, by=list("aaaabbbb")))
    assert "in step" in ax.get_xlabel()
    assert line(ax, "estimate")[1, 3] == pytest.approx(ipjax.ttest(X[:2], X[4:6]).log_bf10, abs=4 * 0.01)


def test_a_chosen_box_is_kept_for_every_prefix():
    box = ipjax.Box(2.5)
    log_bf10 = line(drawn(plots.sequential, ipjax.ttest(X, constraint=box)), "estimate")[1]
    assert log_bf10[3] == pytest.approx(ipjax.ttest(X[:4], constraint=box).log_bf10, abs=4 * 0.01)


@pytest.mark.parametrize(
    ("plot", "label", "shift"),
    [(THREE[0], "posterior", 100), (THREE[0], "integral", 100), (THREE[1], "estimate", 0), (THREE[2], "estimate", 0)],
)
def test_shifting_the_data_and_the_null_together_changes_nothing(plot, label, shift):
    plain, shifted = (line(drawn(plot, ipjax.ttest(X + mu, mu=mu)), label) for mu in (0, 100))
    assert_allclose(shifted - [[shift], [0]], plain, atol=1e-3)


def test_the_posterior_curve_is_a_density_with_the_reported_mean():
    result = ipjax.ttest(X)
    x, density = line(drawn(plots.prior_posterior, result), "posterior")
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.005)
    assert np.trapezoid(x * density, x) == pytest.approx(result.effects()["mean"].mean, abs=0.01)


@pytest.mark.parametrize(
    "test",
    [
        lambda: ipjax.ttest(X - 0.3),
        lambda: ipjax.ttest(X - 0.5, alternative="greater"),
        lambda: ipjax.ttest("len", by="supp", data=TEETH),
        lambda: ipjax.lm("len ~ 1", "len ~ supp", TEETH),
        lambda: ipjax.correlation(TEETH.len, TEETH.supp == "OJ"),
        pytest.param(lambda: ipjax.proportion_test([12, 25], [50, 52]), marks=slow),
    ],
)
def test_the_heights_at_the_null_value_give_the_bayes_factor(test):
    """To within what the eye can tell."""
    result = test()
    ax = drawn(plots.prior_posterior, result)
    prior, posterior = (np.interp(0, *line(ax, label)) for label in ("integral", "posterior"))
    assert prior / posterior == pytest.approx(result.bf10, rel=0.1)


def test_a_level_curve_is_drawn_level_among_the_thresholds():
    ax = drawn(plots.robustness, ipjax.ttest(X - 0.7), b_range=(50, 500))
    assert np.ptp(line(ax, "estimate")[1]) < 0.05 * np.ptp(ax.get_ylim())
    low, high = ax.get_ylim()
    dotted = [one.get_ydata()[0] for one in ax.lines if one.get_linestyle() == ":"]
    assert sorted(level for level in dotted if low < level < high) == [-math.log(3), math.log(3)]


def test_data_far_from_zero_keep_their_digits():
    near, far = (ipjax.ttest(np.round(X * 8) / 8 + origin, mu=origin) for origin in (0, 1e12))
    assert_allclose(*(line(drawn(plots.sequential, one), "estimate") for one in (near, far)), atol=1e-3)
    peaks = [line(drawn(plots.prior_posterior, one), "posterior")[1].max() for one in (near, far)]
    assert peaks[1] == pytest.approx(peaks[0], rel=0.01)


@slow
def test_an_interval_holds_the_nulls_probability_and_half_the_prior():
    result = ipjax.ttest(X, interval=(-0.6, 0.6))
    ax = drawn(plots.prior_posterior, result)
    for label, wanted in ("posterior", result.prob_null()), ("integral", 0.5):
        x, density = line(ax, label)
        assert np.trapezoid(density[abs(x) < 0.6], x[abs(x) < 0.6]) == pytest.approx(wanted, abs=0.02)


def test_a_one_sided_prior_and_posterior_stay_on_their_side():
    ax = drawn(plots.prior_posterior, ipjax.ttest(Y, mu=0.2, alternative="greater"))
    for label in "posterior", "integral":
        assert line(ax, label)[0].min() == pytest.approx(0.2, abs=1e-3)


def test_overwhelming_evidence_is_readable_and_the_points_are_few():
    result = ipjax.ttest(np.tile(X, 1000))
    ax = drawn(plots.sequential, result)
    n, log_bf10 = line(ax, "estimate")
    assert len(n) <= 40 and n[-1] == 8000 and result.log_bf10 > 3000
    assert log_bf10[-1] == pytest.approx(result.log_bf10, abs=4 * 0.01)
    assert "1e+1200" in [label.get_text() for label in ax.child_axes[0].get_yticklabels()]


def test_robustness_passes_through_the_result():
    result = ipjax.ttest(X)
    ax = drawn(plots.robustness, result)
    assert_allclose(line(ax, "default b").ravel(), [result.constraint.b, result.log_bf10])
    assert np.interp(result.constraint.b, *line(ax, "estimate")) == pytest.approx(result.log_bf10, abs=4 * 0.01)


@pytest.mark.parametrize("labels", [("$a_1", "$b^"), ("_x", "[red]"), ("<b>", "=1+1")])
def test_labels_appear_as_typed(labels):
    result = ipjax.ttest(np.r_[X, Y], by=[labels[0]] * 8 + [labels[1]] * 6, order=labels)
    ax = drawn(plots.prior_posterior, result)
    assert ax.get_xlabel() == "mean of {} minus {}".format(*labels)
    assert "mean of {} minus that of {}".format(*labels) in ax.get_title("left")


def test_anova_names_each_group_in_the_legend():
    labels = "$a_$", "_x", r"\$"
    ax = drawn(plots.prior_posterior, ipjax.anova(dict(zip(labels, (X, Y, X[:5] + 1), strict=True))))
    assert texts(ax)[2:] == [*(f"mean of {label}" for label in labels), "integral prior of each,\nat the data's scale"]


def test_sensitivity_draws_the_report_and_marks_unreliable_points():
    report = ipjax.sensitivity.report(ipjax.problems.normal_mean(), X)
    b = report.sweep.constraint.b
    doubted = replace(report.sweep, reliable=b < b[-3])
    top, bottom = drawn(plots.sensitivity, ipjax.sensitivity.Report(doubted, report.at_default, 3.0), 2)
    assert_array_equal(line(top, "estimate"), [b, report.sweep.log_bf10])
    assert_array_equal(line(bottom, "estimate"), [b, report.sweep.dlog_bf10_dlog_b])
    assert_array_equal(line(top, "unreliable")[0], b[-3:])
    assert line(top, "b =")[0] == report.at_default.constraint.b


def test_design_draws_the_medians_and_chances_in_order_of_size():
    log_bf10 = np.array([[3.0, 4.0, 5.0], [-3.0, 0.0, 3.0]])
    wording = ipjax.problems.normal_mean().describe()
    analysis = ipjax.DesignAnalysis(np.array([40, 10]), log_bf10, log_bf10 < 5, False, 10.0, np.array(0.5), wording)
    top, bottom = drawn(plots.design, analysis, 2)
    assert_array_equal(line(top, "median"), [[10, 40], [0, 4]])
    assert_array_equal(line(top, "some are unreliable"), [[40], [4]])
    assert_allclose([bars.lines[0].get_ydata().astype(float) for bars in bottom.containers], [[1 / 3, 1], [1 / 3, 0]])


def test_what_cannot_be_plotted_is_refused():
    with pytest.raises(ValueError, match="Summary"):
        drawn(plots.sequential, ipjax.ttest(ipjax.Summary(8, 1.0, 0.8)))
    with pytest.raises(ValueError, match="no parameter 'rho'"):
        drawn(plots.prior_posterior, ipjax.ttest(X), parameter="rho")
    batch = ipjax.ttest(np.stack([X, -X]))
    for plot in THREE:
        with pytest.raises(ValueError, match="batch"):
            drawn(plot, batch)
        with pytest.raises(TypeError, match="ttest"):
            drawn(plot, X)


@slow
@pytest.mark.parametrize(
    "test",
    [
        lambda: ipjax.ttest(X, alternative="directional"),
        lambda: ipjax.ttest(X, Y, mu=0.5, alternative="less"),
        lambda: ipjax.anova(X, Y, X[:5] + 1),
        lambda: ipjax.variance_test(X, 0.6),
        lambda: ipjax.cauchy_test([2, 2, 2, *X]),
        lambda: ipjax.exponential_test(abs(X), 1.0),
        lambda: ipjax.compare_families(abs(X), "Weibull", "log-normal"),
    ],
)
def test_every_test_has_all_three_plots(test):
    result = test()
    densities, path, curve = (drawn(plot, result) for plot in THREE)
    assert np.trapezoid(*densities.lines[0].get_xydata().T[::-1]) == pytest.approx(1, abs=0.01)
    assert line(path, "estimate")[1, -1] == pytest.approx(result.log_bf10, abs=4 * 0.01)
    assert np.isfinite(line(curve, "estimate")).all()
    improper = result.estimator == "exact" and not result.problem.has_effect
    assert any("improper" in text for text in texts(densities)) == improper


@slow
def test_robustness_to_the_floor():
    box = ipjax.SpreadBox(6.0, floor=0.5)
    result = ipjax.compare_families(X, null="normal", alternative="Laplace", constraint=box)
    ax = drawn(plots.robustness, result, vary="floor")
    floors, log_bf10 = line(ax, "estimate")
    assert_allclose(floors[[0, -1]], [0.05, 3])
    assert "floor" in ax.get_xlabel()
    assert np.interp(0.5, floors, log_bf10) == pytest.approx(result.log_bf10, abs=4 * 0.01)
