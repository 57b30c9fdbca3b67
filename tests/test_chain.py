"""The public chain and protocols, in a user's own code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special
from jax.scipy import stats as jax_stats
from scipy import stats

import ipjax
from ipjax import Ball, Box, SpreadBox, chain, problems
from tests import own_models
from tests.support import CASES, DARWIN, assert_agree, assert_within

KEY, MEAN, slow = jax.random.key(0), problems.normal_mean(0.0), pytest.mark.slow


def walk(key, problem, constraint, steps):
    keys = jax.random.split(key, steps + 1)
    return jax.lax.scan(
        lambda state, key: chain.step(key, state, problem, constraint),
        chain.init(keys[0], problem, constraint),
        keys[1:],
    )[1]


def test_the_papers_estimator_and_its_derivative_match_the_reference():
    case = CASES["darwin, box off the null"]

    def marginals(b, key):
        steps = jax.vmap(lambda key: walk(key, MEAN, Box(b, 40.0), 150))(jax.random.split(key, 256))
        null = jax_stats.norm.logpdf(DARWIN, 0, steps.null["sigma"][:, 30:, None])
        mu, sigma = (steps.alternative[name][:, 30:, None] for name in ("mu", "sigma"))
        return special.logsumexp(jax_stats.norm.logpdf(DARWIN, mu, sigma).sum(-1)) - special.logsumexp(null.sum(-1))

    each = jax.jit(jax.vmap(lambda key: jax.jvp(lambda b: marginals(b, key), (120.0,), (120.0,))))
    for values, name in zip(each(jax.random.split(KEY, 32)), ("log_bf10", "dlog_bf10_dlog_b"), strict=True):
        assert stats.sem(values) < 0.05
        assert_within(np.mean(values), case[name], stats.sem(values))


def case(problem, constraint, size, marks=slow):
    return pytest.param(problem, constraint, size, marks=marks)


@pytest.mark.parametrize(
    ("problem", "constraint", "size"),
    [
        case(problems.one_way_anova(3), Box(3.0, 1000.0), 4, ()),
        case(problems.normal_variance(2.0), Ball(3.0, 5.0), 3),
        case(problems.cauchy_location(1.0), Box(3.0, 2.0), 2),
        case(problems.exponential_mean(2.0), Box(3.0, 2.0), 1),
        case(problems.normal_mean(1.0, "directional"), Box(3.0, 2.0), 2),
        case(problems.unequal_variance_means(), SpreadBox(3.0, 0.5, 2.0), 4),
        case(problems.point_null("Laplace", 1.0), Box(3.0, 2.0), 1),
        case(problems.linear_models(np.ones(6), np.vander(np.arange(6.0), 3)), Ball(3.0, 0.0), 3),
        case(own_models.from_functions("normal"), Box(3.0, 2.0), 2),
    ],
)
def test_steps_follow_the_law_of_the_engines_draws(problem, constraint, size):
    steps = jax.jit(jax.vmap(lambda key: walk(key, problem, constraint, 60)))(jax.random.split(KEY, 2000))
    assert steps.x.shape == steps.x_back.shape == (2000, 60, size)
    assert np.sqrt(np.mean((np.stack([steps.x, steps.x_back]) - constraint.center) ** 2, -1)).max() <= 3.001
    paths = ipjax.integral_priors(problem, constraint, target_se=0.02).trace(60, chains=2000)
    assert jax.tree.map(np.shape, paths) == jax.tree.map(np.shape, steps)
    for ours, theirs in zip(jax.tree.leaves(steps), jax.tree.leaves(paths), strict=True):
        assert stats.ks_2samp(*(np.reshape(v[:, -1], (2000, -1))[:, 0] for v in (ours, theirs))).pvalue > 1e-5


def test_batches_broadcast_and_the_set_may_change():
    keys, boxes = jax.random.split(KEY, 3), Box([[10.0], [20.0]])
    state, step = chain.step(keys, chain.init(keys, MEAN, boxes), MEAN, boxes)
    assert (step.alternative["mu"].shape, step.x.shape) == ((2, 3), (2, 3, 2))
    np.testing.assert_allclose(step.x[1], 2 * step.x[0], rtol=1e-5)
    _, wide = chain.step(keys, state, MEAN, Box(1e4))
    assert abs(wide.x).max() < 6 * step.null["sigma"].max() < 3e3


class Cube(ipjax.Constraint):
    def restrict(self, law):
        return law.between(self.center - self.b, self.center + self.b)


def test_a_constraint_written_from_the_protocol():
    case, result = CASES["darwin, box off the null"], ipjax.bayes_factor(MEAN, DARWIN, Cube(120.0, 40.0))
    assert result.reliable and result.estimator == "two-sided"
    assert_within(result.log_bf10, case["log_bf10"], np.hypot(result.se, case["error"]))


class Means(ipjax.Model):
    """Independent pairs of normal values of variance 1, in turn. Their two means are free, or both 0."""

    size = 2

    def __init__(self, free):
        self.free = free

    def means(self, theta):
        return theta["mu"] if self.free else jnp.zeros(2)

    def start(self):
        return {"mu": np.zeros(2)} if self.free else {}

    def simulate(self, key, theta, constraint):
        return constraint.sample(key, "normal", self.means(theta), 1.0, self.size)

    def posterior(self, key, x):
        return {"mu": x + jax.random.normal(key, (2,))} if self.free else {}

    def log_likelihood(self, y, theta):
        return jax_stats.norm.logpdf(y.reshape(-1, 2), self.means(theta)).sum()

    def log_prior(self, theta):
        return 0.0


def test_a_model_written_from_the_protocol():
    """In a wide box each mean's integral prior is N(0, 2), so each sample mean is normal under both models."""
    y, problem = np.array([0.9, 0.1, 1.7, -0.4, 1.1, 0.3]), problems.pair(Means(False), Means(True), center=0.0)
    means = y.reshape(-1, 2).mean(0)
    wanted = (stats.norm.logpdf(means, 0, (2 + 1 / 3) ** 0.5) - stats.norm.logpdf(means, 0, 3**-0.5)).sum()
    result = ipjax.bayes_factor(problem, y, Box(9.0), target_se=0.005)
    assert result.reliable
    assert_within(result.log_bf10, wanted, result.se)
    assert chain.step(KEY, chain.init(KEY, problem, Box(9.0)), problem, Box(9.0))[1].alternative["mu"].shape == (2,)


@slow
def test_vector_parameters_are_drawn_and_checked():
    problem = problems.pair(Means(False), Means(True), center=0.0)
    draws = ipjax.integral_priors(problem, Box(9.0)).draws(4000).alternative["mu"]
    assert draws.shape == (4000, 2) and stats.kstest(draws[:, 1], stats.norm(0, 2**0.5).cdf).pvalue > 1e-4
    assert ipjax.check_model(Means(True), Box(9.0)).startswith("No mistake")


@slow
def test_a_users_constraint_serves_other_problems_and_derivatives():
    slope = ipjax.sensitivity.derivative(problems.cauchy_location(0.0), DARWIN, Cube(100.0))
    case = CASES["darwin, Cauchy, b=100"]
    assert_agree(slope, ipjax.bayes_factor(problems.cauchy_location(0.0), DARWIN, Box(100.0), key=1))
    assert_within(slope.slope, case["dlog_bf10_dlog_b"], np.hypot(slope.slope_se, case["derivative_error"]))
