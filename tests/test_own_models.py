"""Users' own models, against the reference values of the built-in problems and against independent computations."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats

import ipjax
from ipjax import Box, model_from_family
from ipjax.problems import pair
from tests import own_models as own
from tests.support import CASES as REFERENCES
from tests.support import arguments

DARWIN = np.loadtxt("data/darwin.csv", skiprows=1)
slow = pytest.mark.slow


def table_2_data(mean_square, mean):
    z = np.random.default_rng(0).normal(size=10)
    return mean + (z - z.mean()) / z.std() * math.sqrt(mean_square - mean**2)


# (data, box, log BF10, its error)
CASES = {
    "normal": [
        (DARWIN, None, 0.232429, 0.0005),
        (DARWIN, Box(120.0, 40.0), 0.252529, 0.0005),
    ],
    "Cauchy": [
        (DARWIN, None, 3.708007, 0.0015),
        (DARWIN, Box(100.0), 3.831421, 0.0015),
        (DARWIN, Box(190.0, 21.0), 3.726765, 0.0015),
    ],
}


def assert_close(result, value, error=0.0):
    assert result.reliable
    assert abs(result.log_bf10 - value) < 4 * math.hypot(result.se, error)


@pytest.mark.parametrize(
    ("build", "family"),
    [
        (own.from_functions, "normal"),
        pytest.param(own.from_functions, "Cauchy", marks=slow),
        pytest.param(own.from_distribution, "Cauchy", marks=slow),
    ],
)
def test_rebuilt_problems_match_the_reference(build, family):
    problem = build(family)
    for data, box, value, error in CASES[family]:
        result = ipjax.bayes_factor(problem, data, box, target_se=0.005)
        assert_close(result, value, error)


def test_plain_functions_give_no_posterior():
    with pytest.raises(ValueError, match="no weighted posterior"):
        ipjax.posterior(own.from_functions("normal"), DARWIN)


@pytest.mark.parametrize(
    "build",
    [
        lambda family: own.from_functions(family, marginals=True),
        pytest.param(own.from_distribution, marks=slow),
        pytest.param(own.from_density, marks=slow),
    ],
)
def test_values_and_derivatives_match_the_reference(build):
    data, box, value, error = CASES["normal"][1]
    slope = ipjax.sensitivity.derivative(
        build("normal"), data, box, target_se=0.01 if build is own.from_density else 0.005
    )
    assert_close(slope, value, error)
    assert abs(slope.dlog_bf10_dlog_b + 0.31501) < 4 * math.hypot(slope.derivative_se, 0.0025)


@slow
def test_a_restricted_location_matches_the_one_sided_test():
    problem = pair(model_from_family("normal", location=0), model_from_family("normal", location=(0, None)))
    built_in = ipjax.ttest(DARWIN, alternative="greater")
    assert_close(ipjax.bayes_factor(problem, DARWIN, target_se=0.012), built_in.log_bf10, built_in.se)


@slow
def test_exponential_against_weibull_matches_a_brute_force_chain():
    hours = np.loadtxt("data/aircondit.csv", skiprows=1)
    y, low, high, rng, chains = np.log(hours), -2.0, 10.0, np.random.default_rng(1), 20_000

    def simulate(loc, scale):
        first, last = (np.exp(np.minimum((edge - loc) / scale, 600)) for edge in (low, high))
        return loc + scale * np.log(first - np.log1p(rng.random((2, chains)) * np.expm1(first - last)))

    def likelihood(loc, scale):
        z = (y[:, None] - loc) / scale
        return np.exp((z - np.exp(np.minimum(z, 600)) - np.log(scale)).sum(0))

    rate_loc, totals = rng.uniform(low, high, chains), np.zeros((2, chains))
    for step in range(240):
        x, z = simulate(rate_loc, 1), np.log(rng.exponential(size=(2, chains)))
        scale = np.abs((x[0] - x[1]) / (z[0] - z[1]))
        loc = x.mean(0) - scale * z.mean(0)
        rate_loc = np.log(np.exp(np.clip(simulate(loc, scale), low, high)).sum(0) / rng.gamma(2, size=chains))
        totals += (step >= 40) * np.array([likelihood(rate_loc, 1), likelihood(loc, scale)])
    relative = totals / totals.mean(1, keepdims=True)
    error = (relative[1] - relative[0]).std() / chains**0.5

    problem = pair(model_from_family("log-exponential", scale=1), model_from_family("log-exponential"), on_logs=True)
    assert_close(ipjax.bayes_factor(problem, hours, Box(6.0, 4.0)), math.log(totals[1].sum() / totals[0].sum()), error)


def rejection_sampler(key, theta, box):
    candidates = theta["mu"] + theta["sigma"] * jax.random.normal(key, (2, 50))
    inside = jnp.abs(candidates - box.center) <= box.b
    return jnp.where(
        inside.any(1), candidates[jnp.arange(2), inside.argmax(1)], box.center + jnp.array([0, 0.5]) * box.b
    )


def test_a_rejection_sampler_is_refused_a_derivative():
    problem = pair(
        own.from_functions("normal").pair.null, own.location_scale_functions("normal", simulate=rejection_sampler)
    )
    with pytest.raises(ValueError, match="rejection"):
        ipjax.sensitivity.derivative(problem, DARWIN)
    with pytest.raises(ValueError, match="rejection"):
        jax.jit(jax.grad(lambda b: ipjax.bayes_factor(problem, DARWIN, Box(b), chains=32, steps=8).log_bf10)).trace(
            99.0
        )


def untruncated(key, theta, box):
    return theta["mu"] + theta["sigma"] * jax.random.normal(key, (2,))


def too_narrow(key, x):
    z = jax.random.normal(key, (2,))
    sigma = jnp.abs((x[0] - x[1]) / (z[0] - z[1]))
    return {"mu": x.mean() - sigma * z.mean() / 2**0.5, "sigma": sigma}


MISTAKES = {
    "outside the constraint": {"simulate": untruncated},
    "not clipped": {
        "simulate": lambda key, theta, box: jnp.clip(
            untruncated(key, theta, box), box.center - box.b, box.center + box.b
        )
    },
    "posterior sampler disagrees": {"posterior": too_narrow},
    "likelihood and the prior": {"log_prior": lambda theta: -2 * jnp.log(theta["sigma"])},
    "samples disagree with the likelihood": {
        "log_likelihood": lambda y, theta: stats.laplace.logpdf(y, theta["mu"], theta["sigma"]).sum()
    },
    "log_marginal disagrees": {"log_marginal": lambda y: own.normal_log_marginal(y, 0)},
    "too small for a proper posterior": {
        "size": 1,
        "simulate": lambda key, theta, box: box.sample(key, "normal", theta["mu"], theta["sigma"], 1),
        "posterior": lambda key, x: {"mu": x.mean(), "sigma": x.std() / jnp.abs(jax.random.normal(key))},
    },
}


@pytest.mark.parametrize("message", MISTAKES)
def test_check_model_names_each_mistake(message):
    with pytest.raises(ipjax.ModelError, match=message):
        ipjax.check_model(own.location_scale_functions("normal", **MISTAKES[message]), Box(2.0))


@pytest.mark.parametrize(
    "build",
    [
        lambda: own.from_functions("normal", marginals=True),
        pytest.param(lambda: own.from_density("Cauchy"), marks=slow),
        pytest.param(own.poisson_against_geometric, marks=slow),
    ],
)
def test_check_model_passes_correct_models(build):
    assert (
        ipjax.check_model(build(), Box(5.0, 2.0))
        == "No mistake was found in the shapes, the truncated draws or the posterior."
    )


@pytest.mark.parametrize(
    "change",
    [
        {"simulate": lambda key, theta, box: jnp.zeros(3)},
        {"posterior": lambda key, x: {"mu": x, "sigma": 1.0}},
        {"posterior": lambda key, x: {"mu": x[0]}},
        {"log_likelihood": lambda y, theta: y},
    ],
)
def test_wrong_shapes_are_named(change):
    with pytest.raises(ValueError, match=f"wrong shape: {next(iter(change))}"):
        own.location_scale_functions("normal", **change)


def test_bad_pairs_are_refused():
    with pytest.raises(ValueError, match="too small for a proper posterior"):
        pair(model_from_family("normal"), model_from_family("Laplace"), size=1)
    with pytest.raises(ValueError, match="low < high"):
        model_from_family("normal", location=(1, 0))
    with pytest.raises(ValueError, match="do not offer"):
        ipjax.bayes_factor(own.from_functions("normal"), DARWIN, estimator="bridge")


def test_an_equal_model_built_again_is_the_same_model():
    first, again, other = (jax.tree.structure(own.from_density(name)) for name in ("normal", "normal", "Cauchy"))
    assert first == again != other


@slow
@pytest.mark.parametrize(
    ("build", "target", "only"),
    [  # the costly models take the box that leaves data out, and the widest
        (lambda family: own.from_functions(family, marginals=True), 0.01, "table 2"),
        (own.from_distribution, 0.01, "table 2, mean square 50"),
        (own.from_density, 0.02, "table 2, mean square 50"),
    ],
    ids=["functions", "distribution", "density"],
)
@pytest.mark.filterwarnings("ignore::ipjax.OutsideBoxWarning")
def test_the_corners_of_table_2(build, target, only):
    problem = build("normal")
    for name in (name for name in REFERENCES if name.startswith(only)):
        (_, data, box), case = arguments(name), REFERENCES[name]
        y = table_2_data(data.sd**2 * 0.9 + data.mean**2, data.mean)
        assert_close(ipjax.bayes_factor(problem, y, box, target_se=target), case["log_bf10"], case["error"])
