"""The Bayes factor of a reduced pair of linear models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

from ipjax.models.linear.evidence import evidence

# From an independent lattice, checked against plain chains: df, q, R², b / s₀, log BF10, its error, and the slope.
LATTICE = [
    (15, 1, 0.25, 5, 0.2638, 0.002, 0.0676),
    (3, 1, 0.9, 5, 0.8246, 0.002, 0.0027),
    (999990, 1, 2e-5, 5, 2.8029, 0.002, 0.0577),
    (30, 2, 0.3, 1.5, 1.2786, 0.002, -0.3916),
    (30, 2, 0.3, 40, 1.4151, 0.002, -0.0001),
    (40, 3, 0.9999, 5, 160.42, 0.002, 0.0316),
    (12, 10, 0.95, 5, -1.1507, 0.002, -0.0058),
    (200, 20, 0.4, 5, 14.735, 0.004, -0.0001),
    (500, 50, 0.3, 5, 5.2585, 0.01, 0.0),
]


@pytest.mark.parametrize(("df", "q", "r2", "width", "log_bf10", "error", "slope"), LATTICE)
def test_it_agrees_with_an_independent_lattice(df, q, r2, width, log_bf10, error, slope):
    found = evidence(df, q, np.log1p(-r2), width)
    assert abs(found.log_bf10 - log_bf10) < error and abs(found.slope - slope) < 0.003
    assert 0 < found.error < 0.002 and found.log_bf10.dtype == np.float64


def tail_power(q):
    """The α for which one unconstrained transition has E[(σ₀′ / σ₀)^-α] = 1."""
    shares, weights = special.roots_sh_jacobi(200, (q - 1) / 2, q / 2)  # of the added columns in a sample's square

    def log_mean(alpha):
        def at(angle):
            t2 = np.tan(angle) ** 2
            return np.average((t2 + (1 + t2) * shares) ** (-alpha / 2), weights=weights) * 2 / np.pi

        log_chis = special.gammaln((q + 1 + alpha * np.array([1, -1])) / 2) - special.gammaln((q + 1) / 2)
        return log_chis.sum() + np.log(integrate.quad(at, 0, np.pi / 2)[0])

    return optimize.brentq(log_mean, 0.5, min(q - 1, 40))


@pytest.mark.parametrize(
    ("df", "q", "r2"), [(50, 10, 0.4), (300, 15, 0.2), pytest.param(1000, 200, 0.35, marks=pytest.mark.slow)]
)
def test_a_very_wide_ball_gives_the_mixture_of_g_priors(df, q, r2):
    alpha = tail_power(q)

    def integrand(t, shrunk):
        g = df / (q + 1) * (1 + t * t)
        log_bf = -q / 2 * np.log1p(g) - (df - alpha) / 2 * np.log1p(-r2 * g / (1 + g))
        return 2 / np.pi / (1 + t * t) * t**alpha * np.exp(log_bf) * (g / (1 + g)) ** shrunk

    def log_integral(shrunk):
        return np.log(integrate.quad(integrand, 0, np.inf, (shrunk,), epsabs=0)[0])

    found = evidence(df, q, np.log1p(-r2), 1e6)
    assert abs(found.log_bf10 - log_integral(0)) < 3 * found.error
    assert abs(np.log(found.shrinkage) - log_integral(1) + log_integral(0)) < 1e-4


@pytest.mark.parametrize("q", range(1, 21))
def test_under_the_null_large_bayes_factors_are_rare(q):
    tails = np.array([0.5, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4])
    for df in q + 1, q + 3, 2 * q + 10, 1000:
        log_bf10 = evidence(df, q, np.log(stats.beta.ppf(tails, (df - q) / 2, q / 2)), 5).log_bf10
        assert np.all(np.diff(log_bf10) > 0) and np.all(log_bf10 <= -np.log(tails))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from([1, 2, 10]), st.floats(0, 16), st.floats(-18, 3), st.floats(-2, 12))
def test_the_error_covers_a_finer_computation(q, log_spare, log_fit, log_width):
    arguments = q + round(np.exp(log_spare)), q, -np.exp(log_fit), np.exp(log_width)
    found, finer = evidence(*arguments, tolerance=np.inf), evidence(*arguments, tolerance=0)
    assert abs(found.log_bf10 - finer.log_bf10) < 2 * found.error
    assert abs(found.slope - finer.slope) < 2 * found.slope_error and 0.5 <= found.shrinkage <= 1 + 1e-9


@pytest.mark.parametrize("spread", [0, 0.5])
def test_a_large_batch_is_interpolated_within_its_error(spread):
    rng = np.random.default_rng(0)
    shares, widths = -rng.exponential(0.5, 20_000), 5 * np.exp(spread * rng.uniform(-1, 1, 20_000))
    batch, direct = evidence(40, 3, shares, widths), evidence(40, 3, shares[:50], widths[:50])
    assert batch.error.max() < 0.001 and np.all(abs(batch.log_bf10[:50] - direct.log_bf10) < batch.error[:50])
    assert np.all(abs(batch.slope[:50] - direct.slope) < batch.slope_error[:50])


def test_rows_outside_the_range_are_nan_and_leave_the_others_alone():
    found = evidence([15, 1, 15, 15, 15], 1, [-0.3, -0.3, np.nan, -np.inf, -0.3], [5, 5, 5, 5, 0])
    assert found.log_bf10[0] == evidence(15, 1, -0.3, 5).log_bf10 and np.isnan(found.log_bf10[1:]).all()
    with pytest.raises(ValueError, match="from 1 to 200"):
        evidence(1000, 201, -0.3, 5)


@pytest.mark.slow
def test_traced_values_and_two_derivatives_in_b_match_concrete_ones():
    def log_bf10(log_width, share):
        return evidence(30, 2, share, jnp.exp(log_width)).log_bf10

    def all_three(*point):
        return log_bf10(*point), jax.grad(log_bf10)(*point), jax.grad(jax.grad(log_bf10))(*point)

    widths, shares, step = np.array([0.5, 1.5, 5, 1e4]), np.array([-0.1, -0.4, -9, 0]), 1e-3
    value, slope, curvature = jax.jit(jax.vmap(all_three))(np.log(widths), shares)
    below, at, above = (evidence(30, 2, shares, widths * np.exp(step * side)) for side in (-1, 0, 1))
    assert np.all(abs(value - at.log_bf10) < 2 * at.error) and np.all(abs(slope - at.slope) < 2 * at.slope_error)
    assert np.allclose(curvature, (above.slope - below.slope) / (2 * step), atol=0.003, rtol=0.003)
