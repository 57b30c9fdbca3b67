"""The closed-form problems against formulas and SciPy's quadrature. Each error must be inside the reported one."""

import itertools
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import ipjax
from ipjax import problems

slow = pytest.mark.slow
LOG_DENSITY = {
    "normal": lambda z: -z * z / 2 - np.log(2 * np.pi) / 2,
    "Laplace": lambda z: -np.abs(z) - np.log(2),
    "Cauchy": lambda z: -np.log(np.pi * (1 + z * z)),
    "logistic": lambda z: -np.abs(z) - 2 * np.log1p(np.exp(-np.abs(z))),
    "Gumbel": lambda z: -z - np.exp(np.minimum(-z, 600)),
    "t4": lambda z: np.log(12) - 2.5 * np.log(4 + z * z),
}
LOG_DIFFERENCE = {  # of two standard draws
    "Laplace": lambda d: np.log1p(abs(d)) - abs(d) - np.log(4),
    "Cauchy": lambda d: LOG_DENSITY["Cauchy"](d / 2) - np.log(2),
    "Gumbel": LOG_DENSITY["logistic"],
    "t4": lambda d: np.log(t4_difference(d)),
}
SAMPLES = {
    "one": np.array([0.8]),
    "two": np.array([-0.4, 1.3]),
    "plain": np.array([-1.2, 0.3, 0.45, 0.9, 1.7, 2.6, -0.1]),
    "outlier": np.array([-1.2, 0.3, 0.45, 0.9, 1.7, 300.0]),
    "near ties": np.array([0.5, 0.5 + 1e-9, 0.5 - 1e-7, -1.0, 2.0, 1.1, 0.2]),
    "clusters": np.array([-40.0, -40.5, 39.0, 41.0]),
}
LARGE = np.random.default_rng(0).logistic(0.05, 0.7, 5000)


def t4_difference(d):
    """Each draw is normal with a gamma precision, and the trapezoid rule sums over the two."""
    t, step = np.linspace(-45, 5, 201, retstep=True)
    precision = np.exp(t)
    shares = 4 * precision**2 * np.exp(-2 * precision) * step
    variance = np.add.outer(1 / precision, 1 / precision)
    return shares @ (np.exp(-d * d / 2 / variance) / np.sqrt(2 * np.pi * variance)) @ shares + 1e-300


def log_integral(log_f, breaks):
    """Over the real line, cut at the breaks, at the highest point and at growing distances from them."""
    breaks = np.unique(breaks)
    peak = optimize.minimize_scalar(lambda t: -log_f(t), bounds=(breaks[0] - 5, breaks[-1] + 5), method="bounded").x
    steps = np.outer([-1, 1], 10.0 ** np.arange(-2, 6)).ravel()
    cuts = np.unique([*breaks, peak, *np.add.outer([peak, breaks[0], breaks[-1]], steps).ravel()])
    top = max(map(log_f, cuts))
    edges = [-np.inf, *cuts, np.inf]
    pieces = [
        integrate.quad(lambda t: np.exp(log_f(t) - top), a, b, epsabs=1e-12, epsrel=1e-10, full_output=True)[0]
        for a, b in itertools.pairwise(edges)
    ]
    return top + np.log(sum(pieces))


def kinks(name, y):
    return y if len(y) < 100 or name == "Laplace" else [np.median(y)]


def location_marginal(name, y):
    return log_integral(lambda loc: LOG_DENSITY[name](y - loc).sum(), kinks(name, y))


def scale_marginal(name, y):
    def log_f(t):
        return LOG_DENSITY[name](y * np.exp(-t)).sum() - len(y) * t if abs(t) < 200 else -np.inf

    return log_integral(log_f, np.log(np.quantile(np.abs(y), [0, 0.5, 1])))


def location_scale_marginal(name, y):
    """One of the two integrals is done by hand, except for the logistic and heavy-tailed laws."""
    n = len(y)
    if name == "normal":
        half = (n - 1) / 2
        return special.gammaln(half) - half * np.log(np.pi * n * y.var()) - np.log(4 * n) / 2
    if name == "Laplace":
        return special.gammaln(n) + log_integral(lambda loc: -n * np.log(2 * np.abs(y - loc).sum()), y)
    if name == "Gumbel":

        def log_f(t):
            z = (y - y.min()) * np.exp(-t) if abs(t) < 200 else None
            return -np.inf if z is None else -z.sum() - n * special.logsumexp(-z) - (n - 1) * t

        return special.gammaln(n) + log_integral(log_f, [np.log(y.std())])
    # The trapezoid rule in log scale converges geometrically for these smooth densities.
    t, step = np.linspace(-45, 25, 701, retstep=True)
    t += np.log(y.std())

    def over_scales(loc):
        log_terms = LOG_DENSITY[name](np.outer(np.exp(-t), y - loc)).sum(1) - n * t
        return np.logaddexp.reduce(log_terms) + np.log(step)

    return log_integral(over_scales, y)


def point_null_log_bf(name, y):
    def log_f(loc):
        return LOG_DENSITY[name](y - loc).sum() + LOG_DIFFERENCE[name](loc)

    return log_integral(log_f, [0, *kinks(name, y)]) - LOG_DENSITY[name](y).sum()


def check(problem, data, expected, largest_se=1e-3):
    result = ipjax.bayes_factor(problem, data)
    assert result.estimator == "exact"
    assert abs(result.log_bf10 - expected) <= max(result.se, 1e-7), (result.log_bf10 - expected, result.se)
    assert result.se <= largest_se + 4 * np.spacing(abs(expected))
    assert result.reliable


@pytest.mark.parametrize("n", [1, 2, 5000])
@pytest.mark.parametrize("mean", [0, 0.7, 1e5])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_normal_point_null(n, mean, unit):
    expected = stats.norm.logpdf(mean, 0, np.sqrt(2 + 1 / n)) - stats.norm.logpdf(mean, 0, np.sqrt(1 / n))
    check(problems.point_null("normal", 0, unit), np.full(n, mean * unit), expected)


@pytest.mark.parametrize("name", ["Cauchy", *(pytest.param(name, marks=slow) for name in ("Laplace", "Gumbel", "t4"))])
@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("shift", [0, 1e5])
def test_point_null(name, sample, shift):
    y = SAMPLES[sample] + shift
    if name == "Gumbel":
        y = y - min(y.min() + 1.5, 0)  # a value far below the null makes log BF too large to hold any decimals
    check(problems.point_null(name, 3.0, 2.0), 3 + 2 * y, point_null_log_bf(name, y))


def pairs(default, *others):
    return pytest.mark.parametrize(("null", "other"), [default, *(pytest.param(*pair, marks=slow) for pair in others)])


@pairs(("normal", "Laplace"), ("Cauchy", "Gumbel"), ("t4", "logistic"))
@pytest.mark.parametrize("sample", SAMPLES)
def test_location_pair(null, other, sample):
    y = SAMPLES[sample]
    expected = location_marginal(other, y) - location_marginal(null, y)
    for unit in 1e-9, 1, 1e9:
        check(problems.location_pair(null, other, unit), y * unit, expected)


@pairs(("normal", "Laplace"), ("Cauchy", "Gumbel"), ("t4", "logistic"))
@pytest.mark.parametrize("sample", SAMPLES)
def test_scale_pair(null, other, sample):
    y = SAMPLES[sample]
    expected = scale_marginal(other, y) - scale_marginal(null, y)
    for unit in 1e-9, 1, 1e9:
        check(problems.scale_pair(null, other, unit), (y + 1) * unit, expected)


@pairs(("normal", "Laplace"), ("Cauchy", "Gumbel"), ("t4", "logistic"))
@pytest.mark.parametrize("sample", list(SAMPLES)[1:])
def test_location_scale_pair(null, other, sample):
    y = SAMPLES[sample]
    expected = location_scale_marginal(other, y) - location_scale_marginal(null, y)
    for unit in 1e-9, 1e9:
        check(problems.location_scale_pair(null, other), y * unit, expected)


@slow
@pytest.mark.parametrize(
    ("problem", "marginal"),
    [
        (problems.location_pair, location_marginal),
        (problems.scale_pair, scale_marginal),
        (problems.location_scale_pair, location_scale_marginal),
    ],
)
@pytest.mark.parametrize("other", ["Laplace", "Gumbel"])
def test_five_thousand_observations(problem, marginal, other):
    check(problem("normal", other), LARGE, marginal(other, LARGE) - marginal("normal", LARGE), largest_se=0.01)


@slow
def test_many_values_in_two_distant_clusters():
    y = np.concatenate([np.linspace(-1, 1, 49), 1e4 + np.linspace(-1, 1, 49)])
    check(problems.location_pair("t4", "Cauchy"), y, location_marginal("Cauchy", y) - location_marginal("t4", y))


@slow
@pytest.mark.parametrize("name", ["Cauchy", "Laplace"])
def test_derivative_in_the_null_location(name):
    y = SAMPLES["plain"]
    expected = (point_null_log_bf(name, y - 1e-4) - point_null_log_bf(name, y + 1e-4)) / 2e-4
    slope = jax.grad(lambda null: ipjax.bayes_factor(problems.point_null(name, null), y).log_bf10)(0.0)
    assert slope == pytest.approx(expected, abs=1e-3)


@slow
def test_point_null_with_five_thousand_observations():
    check(problems.point_null("Cauchy"), LARGE, point_null_log_bf("Cauchy", LARGE))


@slow
@pytest.mark.parametrize("other", ["Weibull", "log-logistic"])
def test_lifetimes_of_air_conditioners(other):
    hours = np.loadtxt(Path(__file__).parents[1] / "data" / "aircondit.csv", skiprows=1)
    logs = np.log(hours)
    marginal = location_scale_marginal(*(("Gumbel", -logs) if other == "Weibull" else ("logistic", logs)))
    expected = marginal - location_scale_marginal("normal", logs)
    for unit in 1e-9, 1, 1e9:
        check(problems.location_scale_pair("log-normal", other), hours * unit, expected)


@pytest.mark.parametrize(
    ("problem", "data", "message"),
    [
        (problems.location_scale_pair("normal", "Cauchy"), [1, 1, 1, 2, 3], "improper"),
        (problems.location_scale_pair("t4", "normal"), [1] * 9 + [2, 3], "improper"),
        (problems.scale_pair("normal", "Cauchy", 1), [1, 1, 2, 3], "improper"),
        (problems.scale_pair("t4", "normal"), [0, 0, 0, 0, 3], "improper"),
        (problems.location_scale_pair("Weibull", "log-normal"), [1, 0, 3], "positive"),
        (problems.location_scale_pair("Weibull", "log-normal"), [1, -2, 3], "positive"),
        (problems.location_scale_pair("Weibull", "log-normal"), [4, 4, 4], "constant"),
        (problems.location_scale_pair("normal", "Laplace"), [0.1] * 3, "constant"),
        (problems.location_scale_pair("normal", "Laplace"), [0.1], "two observations"),
        (problems.scale_pair("normal", "Laplace", 2), [2, 2], "constant"),
        (problems.location_pair("normal", "Laplace"), [1, np.nan], "missing"),
        (problems.location_pair("normal", "Laplace"), ipjax.Summary(5, 0, 1), "raw data"),
    ],
)
def test_refusals(problem, data, message):
    with pytest.raises(ValueError, match=message):
        ipjax.bayes_factor(problem, data)


@slow
@pytest.mark.parametrize("y", [[1.0, 1, 2, 3], [1.0, 1, 1, 2, 3, 5], [0.0, 1e-6, 2e-6, 2, 3]])
def test_ties_just_short_of_improper(y):
    y = np.array(y)
    expected = location_scale_marginal("Cauchy", y) - location_scale_marginal("normal", y)
    check(problems.location_scale_pair("normal", "Cauchy"), y, expected, largest_se=0.01)
