"""Batches, sensitivity to the box, and design analysis."""

import json
import math

import numpy as np
import pytest
from scipy import optimize, stats

import ipjax
from ipjax import Box, SpreadBox, Summary, problems, sensitivity
from ipjax.run import adaptive
from tests.support import CASES, DARWIN, PLANTS, assert_agree, assert_within

pytestmark = pytest.mark.filterwarnings("ignore::ipjax.OutsideBoxWarning")
PROBLEM = problems.normal_mean(0.0)
DIPPING = Summary(10, 0.0, 50**0.5 / 0.9**0.5)  # its curve falls to a minimum near b = 18, then levels off
SWEEP = np.geomspace(1, 4, 40)
GENERATOR = np.random.default_rng(0)


@pytest.fixture(scope="module")
def grid():
    return ipjax.bayes_factor(PROBLEM, Summary(10, [0.0, 0.3, 0.9], 1.0), Box([[5.0], [8.0]]))


def test_data_and_boxes_broadcast_and_every_field_has_the_shape(grid):
    assert {np.shape(field) for field in (grid.se, grid.reliable, grid.bf01, *grid.diagnostics, *grid.effort)} == {
        (2, 3)
    }
    assert_agree(grid[1, 2], ipjax.bayes_factor(PROBLEM, Summary(10, 0.9, 1.0), Box(8.0), key=1))
    assert grid[1, 2].constraint.b == 8
    assert (grid[:, 1:].shape, grid[grid.log_bf10 > 0].shape, [row.shape for row in grid]) == ((2, 2), (2,), [(3,)] * 2)
    with pytest.raises(TypeError, match="single result"):
        grid[0, 0][0]


def test_a_batch_of_null_values_is_a_batch_too():
    batch = ipjax.bayes_factor(problems.normal_mean([0.0, 20.0]), DARWIN)
    assert_agree(batch[1], ipjax.bayes_factor(problems.normal_mean(20.0), DARWIN, key=1))


def test_a_frame_has_a_line_for_each_row(grid):
    frame = grid.to_frame()
    assert frame[["dim_0", "dim_1", "b", "log_bf10"]].iloc[5].tolist() == [1, 2, 8, grid.log_bf10[1, 2]]
    assert (len(frame), len(grid[0, 0].to_frame()), frame.reliable.dtype) == (6, 1, bool)
    assert json.loads(json.dumps(grid.to_dict()))["bf10"] == grid.bf10.tolist()


def test_xarray_names_the_axes_of_the_box(grid):
    assert grid.to_xarray().log_bf10.dims == ("b", "dim_1")
    assert grid.to_xarray().sel(b=8.0).log_bf10.values.tolist() == grid.log_bf10[1].tolist()
    assert grid.to_xarray(("width", "sample")).b.dims == ("width",)
    assert grid[:, 0].to_xarray("width").se.dims == ("width",)
    assert grid[0, 0].to_xarray().log_bf10.item() == grid.log_bf10[0, 0]
    both = sensitivity.derivative(PROBLEM, DARWIN, Box([[100.0], [120.0]], [0.0, 9.0]), target_se=0.01)
    assert both.to_xarray().sel(b=120, center=9).dlog_bf10_db == both.dlog_bf10_db[1, 1]
    with pytest.raises(ValueError, match="2 distinct names"):
        grid.to_xarray(("width",))


def test_the_error_of_a_difference_is_small_and_matches_its_spread():
    sweeps = [ipjax.bayes_factor(PROBLEM, DIPPING, Box([25.0, 26.0]), key=key) for key in range(40)]
    values, errors = np.array([sweep.difference(1, 0) for sweep in sweeps]).T
    assert errors.mean() < 0.3 * sweeps[0].se[0]
    assert 0.6 < values.std(ddof=1) / errors.mean() < 1.4  # 3.5 standard errors of a spread from 40 values


def groups(means):
    return [Summary(10, mean, 1.0) for mean in means]


def batch(name, make, count=40, slow=False):
    """`make(i)` gives the arguments for the rows `i`."""
    return pytest.param(make, count, id=name, marks=[pytest.mark.slow] * slow)


SIZES, MEANS, SDS = GENERATOR.integers(5, 15, 3000), GENERATOR.normal(0, 0.3, 3000), GENERATOR.uniform(0.8, 1.2, 3000)
LOCATION, SCALE = problems.normal_vs_laplace_location(), problems.normal_vs_laplace_scale()
BATCHES = [
    batch("widths", lambda i: (PROBLEM, DIPPING, Box(np.geomspace(5, 5000, 200)[i])), 200),
    batch("widths off the null", lambda i: (PROBLEM, DARWIN, Box(120 * SWEEP[i], 40.0))),
    batch("centres", lambda i: (PROBLEM, DARWIN, Box(150.0, np.linspace(-20, 20, 41)[i])), 41),
    batch("data in one box", lambda i: (PROBLEM, Summary(30, MEANS[i], SDS[i]), Box(10.0)), 3000),
    batch("data and sizes", lambda i: (PROBLEM, Summary(SIZES[i], MEANS[i], SDS[i]), None), 3000),
    batch("smallest sizes", lambda i: (PROBLEM, Summary(2 + i, 0.5, ((2 + i) / (1 + i)) ** 0.5), Box(8.0))),
    batch("null values", lambda i: (problems.normal_mean(10 * SWEEP[i]), DARWIN, None)),
    batch("equal rows", lambda i: (PROBLEM, DARWIN, Box(100.0 + 0 * i))),
    batch("variance", lambda i: (problems.normal_variance(1.0), Summary(10, 0.0, 1.2), Box(2.4 * SWEEP[i], 0.0))),
    batch("anova", lambda i: (problems.one_way_anova(3), PLANTS, Box(2 * SWEEP[i]))),
    batch("scale pair", lambda i: (SCALE, DARWIN, SpreadBox(80 * SWEEP[i], 10.0))),
    batch("location pair", lambda i: (LOCATION, DARWIN / 30, Box(SWEEP[i])), slow=True),
    batch("variance data", lambda i: (problems.normal_variance(1.0), Summary(10, 0.0, SDS[i]), None), 100, True),
    batch("two groups", lambda i: (problems.one_way_anova(2), groups([0.0, MEANS[i]]), None), 3000, True),
    batch("cauchy", lambda i: (problems.cauchy_location(0.0), DARWIN, Box(100 * SWEEP[i])), slow=True),
    batch("exponential", lambda i: (problems.exponential_mean(1.0), Summary(10, SWEEP[i] / 2), None), slow=True),
    batch("one-sided", lambda i: (problems.normal_mean(0.0, "greater"), Summary(9, MEANS[i], 1.0), None), 200, True),
]


@pytest.fixture
def direct_rows(monkeypatch):
    """How many rows each direct estimate had."""
    counts, estimate = [], adaptive.directly

    def counting(run, rows, *rest):
        counts.append(len(rows.matrix))
        return estimate(run, rows, *rest)

    monkeypatch.setattr(adaptive, "directly", counting)
    return counts


@pytest.mark.parametrize(("make", "count"), BATCHES)
def test_an_interpolated_batch_agrees_with_single_calls(make, count, direct_rows):
    whole = ipjax.bayes_factor(*make(np.arange(count)), target_se=0.005)
    assert sum(direct_rows) < count
    assert whole.reliable.all() and whole.se.max() <= 0.005
    for index in 0, count // 3, count - 2:
        assert_agree(whole[index], ipjax.bayes_factor(*make(index), target_se=0.005, key=1))


def test_interpolated_derivatives_agree_with_reference_values():
    case = CASES["table 2, mean square 50, mean 0, b=10"]
    sweep = sensitivity.derivative(PROBLEM, DIPPING, Box(np.r_[np.geomspace(7, 300, 200), 10.0]))
    assert sweep.reliable.all() and sweep.derivative_se.max() <= 0.01
    assert_within(sweep.slope[-1], case["dlog_bf10_dlog_b"], math.hypot(sweep.slope_se[-1], case["derivative_error"]))
    differences = np.gradient(sweep.log_bf10[:-1], np.log(sweep.constraint.b[:-1]), edge_order=2)
    assert_within(sweep.slope[:-1], differences, sweep.derivative_se[:-1])


def test_a_far_row_leaves_the_others_as_they_were():
    near, mixed = (ipjax.bayes_factor(PROBLEM, DARWIN, Box(np.r_[100 * SWEEP, far])) for far in ([], [2e5]))
    assert mixed.reliable.all()
    np.testing.assert_array_equal([mixed[:-1].log_bf10, *mixed[:-1].effort], [near.log_bf10, *near.effort])


@pytest.mark.slow
def test_rows_that_fail_spoil_no_others_in_an_interpolated_batch():
    widths = np.r_[2 * SWEEP[:20], 2.5 * SWEEP[:20], 3000.0]
    with pytest.warns(ipjax.UnreliableWarning, match="1 of 41"):
        sweep = ipjax.bayes_factor(LOCATION, DARWIN / 50, Box(widths), estimator="bridge", target_se=0.01)
    assert sweep.reliable.tolist() == [True] * 40 + [False]
    assert_agree(sweep[:-1], ipjax.bayes_factor(LOCATION, DARWIN / 50, Box(widths[:-1])))


@pytest.mark.parametrize(
    ("problem", "data", "b", "center"),
    [
        pytest.param(PROBLEM, DARWIN, 120.0, 40.0, marks=pytest.mark.slow),
        (PROBLEM, DARWIN, 80.0, 0.0),
        pytest.param(problems.one_way_anova(3), PLANTS, 2.0, 5.5, marks=pytest.mark.slow),
        pytest.param(problems.normal_variance(0.5), PLANTS[0], 2.0, 5.5, marks=pytest.mark.slow),
    ],
)
def test_the_derivative_in_the_centre_matches_finite_differences(problem, data, b, center):
    step, slope = 0.02 * b, sensitivity.center_derivative(problem, data, Box(b, center))
    pair = ipjax.bayes_factor(problem, data, Box(b, [center + step, center - step]), key=1)
    change = pair.difference(0, 1)
    error = math.hypot(slope.derivative_se, change.se / (2 * step))
    assert slope.reliable and abs(slope.dlog_bf10_dcenter) > 8 * error
    assert_within(slope.dlog_bf10_dcenter, change.value / (2 * step), error)
    assert_within(slope.dprob_null_dcenter(2.0), -np.diff(pair.prob_null(2.0)) / (2 * step), error / 4)


def test_the_derivative_of_the_probability_matches_finite_differences():
    slope = sensitivity.derivative(PROBLEM, DIPPING, Box([9.9, 10.0, 10.1]))
    assert_within(slope.dprob_null_db(3.0)[1], np.ptp(slope.prob_null(3.0)) / 0.2, slope.dprob_null_db_se(3.0)[1])


@pytest.fixture(scope="module")
def curve():
    """By direct estimates with another key, for the features to be checked against."""
    return ipjax.bayes_factor(PROBLEM, DIPPING, Box(np.geomspace(8, 200, 23)), key=1)


def test_extremes_are_found_inside_the_range_and_at_its_end(curve):
    smallest, largest = sensitivity.extremes(PROBLEM, DIPPING, (8, 200))
    lowest = curve[curve.log_bf10.argmin()]
    assert smallest.constraint.b == pytest.approx(lowest.constraint.b, rel=0.15)
    assert largest.constraint.b == pytest.approx(8)
    assert_agree(smallest, lowest)
    assert_agree(largest, curve[0])
    assert smallest.log_bf10 != ipjax.bayes_factor(PROBLEM, DIPPING, smallest.constraint).log_bf10


def test_extremes_over_centres_bound_a_grid():
    found = sensitivity.extremes(PROBLEM, DARWIN, (110, 160), (-15, 30), target_se=0.01)
    grid = ipjax.bayes_factor(PROBLEM, DARWIN, Box([[110], [135], [160]], [-15, 8, 30]), key=1, target_se=0.01)
    assert np.ptp(grid.log_bf10) > 10 * grid.se.max()
    for extreme, index in zip(found, (grid.log_bf10.argmin(), grid.log_bf10.argmax()), strict=True):
        assert_agree(extreme, grid[np.unravel_index(index, grid.shape)])


def test_both_crossings_of_a_dip_are_found():
    falling, rising = sensitivity.crossings(PROBLEM, DIPPING, math.exp(-1.52), (8, 200))
    assert (falling.rising, rising.rising) == (False, True)
    for crossing in falling, rising:
        there = sensitivity.derivative(PROBLEM, DIPPING, Box(crossing.b), key=1)
        assert_within(there.log_bf10, -1.52, math.hypot(there.se, crossing.se * there.dlog_bf10_db))
    assert sensitivity.crossings(PROBLEM, DIPPING, [1, 3], (8, 200)) == []


def test_the_plateau_begins_where_the_curve_comes_within_the_tolerance(curve):
    found = sensitivity.plateau(PROBLEM, DIPPING, 0.03, (8, 200))
    gaps = curve.log_bf10[-1] - curve.log_bf10
    wanted = np.exp(np.interp(0.03, gaps[:8:-1], np.log(curve.constraint.b[:8:-1])))
    assert found.reached and found.se < 0.1 * found.b
    assert_within(found.b, wanted, 2**0.5 * found.se)
    assert_agree(found.limit, curve[-1])
    assert not sensitivity.plateau(PROBLEM, DIPPING, 0.01, (8, 12)).reached
    assert sensitivity.plateau(PROBLEM, DIPPING, 0.5, (8, 200)).b == 8


def test_a_report_says_whether_the_conclusion_depends_on_b():
    steady = sensitivity.report(PROBLEM, DARWIN)
    assert not steady.depends_on_b
    assert "does not depend on b over this range: inconclusive" in repr(steady)
    assert steady.sweep.constraint.b[0] >= DARWIN.max()
    assert_agree(steady.at_default, ipjax.bayes_factor(PROBLEM, DARWIN, key=1))
    moving = sensitivity.report(PROBLEM, DIPPING, (8, 200), threshold=math.exp(1.52))
    assert moving.depends_on_b and len(moving.crossings) == 2
    assert "DEPENDS on b" in repr(moving)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sensitivity.extremes(PROBLEM, DARWIN, (200, 100)), "two increasing numbers"),
        (lambda: sensitivity.extremes(PROBLEM, DARWIN, center_range=5), "center_range"),
        (lambda: sensitivity.crossings(PROBLEM, DARWIN, 0), "positive"),
        (lambda: sensitivity.plateau(PROBLEM, np.stack([DARWIN] * 2)), "one data set"),
        (lambda: sensitivity.plateau(LOCATION, np.stack([DARWIN] * 200), constraint=Box(99, 0)), "one data set"),
        (lambda: sensitivity.report(PROBLEM, DARWIN, threshold=0.5), "at least 1"),
        (lambda: sensitivity.report(LOCATION, DARWIN), "no box to vary"),
        (lambda: ipjax.design_analysis(PROBLEM, [0.1, 0.2], 10), "one number"),
        (lambda: ipjax.design_analysis(PROBLEM, 0.5, []), "at least one sample size"),
        (lambda: ipjax.design_analysis(PROBLEM, 0.5, 10, Box([5, 9]), simulations=2), "not a batch"),
        (lambda: ipjax.design_analysis(LOCATION, 0.5, 10), "no single effect size"),
        (lambda: ipjax.design_analysis(problems.normal_variance(1.0), 0.0, 10), "positive"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("effect", [0.0, 0.5])
def test_design_analysis_matches_the_noncentral_t(effect):
    # Under the default box the Bayes factor rises with |t| alone, so each chance is one of a noncentral t.
    found = ipjax.design_analysis(PROBLEM, effect, [12, 40], threshold=3, simulations=4000)
    assert found.reliable.all() and found.null_is_true == (effect == 0)

    def chance_above(n, log_bf10):
        t = optimize.brentq(lambda t: ipjax.bayes_factor(PROBLEM, Summary(n, t / n**0.5, 1)).log_bf10 - log_bf10, 0, 9)
        return stats.ncf.sf(t**2, 1, n - 1, n * effect**2) if effect else stats.f.sf(t**2, 1, n - 1)

    for_alternative = np.array([chance_above(n, math.log(3)) for n in found.n])
    for_null = 1 - np.array([chance_above(n, -math.log(3)) for n in found.n])
    right, wrong = (for_alternative, for_null) if effect else (for_null, for_alternative)
    assert_within(found.decisive, right, found.decisive_se)
    assert_within(found.misleading, wrong, found.misleading_se)
    assert found.to_frame().decisive.tolist() == found.decisive.tolist()
    assert f"decisive {found.decisive[1]:.3f}" in repr(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "effect", "simulate"),
    [
        (problems.one_way_anova(2), 0.8, lambda g, shape: [g.normal(0.8, 1, shape), g.normal(0, 1, shape)]),
        (problems.exponential_mean(3.0), 1.6, lambda g, shape: g.exponential(4.8, shape)),
        (problems.normal_variance(2.0), 0.7, lambda g, shape: g.normal(0, 1.4, shape)),
        (problems.cauchy_location(1.0), 1.0, lambda g, shape: 2 + g.standard_cauchy(shape)),
    ],
    ids=["two groups", "exponential", "variance", "cauchy"],
)
def test_design_analysis_matches_raw_data_simulated_here(problem, effect, simulate):
    found = ipjax.design_analysis(problem, effect, 12, simulations=300)
    direct = ipjax.bayes_factor(problem, simulate(np.random.default_rng(1), (300, 12)), target_se=0.01)
    assert stats.ks_2samp(found.log_bf10[0], direct.log_bf10).pvalue > 1e-3
