"""Balls, regions and lists of sets. Draws are checked against SciPy.

The reference values of whole calls come from long plain chains with rejection samplers, which share no code with ipjax.
"""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import integrate, special, stats

import ipjax
from ipjax import Ball, Box, Region, families, problems
from ipjax.core.constraint import Law
from tests.support import CASES, DARWIN, assert_agree, assert_within

slow = pytest.mark.slow
MEAN = problems.normal_mean(0.0)
FEW = np.array([0.9, -0.3, 1.7, 0.4, 2.1])
GROUPS = [np.array(group) for group in ([0.1, -0.8, 0.6], [1.2, 0.3, 1.9], [-0.2, 0.5, -1.1])]
FOUR = {
    "normal_mean": (0.0, FEW),
    "normal_variance": (1.0, FEW),
    "cauchy_location": (0.0, FEW),
    "one_way_anova": (3, GROUPS),
}
LANES = 4096


def diamond(b, center=None):
    return Region(lambda z: abs(z).sum() <= 1, b, center, name="diamond")


@jax.jit(static_argnums=1)
def _restricted(constraint, family, loc, scale, u):
    draw, log_mass = constraint.restrict(Law(family, len(u), loc, scale))
    return draw(u), log_mass


def draws(constraint, loc, scale, size, family="normal"):
    """In float32, as the chain makes them."""
    u = np.random.default_rng(0).uniform(1e-7, 1 - 1e-7, (size, LANES))
    loc = np.tile(np.reshape(loc, (-1, 1)), LANES).astype(float)
    x, log_mass = _restricted(constraint, families.as_family(family), loc, np.full(LANES, float(scale)), u)
    return np.asarray(x, float), None if log_mass is None else float(log_mass[0])


def radius_law(distance, scale, size):
    """For the unit ball: the CDF of |x|, and the log mass, from the noncentral χ density."""
    lowest = max(0, min(distance, 1) - 10 * scale) if scale < 0.01 / size else 0
    r = np.linspace(lowest, min(1, distance + (10 + size**0.5) * scale), 400_001)[1:]
    order, k = size / 2 - 1, r * distance / scale**2
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        series = np.log(special.hyp0f1(size / 2, np.minimum(k, 100) ** 2 / 4)) - k
        bessel = np.log(special.ive(order, k)) + special.gammaln(size / 2) - order * np.log(k / 2)
    log_density = (
        np.where(k < 100, series, bessel) + (size - 1) * np.log(r / scale) - (r - distance) ** 2 / 2 / scale**2
    )
    totals = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()), r, initial=0)
    constant = order * np.log(2) + special.gammaln(size / 2) + np.log(scale)
    return lambda x: np.interp(x, r, totals / totals[-1]), np.log(totals[-1]) + log_density.max() - constant


@pytest.mark.parametrize("size", [2, 3, pytest.param(200, marks=slow)])
@given(st.sampled_from([0, 0.3, 0.9, 1, 1.2, 4]), st.sampled_from([0.02, 0.07, 0.2, 1, 1e6]))
def test_a_normal_law_in_a_ball(size, distance, scale):
    axis = np.cos(np.arange(size) + 2)
    axis /= np.linalg.norm(axis)
    x, log_mass = draws(Ball(size**-0.5, 0.0), distance * axis, scale, size)
    cdf, expected = radius_law(distance, scale, size)
    radius = np.linalg.norm(x, axis=0)
    assert radius.max() <= 1
    assert log_mass == pytest.approx(expected, rel=1e-5, abs=1e-4)
    assert stats.kstest(cdf(radius), "uniform").pvalue > 1e-4
    # Given the radius, the direction is von Mises-Fisher about the mean's.
    across = x - np.outer(axis, axis @ x)
    assert_within(across.mean(1)[:3], 0, across.std(1)[:3] / LANES**0.5)
    k = radius * distance / scale**2
    with np.errstate(all="ignore"):
        cosine = np.where(k > 1, special.ive(size / 2, k) / special.ive(size / 2 - 1, k), k / size)
    surprise = axis @ x / radius - cosine
    assert_within(surprise.mean(), 0, surprise.std() / LANES**0.5 + 0.02 * (k.min() <= 1) * cosine.mean() + 1e-6)


@pytest.mark.parametrize("family", ["normal", pytest.param("Cauchy", marks=slow)])
def test_a_region_in_two_pieces_is_drawn_exactly(family):
    """Only the first value is constrained, so its law is known. A proposal seldom falls in it."""
    law = {"normal": stats.norm, "Cauchy": stats.cauchy}[family](1.1, 0.5)
    x, _ = draws(Region(lambda z: abs(z[0]) > 0.6, 2.0, 1.0), 1.1, 0.5, 2, family)
    assert (abs(x[0] - 1) > 1.2).all() and (abs(x - 1) <= 2).all()
    below = law.cdf(np.minimum(x[0], -0.2)) - law.cdf(-1) + law.cdf(np.maximum(x[0], 2.2)) - law.cdf(2.2)
    assert stats.kstest(below / (law.cdf(-0.2) - law.cdf(-1) + law.cdf(3) - law.cdf(2.2)), "uniform").pvalue > 1e-4
    assert stats.kstest((law.cdf(x[1]) - law.cdf(-1)) / (law.cdf(3) - law.cdf(-1)), "uniform").pvalue > 1e-4


@slow
def test_a_law_that_never_hits_the_region_still_gets_a_draw_in_it():
    x = jax.jit(lambda key: diamond(1.0, 0.0).sample(key, "normal", 0.9, 0.01, 2))(jax.random.key(0))
    assert 0.9 < abs(x).sum() <= 1 + 1e-6


@pytest.mark.parametrize(
    ("contains", "error", "message"),
    [
        (lambda z: z.sum() > 5, ValueError, "empty"),
        (lambda z: abs(z[0] - z[1]) < 1e-4, ValueError, "too thin"),
        (lambda z: abs(z) < 1, ValueError, "one True or False"),
        (lambda z: z.sum(), ValueError, "one True or False"),
        (lambda z: z @ np.ones(3) < 1, ValueError, "training sample of 2 values"),
        ("diamond", TypeError, "must be a function"),
    ],
)
def test_bad_regions(contains, error, message):
    with pytest.raises(error, match=message):
        ipjax.bayes_factor(MEAN, DARWIN, Region(contains, 200.0))


@slow
def test_an_empty_region_is_unreliable_under_a_trace():
    empty = Region(lambda z: z.sum() > 5, 200.0)
    assert not jax.jit(lambda y: ipjax.bayes_factor(MEAN, y, empty, chains=64, steps=16))(DARWIN).reliable


def test_predicates_compare_by_what_they_compute():
    def completed(weights):
        return jax.tree.structure(MEAN.complete(Region(lambda z: abs(z) @ weights <= 1, 1.0), None))

    assert completed(np.array([1, 2.0])) == completed(np.array([1, 2.0])) != completed(np.array([1, 1.5]))


def test_box_between():
    box = Box.between([-1, 0], 5)
    assert (box.center - box.b).tolist() == [-1, 0] and (box.center + box.b).tolist() == [5, 5]
    for ends in (1, 1), (2, 1), (np.nan, 1), ([0, 1], [2, 3, 4]):
        with pytest.raises(ValueError, match=r"low end|broadcast"):
            Box.between(*ends)


@pytest.fixture(scope="module")
def both():
    return ipjax.bayes_factor(MEAN, DARWIN, [Box(200.0), Ball(200.0)])


def test_darwin_in_a_ball(both):
    assert both.reliable.all()
    assert_within(both["ball"].log_bf10, 0.2412, np.hypot(both["ball"].se, 0.001))


def test_a_list_of_sets_is_labelled_and_its_rows_are_the_single_calls(both):
    assert both.to_frame()["set"].tolist() == both.to_xarray()["set"].values.tolist() == ["box", "ball"]
    assert str(both["ball"]) == str(both[1]) == str(ipjax.bayes_factor(MEAN, DARWIN, Ball(200.0)))
    assert "Ball" in str(both[1]) and "ox" not in str(both[1]) and "size b = 200" in str(both)
    assert both[::-1]["box"].log_bf10 == both.log_bf10[0]
    assert both.difference("ball", "box").value == np.diff(both.log_bf10)
    with pytest.raises(KeyError, match="labelled 'disc'"):
        both["disc"]


def test_a_list_of_batches():
    found = ipjax.bayes_factor(MEAN, DARWIN, [Box([100.0, 200.0]), Box(300.0)])
    assert found.shape == (2, 2) and found["box 2"].constraint.b.tolist() == [300, 300]
    for sets, message in ([], "empty"), ([Box([1, 2]), Ball([1, 2, 3])], "broadcast"):
        with pytest.raises(ValueError, match=message):
            ipjax.bayes_factor(MEAN, DARWIN, sets)


def test_an_everyday_test_and_its_plot_name_the_shape():
    ax = ipjax.plots.robustness(ipjax.ttest(DARWIN, constraint=Ball(200.0)), Figure().subplots())
    assert ax.get_xlabel() == "size b of the ball"


@pytest.mark.parametrize(
    ("function", "problem", "constraint"),
    [
        (ipjax.sensitivity.derivative, problems.normal_variance(1.0), diamond(6.0)),
        (ipjax.sensitivity.derivative, problems.cauchy_location(0.0), Ball(6.0, 1.0)),
        (ipjax.sensitivity.center_derivative, MEAN, diamond(6.0)),
    ],
)
def test_a_derivative_that_rejection_would_spoil_is_refused(function, problem, constraint):
    with pytest.raises(ValueError, match="by rejection"):
        function(problem, FEW, constraint)


def test_a_floor_is_needed_to_vary_one():
    with pytest.raises(ValueError, match="no floor"):
        ipjax.sensitivity.floor_derivative(MEAN, DARWIN)


@slow
def test_darwin_in_a_diamond():
    found = ipjax.sensitivity.derivative(MEAN, DARWIN, diamond(200.0))
    assert_within(found.log_bf10, 0.1738, np.hypot(found.se, 0.001))
    assert_within(found.dlog_bf10_dlog_b, 0.1019, np.hypot(found.derivative_se, 0.003))


@slow
def test_the_cauchy_derivative_by_rejection():
    case, whole = CASES["darwin, Cauchy, b=100"], Region(lambda z: (abs(z) <= 1).all(), 100.0)
    found = ipjax.sensitivity.derivative(problems.cauchy_location(0.0), DARWIN, whole, target_se=0.01)
    error = np.hypot(found.derivative_se, case["derivative_error"])
    assert_within(found.dlog_bf10_dlog_b, case["dlog_bf10_dlog_b"], error)


@slow
@pytest.mark.parametrize("name", FOUR)
def test_a_region_that_is_the_whole_box(name):
    problem, data = getattr(problems, name)(FOUR[name][0]), FOUR[name][1]
    both = ipjax.bayes_factor(problem, data, [Box(5.0), Region(lambda z: (abs(z) <= 1).all(), 5.0)], target_se=0.005)
    assert_agree(both["box"], both["region"])


@slow
def test_a_ball_that_does_not_rescale():
    balls = Ball(4 * np.exp([-0.3, 0, 0.3]), 1.0)
    found = ipjax.sensitivity.derivative(problems.normal_variance(1.0), FEW, balls, target_se=0.004)
    assert_within(found.log_bf10[1], -0.3828, np.hypot(found.se[1], 0.0025))
    rise, simpson = found.difference(2, 0), np.array([1, 4, 1]) * 0.1
    assert_within(simpson @ found.dlog_bf10_dlog_b, rise.value, rise.se + simpson @ found.derivative_se)


@slow
def test_the_derivative_in_the_floor_adds_up_to_the_curve():
    boxes, problem = ipjax.SpreadBox(6.0, np.exp([-0.5, 0, 0.5])), problems.normal_vs_laplace_location_scale()
    found = ipjax.sensitivity.floor_derivative(problem, FEW, boxes)
    rise, simpson = found.difference(2, 0), np.array([1, 4, 1]) / 6
    assert abs(rise.value) > 8 * rise.se
    assert_within(simpson @ found.dlog_bf10_dlog_floor, rise.value, rise.se + simpson @ found.derivative_se)


@slow
def test_a_model_that_knows_only_boxes_is_held_to_the_ball():
    def simulate(key, theta, box):
        return jax.random.uniform(key, (2,), minval=box.center - box.b, maxval=box.center + box.b)

    model = ipjax.model_from_functions(simulate, lambda key, x: {}, lambda y, theta: 0 * y.sum(), size=2, initial={})
    arguments, keys = (problems.pair(model, model), Ball(2.0, 1.0)), jax.random.split(jax.random.key(0), LANES)
    _, step = ipjax.chain.step(keys, ipjax.chain.init(keys, *arguments), *arguments)
    assert stats.kstest(np.mean((np.asarray(step.x) - 1) ** 2, -1) / 4, "uniform").pvalue > 1e-4


@slow
def test_priors_in_a_ball_are_saved_and_a_region_resumes_from_a_checkpoint(tmp_path):
    priors = ipjax.integral_priors(MEAN, Ball(200.0), target_se=0.01)
    priors.save(tmp_path / "ball.npz")
    assert str(ipjax.load_priors(tmp_path / "ball.npz").bayes_factor(DARWIN)) == str(priors.bayes_factor(DARWIN))

    first, again = (ipjax.bayes_factor(MEAN, DARWIN, diamond(200.0), checkpoint=tmp_path / "run") for _ in range(2))
    assert first.log_bf10 == again.log_bf10
    with pytest.raises(ValueError, match="checkpoint"):
        ipjax.bayes_factor(
            MEAN, DARWIN, Region(lambda z: z @ z <= 1, 200.0, name="diamond"), checkpoint=tmp_path / "run"
        )


@pytest.mark.parametrize(("mean", "sd"), [(0.0, 0.1), (0.5, 0.3), (-1.6, 0.4), (1.0, 5.0)])
def test_moments_of_a_normal_pair_in_a_ball(mean, sd):
    ball, origin, u = Ball(1.5, 0.2), 0.5, (np.arange(512) + 0.5) / 512
    radius, angle = np.meshgrid(1.5 * 2**0.5 * u, 2 * np.pi * u + np.pi / 4)
    x = 0.2 + radius * np.stack([np.cos(angle), np.sin(angle)])
    weights = stats.norm(origin + mean, sd).pdf(x).prod(0) * radius * (1.5 * 2**0.5 * 2 * np.pi / 512**2)
    expected = [(weights * value).sum() for value in (1, abs(x[0] - x[1]), ((x - origin) ** 2).sum(0))]
    np.testing.assert_allclose(jax.jit(Ball.normal_pair_moments)(ball, mean, sd, origin), expected, rtol=5e-4)
    estimates = jax.jit(Ball.log_normal_gap)(ball, origin + mean, sd, u[None])
    assert np.exp(estimates).mean() == pytest.approx(expected[1], rel=5e-4)
