"""The standard distributions, the noise and the special functions, against SciPy and mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special as scipy_special
from scipy import stats

from ipjax import families
from ipjax.families import as_family
from ipjax.numerics import noise, quadrature, special

precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])
WIDE = np.array([0, 1e-6, 0.01, 0.3, 1, 2.5, 6, 9.3, 10, 12, 26.6, 35, 40])
LAWS = [
    (families.Normal(), stats.norm, WIDE),
    (families.Laplace(), stats.laplace, WIDE),
    (families.Cauchy(), stats.cauchy, [*WIDE, 1e5, 1e12]),
    (families.Logistic(), stats.logistic, WIDE),
    (families.Gumbel(), stats.gumbel_r, WIDE),
    (families.LogExponential(), stats.gumbel_l, WIDE),
    (families.Exponential(), stats.expon, WIDE[1:]),
    (families.StudentT(4), stats.t(4), [*WIDE, 1e5, 1e12, 1e25]),
    (families.StudentT(0.5), stats.t(0.5), [*WIDE, 1e5, 1e12, 1e25]),
    pytest.param(families.StudentT(1), stats.cauchy, [*WIDE, 1e5, 1e12, 1e25], marks=pytest.mark.slow),
    pytest.param(families.StudentT(100), stats.t(100), [*WIDE, 1e3], marks=pytest.mark.slow),
]


def log_odds_of(law, z):
    if law is stats.gumbel_r:
        return -log_odds_of(stats.gumbel_l, -z)
    return law.logcdf(z) - law.logsf(z)


@precisions
@pytest.mark.parametrize(("family", "law", "points"), LAWS, ids=lambda part: getattr(part, "name", ""))
def test_family(family, law, points, dtype):
    z = np.asarray(points if law is stats.expon else [*points, *-np.array(points)], dtype).astype(float)
    u = np.array([2.0**-24, 2.0**-10, 0.125, 0.5, 0.5 + 2.0**-12, 0.875, 1 - 2.0**-24])
    odds = np.array([-80, -35, -17, -1, 0, 2.0**-10, 3, 17, 35, 80]) / (1 + (family.tail_index < 1))

    def with_slope(function, at):
        return jax.jvp(function, (at,), (jnp.ones_like(at),))

    @jax.jit
    def everything(z, u, odds):
        values = with_slope(family.log_odds, z), with_slope(family.from_log_odds, odds), with_slope(family.quantile, u)
        return family.log_density(z), *values

    with jax.enable_x64(dtype == "float64"):
        log_density, forward, backward, quantile = everything(*(part.astype(dtype) for part in (z, u, odds)))
    # A cubic spline of step 0.01 is good to about step⁴, and its slope to step³.
    tol = 2e-5 if dtype == "float32" else 1e-8 if isinstance(family, families.StudentT) else 1e-12

    def close(found, expected, tol):
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected, rtol=tol, atol=tol)

    close(log_density, law.logpdf(z), tol)
    close(forward[0], log_odds_of(law, z), tol)
    sound = np.abs(law.logpdf(z)) < 1e3  # beyond, the reference's own difference of logs has no digits
    close(forward[1][sound], np.exp((law.logpdf(z) - law.logcdf(z) - law.logsf(z))[sound]), 100 * tol)
    tail = scipy_special.expit(-np.abs(odds))
    inverse = np.where(odds < 0, law.ppf(tail), law.isf(tail))
    close(backward[0], inverse, tol)
    close(backward[1], tail * (1 - tail) / law.pdf(inverse), 100 * tol)
    close(quantile[0], law.ppf(u), tol)
    close(quantile[1], 1 / law.pdf(law.ppf(u)), 100 * tol)


def test_mass_below_zero_and_tails():
    assert families.Gumbel().mass_below_zero == pytest.approx(np.exp(-1), abs=1e-14)
    assert families.StudentT(4).mass_below_zero == pytest.approx(0.5, abs=1e-14)
    assert [as_family(name).tail_index for name in ("normal", "Cauchy", "t2.5")] == [np.inf, 1, 2.5]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NORMAL", families.Normal()),
        ("laplace", families.Laplace()),
        ("log_exponential", families.LogExponential()),
        ("t-4", families.StudentT(4)),
        ("t4", families.StudentT(4)),
        ("Student t(2.5)", families.StudentT(2.5)),
        ("Weibull", families.Lifetime("Weibull", families.LogExponential())),
        ("lognormal", families.Lifetime("log-normal", families.Normal())),
        ("Log Logistic", families.Lifetime("log-logistic", families.Logistic())),
        (families.Gumbel(), families.Gumbel()),
    ],
)
def test_names(name, expected):
    assert as_family(name) == expected
    assert as_family(name) != families.Cauchy()


@pytest.mark.parametrize("name", ["gamma", "", "t", "4", "t4.5.1", "tnan", None, 3])
def test_unknown_names(name):
    with pytest.raises(ValueError, match=r"unknown family .* choose from normal"):
        as_family(name)


@pytest.mark.parametrize("df", [0, -1, 0.4, 101, np.nan, np.inf, [3, 4], "many"])
def test_bad_degrees_of_freedom(df):
    with pytest.raises(ValueError, match="df must be"):
        families.StudentT(df)


@precisions
def test_noise_is_in_the_open_interval(dtype):
    """Lane 0 of the lattice is the shift itself, so these shifts reach both ends of the tent map."""
    shift = np.array([0, 1, 2**31 - 1, 2**31, 2**32 - 1, 12345], np.uint32)
    with jax.enable_x64(dtype == "float64"):
        u = np.asarray(jax.jit(noise.uniforms, static_argnums=(1, 2))(shift, 64, np.dtype(dtype)))
    assert u.dtype == dtype
    assert 0 < u.min() < 1e-7
    assert 1 - 1e-6 < u.max() < 1


@pytest.mark.parametrize("lanes", [100, pytest.param(5000, marks=pytest.mark.slow)])
def test_each_lane_is_uniform_and_lanes_are_even(lanes):
    """Twelve tests at 1e-6 each: a false alarm has a chance of about 1e-5."""

    @jax.jit
    def make(key):
        shifts = noise.shifts(key, 3, 2000, 3)
        return jax.vmap(lambda shift: noise.uniforms(shift, lanes, np.dtype("float32")))(shifts)

    u = np.asarray(make(np.array([0, 1], np.uint32)), float)
    for lane in 0, 1, lanes - 1:
        assert min(stats.kstest(column, "uniform").pvalue for column in u[:, :, lane].T) > 1e-6
        assert stats.kstest(-np.log(u[:, :, lane]).sum(1), stats.gamma(3).cdf).pvalue > 1e-6
    assert u.mean(2).var() < 0.5 / (12 * lanes)


def test_normal_and_gamma_draws():
    """Six tests at 1e-6 each."""

    @jax.jit
    def make(key):
        u = noise.from_key(key, 8, jnp.zeros(20_000))
        return u, noise.normal(u[0]), {k: noise.half_chi_squared(u[: (k + 1) // 2], k) for k in (1, 2, 3, 4, 15)}

    u, normal, gammas = jax.tree.map(np.asarray, make(jax.random.key(0)))
    assert 0 < u.min() < u.max() < 1
    assert stats.kstest(normal, "norm").pvalue > 1e-6
    for degrees, draws in gammas.items():
        assert stats.kstest(draws, stats.gamma(degrees / 2).cdf).pvalue > 1e-6


def log_tail(z):
    return mp.log(mp.ncdf(-z))


SPECIAL = {
    "exp_remainder": (lambda x: mp.expm1(x) - x, [-50, -1, -0.021, -0.019, 0, 1e-8, 0.019, 0.02, 0.021, 3, 50], 1e-30),
    "stirling_remainder": (lambda a: mp.loggamma(a) - a * mp.log(a) + a, [0.5, 1, 7, 14.9, 15, 15.1, 1e3, 1e12], 1),
    "log1mexp": (lambda x: mp.log(-mp.expm1(-x)), [1e-30, 1e-6, 0.5, 1, 10, 100], 1),
    "log_normal_tail": (log_tail, [-40, -10, -3, 0, 1, 9.3, 9.99, 10, 10.01, 25, 25.1, 26.6, 1e3, 1e5], 1),
    "log_scaled_normal_tail": (lambda z: log_tail(z) + max(z, 0) ** 2 / 2, [-12, 0, 2, 9.99, 10, 10.01, 25, 1e12], 1),
    "logistic_log_density": (lambda z: -2 * mp.log(2 * mp.cosh(z / 2)), [-1e3, -2, 0, 1e-4, 30], 1),
    "logit": (lambda u: mp.log(u / (1 - u)), [2.0**-24, 0.3, 0.5, 1 - 2.0**-24], 1),
}


@precisions
@pytest.mark.parametrize("name", SPECIAL)
def test_special_function_and_slope(name, dtype):
    """Errors are relative to the value, or to `floor` where that is larger."""
    function, points, floor = SPECIAL[name]
    x, tol = np.array(points, dtype), 2e-5 if dtype == "float32" else 1e-12
    with jax.enable_x64(dtype == "float64"):
        value, slope = jax.jit(jax.vmap(jax.value_and_grad(getattr(special, name))))(x)
    with mp.workdps(120):
        at = [mp.mpf(float(point)) for point in x]
        expected = np.array([(function(t), mp.diff(function, t, h=mp.mpf(10) ** -50)) for t in at], float)
    np.testing.assert_allclose(value, expected[:, 0], rtol=tol, atol=tol * floor)
    np.testing.assert_allclose(slope, expected[:, 1], rtol=100 * tol, atol=100 * tol * floor)


def test_quadrature_rules():
    nodes, weights = quadrature.tanh_sinh(97)
    assert weights @ np.log(nodes) == pytest.approx(-1, abs=1e-10)
    assert 2 * weights[::2] @ nodes[::2] ** 3 == pytest.approx(0.25, abs=1e-10)
    nodes, weights = quadrature.exp_sinh(129)
    assert weights @ np.exp(-nodes) == pytest.approx(1, abs=1e-8)
    assert weights @ (1 / (1 + nodes**2)) == pytest.approx(np.pi / 2, abs=1e-8)


def test_families_that_would_give_wrong_answers_are_refused():
    class Wide(families.Normal):
        def __init__(self, width):
            self.width = width

    for family, cause in (families.Exponential(), "no negative values"), (Wide(2), "frozen dataclass"):
        with pytest.raises(ValueError, match=cause):
            families.as_family(family)
