"""Users' functions are told apart by all that they compute."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import ipjax
from ipjax.numerics.fingerprints import Fingerprinted
from tests.support import assert_within

GRID = np.linspace(-8, 8, 401)
Y = np.array([0.9, 1.7, -0.4, 2.2, 1.1, 0.3, 1.6, 0.8])


def table(shift):
    return np.where(np.arange(401) == 200, shift, 0.0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda values: lambda x: jnp.interp(x, GRID, values),
        lambda values: lambda x: (x * jnp.asarray(values)).sum(),
        lambda values: jax.jit(lambda x: (x * values).sum()),
        lambda values: lambda x: jax.lax.cond(x > 0, lambda: (x * values).sum(), lambda: x),
        lambda values: lambda x: jax.lax.scan(lambda total, _: (total + (x * values).sum(), None), x, length=2)[0],
        lambda values: lambda x: x + values[200],
        lambda values: lambda x: values[200],
    ],
)
def test_a_closed_over_number_counts_wherever_it_is(wrap):
    first, again, other = (Fingerprinted(wrap(table(v)), "f", np.float64(1)) for v in (1.0, 1.0, 1 + 1e-12))
    assert first == again != other


def test_keys_count_and_callbacks_equal_nothing():
    def noisy(key):
        return Fingerprinted(lambda x: x + jax.random.normal(key), "f", np.float64(1))

    def calling(function):
        return Fingerprinted(lambda x: jax.pure_callback(function, x, x), "f", np.float64(1))

    assert noisy(jax.random.key(0)) == noisy(jax.random.key(0)) != noisy(jax.random.key(1))
    assert calling(np.sin) != calling(np.cos)


@pytest.mark.parametrize("first", [False, True])
def test_a_numpy_array_serves_in_both_precisions(first):
    values = GRID**2

    def square(x):
        return jnp.interp(x, GRID, values)

    with jax.enable_x64(first):
        own = jax.jit(square)  # the user's own program keeps the arrays in its precision
        own(2.0)
    function = Fingerprinted(square, "f", np.float64(1))
    for x64 in False, True, False:
        with jax.enable_x64(x64):
            assert jax.jit(function)(2.0) == pytest.approx(4.0)


def known_variance(offsets):
    """Normal data of variance 1 about `offsets(y)`, plus a mean that is 0 under the null."""

    def model(mean, posterior, initial):
        return ipjax.model_from_functions(
            lambda key, theta, box: box.sample(key, "normal", mean(theta), 1.0, size=1),
            posterior,
            lambda y, theta: -((y - offsets(y) - mean(theta)) ** 2).sum() / 2,
            size=1,
            initial=initial,
        )

    free = model(lambda theta: theta["mu"], lambda key, x: {"mu": x[0] + jax.random.normal(key)}, {"mu": 0.0})
    return ipjax.problems.pair(model(lambda theta: 0.0, lambda key, x: {}, {}), free, center=0.0)


def assert_right(problem, y, **keywords):
    """In a wide box the alternative's integral prior is N(0, 2)."""
    marginal = integrate.quad(lambda mu: stats.norm.pdf(y, mu).prod() * stats.norm.pdf(mu, 0, 2**0.5), -9, 9, epsabs=0)
    result = ipjax.bayes_factor(problem, Y, ipjax.Box(9.0), target_se=0.01, **keywords)
    assert_within(result.log_bf10, np.log(marginal[0] / stats.norm.pdf(y).prod()), result.se)


def test_pairs_that_differ_in_a_large_array_get_their_own_answers_and_checkpoints(tmp_path):
    def pair(shift):
        values = np.full(401, shift)
        return known_variance(lambda y: jnp.interp(y, GRID, values))

    assert_right(pair(0.0), Y, checkpoint=tmp_path)
    assert_right(pair(0.6), Y - 0.6)
    with pytest.raises(ValueError, match="different settings"):
        assert_right(pair(0.6), Y - 0.6, checkpoint=tmp_path)


@pytest.mark.slow
def test_values_that_only_the_real_data_reach_or_that_change_later_count_too():
    offsets = np.zeros(8)
    problem = known_variance(lambda y: offsets[: len(y)].copy())
    assert_right(problem, Y)
    offsets[7] = 3.0
    assert_right(problem, Y - offsets)
