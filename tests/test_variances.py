import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import ipjax
from ipjax.core import transition
from ipjax.models.common_mean import CommonMean
from ipjax.numerics import noise
from ipjax.numerics.normal_pairs import normal_pair_apart
from ipjax.problems import equal_variances, unequal_variance_means
from tests import plain_chains
from tests.support import assert_agree, assert_within

GROUPS = [np.array([-0.6, 0.1, 0.5]), np.array([-0.9, 2.4, 0.8, 1.7])]
PROBLEMS = {"variances": equal_variances(), "means": unequal_variance_means()}


def box(name, b=3.0):
    return ipjax.SpreadBox(b, 0.2, 0.5) if name == "means" else ipjax.Box(b, 0.5)


def uniforms(rows, lanes=2**15):
    return noise.from_key(jax.random.key(0), rows, jnp.ones(lanes))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["variances", "means"])
def test_agrees_with_a_plain_chain(name):
    result = ipjax.bayes_factor(PROBLEMS[name], GROUPS, box(name), target_se=0.004)
    wanted, se = plain_chains.two_groups(GROUPS, -2.5, 3.5, getattr(box(name), "floor", 0.0))
    assert result.reliable and se < 0.02
    assert_within(result.log_bf10, wanted, np.hypot(result.se, se))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_derivative_matches_finite_differences(name):
    slope = ipjax.sensitivity.derivative(PROBLEMS[name], GROUPS, box(name), target_se=0.004)
    ends = ipjax.bayes_factor(PROBLEMS[name], GROUPS, box(name, 3 * np.exp([0.1, -0.1])), key=1, target_se=0.004)
    change = ends.difference(0, 1)
    assert slope.reliable
    assert_within(slope.dlog_bf10_dlog_b, change.value / 0.2, np.hypot(slope.derivative_se, change.se / 0.2))


@pytest.mark.slow
def test_a_group_a_thousand_times_narrower_than_the_other():
    groups = [ipjax.Summary(10, 0.0, 1.0), ipjax.Summary(10, 5.0, 1000.0)]
    assert ipjax.bayes_factor(PROBLEMS["means"], groups, target_se=0.015).reliable
    solved = ipjax.bayes_factor(PROBLEMS["variances"], groups)
    assert solved.effort.transitions == 0
    assert_agree(solved, ipjax.bayes_factor(PROBLEMS["variances"], groups, estimator="bridge", target_se=0.015))


@pytest.mark.slow
def test_smoothing_the_locations_agrees_with_a_plain_chain():
    groups = [np.array([0.4, 0.5, 0.65]), GROUPS[1]]
    result = ipjax.bayes_factor(PROBLEMS["means"], groups, ipjax.SpreadBox(3.0, 0.05, 0.5), target_se=0.007)
    wanted, se = plain_chains.two_groups(groups, -2.5, 3.5, 0.05, steps=40_000)
    assert result.reliable and se < 0.02
    assert_within(result.log_bf10, wanted, np.hypot(result.se, se))


@given(st.floats(-7, 7), st.floats(-3, 3), st.integers(2, 500), st.integers(2, 500))
def test_equal_variances_do_not_depend_on_the_order_or_the_units(log_ratio, gap, first, second):
    groups = [ipjax.Summary(first, 0.0, 1.0), ipjax.Summary(second, gap, np.exp(log_ratio / 2))]
    turned = [ipjax.Summary(group.n, 7 - 100 * group.mean, 100 * group.sd) for group in groups[::-1]]
    assert_agree(*(ipjax.bayes_factor(PROBLEMS["variances"], one, target_se=0.01) for one in (groups, turned)))


def median_log_scales(name, constraint):
    """After 10, 100 and 400 steps. Rounding stops a falling scale at about step 100."""
    pair = PROBLEMS[name].pair

    def step(theta, key):
        u = noise.from_key(key, sum(transition.noise_sizes(pair)), theta.scale)
        theta = transition.transition(pair, constraint, theta, u).theta0
        return theta, jnp.median(pair.null.coordinates(theta)[1])

    with jax.enable_x64():
        start = pair.null.at(jnp.zeros(8000), jnp.zeros(8000))
        return np.asarray(jax.lax.scan(step, start, jax.random.split(jax.random.key(0), 400))[1])[[9, 99, -1]]


@pytest.mark.slow
def test_only_the_test_of_means_needs_a_floor_to_be_recurrent():
    for name in PROBLEMS:
        _, early, late = median_log_scales(name, box(name))
        assert abs(late - early) < 0.3
    early, late, _ = median_log_scales("means", ipjax.Box(3.0, 0.5))
    assert late < early - 3
    with pytest.warns(ipjax.UnreliableWarning, match="SpreadBox"):
        assert not ipjax.bayes_factor(PROBLEMS["means"], GROUPS, ipjax.Box(3.0)).reliable


@pytest.mark.parametrize(
    ("loc", "scale", "floor"),
    [(0.2, 0.5, 0.1), (0.9, 0.02, 0.05), (1.5, 0.1, 0.01), (30.0, 100.0, 0.9), (-1.0, 0.3, 0.9)],
)
def test_floored_pairs_have_the_right_mass_and_law(loc, scale, floor):
    smaller, law = np.linspace(-1, 1 - floor, 200_001), stats.norm(loc, scale)
    density = 2 * law.pdf(smaller) * (law.cdf(1) - law.cdf(smaller + floor))
    cdf = integrate.cumulative_trapezoid(density, smaller, initial=0)

    @jax.jit
    def run(loc, scale, floor, u):
        draw, log_mass = normal_pair_apart(jnp.full_like(u[0], loc), jnp.full_like(u[0], scale), 0.0, 1.0, floor)
        return draw(u), log_mass[0]

    x, log_mass = map(np.asarray, run(loc, scale, floor, uniforms(2)))
    assert log_mass == pytest.approx(np.log(cdf[-1]), abs=1e-4)
    assert np.abs(x).max() <= 1 + 1e-6 and np.abs(x[0] - x[1]).min() >= floor - 1e-6
    assert stats.kstest(x.min(0), lambda at: np.interp(at, smaller, cdf / cdf[-1])).pvalue > 1e-3


@pytest.mark.parametrize("x", [(0.0, 0.4, 1.0, 2.5), (3.0, -3.0, 0.1, 0.11), (-1.0, -1.1, 2.0, 2.05)])
def test_the_common_mean_posterior_of_a_training_sample(x):
    mean = np.tan(np.linspace(-1.57, 1.57, 400_001))
    squares = [(x[i] - mean) ** 2 + (x[i + 1] - mean) ** 2 for i in (0, 2)]
    cdf = integrate.cumulative_trapezoid(1 / (4 * np.pi**2 * squares[0] * squares[1]), mean, initial=0)
    model, u = CommonMean(4), uniforms(3)
    sample = jnp.array(x)[:, None] + 0 * u[0]
    theta = jax.jit(CommonMean.posterior)(model, u, sample, None)
    assert jax.jit(CommonMean.log_marginal)(model, sample, None)[0] == pytest.approx(np.log(cdf[-1]), abs=1e-4)
    assert stats.kstest(theta.loc[0], lambda at: np.interp(at, mean, cdf / cdf[-1])).pvalue > 1e-3
    for i, scale in (0, theta.scale), (2, theta.second_scale):
        pivot = ((x[i] - theta.loc[0]) ** 2 + (x[i + 1] - theta.loc[0]) ** 2) / (2 * scale**2)
        assert stats.kstest(pivot, "expon").pvalue > 1e-3


@pytest.mark.parametrize(
    ("n", "gap", "sd"),
    [((2, 2), 5, 0.01), ((30, 30), 8, 1), ((10**6, 10**6), 2, 1), ((5, 900), 0, 3), ((40, 9), -3, 0.2)],
)
def test_the_common_mean_marginal_of_data_with_one_peak_or_two(n, gap, sd):
    groups = [ipjax.Summary(n[0], 0.0, 1.0), ipjax.Summary(n[1], gap, sd)]
    model = CommonMean(4)
    data = model.observe(groups).data
    batch = jax.tree.map(lambda leaf: leaf[None], data)
    mean, counts = np.tan(np.linspace(-1.57, 1.57, 400_001)), data.counts[:, None]
    squares = counts * (data.statistics[2:, None] ** 2 + (mean - data.statistics[:2, None]) ** 2)
    log_density = (special.gammaln(counts / 2) - counts / 2 * (np.log(squares / 2) - 1) - np.log(2)).sum(0)
    wanted = log_density.max() + np.log(integrate.trapezoid(np.exp(log_density - log_density.max()), mean))
    assert model.fit(batch, 1e-6).log_marginal[0] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.slow
def test_ttest_prints_its_variance_assumption_and_its_floor():
    result = ipjax.ttest(*GROUPS, equal_var=False, target_se=0.01)
    floor = GROUPS[0].std(ddof=1) / 10
    assert result.reliable and result.constraint.floor == pytest.approx(floor)
    lines = dict(result.hypotheses() + result.provenance())
    assert "unequal variances" in lines["Assuming"] and f"spread at least {floor:.6g}" in lines["Box"]
    summaries = [ipjax.Summary(len(group), 7 - 100 * group.mean(), 100 * group.std(ddof=1)) for group in GROUPS]
    assert_agree(result, ipjax.ttest(*summaries[::-1], equal_var=False, key=1, target_se=0.01))


@pytest.mark.slow
def test_the_floor_can_be_swept():
    floors = np.array([0.02, 0.2])
    sweep = ipjax.bayes_factor(PROBLEMS["means"], GROUPS, ipjax.SpreadBox(3.0, floors, 0.5), target_se=0.005)
    for row, floor in enumerate(floors):
        wanted, se = plain_chains.two_groups(GROUPS, -2.5, 3.5, floor)
        assert_within(sweep.log_bf10[row], wanted, np.hypot(sweep.se[row], se))


@pytest.mark.slow
def test_equal_variance_test_reports_the_ratio_of_standard_deviations():
    result = ipjax.equal_variance_test(ipjax.Summary(400, 0.0, 3.0), ipjax.Summary(400, 1.0, 1.5), target_se=0.01)
    effect = result.effects()["standard deviation of x over that of y"]
    assert result.reliable and result.log_bf10 > 50
    assert [effect.low, effect.high] == pytest.approx(2 * stats.f(399, 399).ppf([0.025, 0.975]) ** 0.5, rel=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ipjax.ttest(GROUPS[0], equal_var=False), "two independent samples"),
        (lambda: ipjax.ttest(GROUPS[0], GROUPS[1][:3], paired=True, equal_var=False), "two independent samples"),
        (lambda: ipjax.ttest(*GROUPS, equal_var=False, alternative="less"), "two-sided"),
        (lambda: ipjax.ttest(GROUPS[0], [1.0], equal_var=False), "at least two observations"),
        (lambda: ipjax.equal_variance_test(GROUPS[0], [2.0, 2.0]), "constant within a group"),
        (lambda: ipjax.equal_variance_test(GROUPS[0]), "two samples"),
        (lambda: ipjax.integral_priors(PROBLEMS["means"]), "SpreadBox"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
