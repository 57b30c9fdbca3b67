"""The comparators against the tables of Cano and Salmerón (2013), and against direct integration."""

import itertools
import math
from decimal import Decimal

import mpmath
import numpy as np
import pytest
from scipy import integrate, special, stats

from ipjax.comparators import (
    _log_gamma_tails,
    empirical_expected_posterior_variance,
    intrinsic_normal_mean,
    moreno_exponential,
)
from ipjax.data import Summary

# The probability of the null for n = 10, by mean of squares, at means 0, 0.2, ... The cell (1, 1) is constant data.
TABLE_2 = {
    1: [0.789, 0.757, 0.635, 0.351, 0.049],
    10: [0.789, 0.786, 0.777, 0.761, 0.736, 0.701],
    50: [0.789, 0.788, 0.786, 0.783, 0.779, 0.774],
}
# BF10 by sample size, at these means. Strings keep the number of printed digits.
TABLE_1_MEANS = [0.1, 0.6, 1.4, 1.9]
TABLE_1 = {
    5: ["0.000", "0.241", "4.370", "20.22"],
    10: ["0.000", "0.098", "7.676", "98.06"],
    15: ["0.000", "0.046", "12.360", "422.28"],
    20: ["0.000", "0.023", "19.08", "1735.1"],
    50: ["0.000", "0.001", "187.09", "6.04042e6"],
}
SAMPLE = np.array([0.3, -1.1, 2.4, 0.9, -0.2])


@pytest.mark.parametrize("mean_square", TABLE_2)
def test_intrinsic_matches_table_2(mean_square):
    means = 0.2 * np.arange(len(TABLE_2[mean_square]))
    log_bf10 = intrinsic_normal_mean(Summary(10, means, np.sqrt((mean_square - means**2) * 10 / 9)))
    np.testing.assert_allclose(special.expit(-log_bf10), TABLE_2[mean_square], rtol=0, atol=0.0005)


def test_intrinsic_tends_to_the_constant_data_cell_of_table_2():
    assert special.expit(-intrinsic_normal_mean(Summary(10, 1.0, 1e-3))) < 0.0005


@pytest.mark.parametrize(("n", "mean"), [(2, 0.0), (2, 1e3), (3, 1.0), (10**7, 1e-3), (10**7, 3.0)])
def test_intrinsic_matches_high_precision_quadrature(n, mean):
    with mpmath.workdps(25):
        between = n * mpmath.mpf(mean) ** 2

        def conditional_bf10(w):
            inflation = 1 + n * (1 + w**2) / 2
            return ((n - 1 + between) / (n - 1 + between / inflation)) ** (n / 2) / mpmath.sqrt(inflation)

        scale, edges = conditional_bf10(mpmath.mpf(mean)), [0, 1, 10, 1e2, 1e3, 1e4, mpmath.inf]
        area = mpmath.quad(lambda w: conditional_bf10(w) / scale * 2 / mpmath.pi / (1 + w**2), edges)
        expected = float(mpmath.log(area * scale))
    assert intrinsic_normal_mean(Summary(n, mean, 1.0)) == pytest.approx(expected, rel=1e-12, abs=1e-9)


@pytest.mark.parametrize(("n", "column"), list(itertools.product(TABLE_1, range(4))))
def test_moreno_matches_table_1(n, column):
    printed = Decimal(TABLE_1[n][column])
    assert Decimal(math.exp(moreno_exponential(Summary(n, TABLE_1_MEANS[column])))).quantize(printed) == printed


@pytest.mark.parametrize(("n", "mean"), [(1, 1e-9), (1, 1.0), (2, 40.0), (10**7, 1.0003), (10**7, 0.5), (10**7, 3.0)])
def test_moreno_matches_high_precision_quadrature(n, mean):
    with mpmath.workdps(25):

        def log_marginal(peak, edges):
            def log_integrand(t):
                return -n * (mpmath.log(t) + mean / t) - 2 * mpmath.log1p(t)

            height = log_integrand(mpmath.mpf(peak))
            return height + mpmath.log(mpmath.quad(lambda t: mpmath.exp(log_integrand(t) - height), edges))

        edges = sorted({c * (1 + 10.0**k) ** s for c in (1, mean) for k in range(-7, 9, 2) for s in (-1, 0, 1)})
        above = log_marginal(max(mean, 1), [*(t for t in edges if t >= 1), mpmath.inf])
        expected = float(above - log_marginal(min(mean, 1), [0, *(t for t in edges if t <= 1)]))
    assert moreno_exponential(Summary(n, mean)) == pytest.approx(expected, rel=1e-12, abs=1e-9)


def integrated_likelihood(values, low, high):
    """The likelihood under the prior 1 / sd, summed over a grid in the mean and by quadrature in the sd."""
    z = np.linspace(-8, 8, 81)

    def over_mean(sd):
        errors = (values[:, None] - values.mean()) / sd - z
        return np.exp(-np.sum(errors**2, axis=0) / 2).sum() * 0.2 / (sd * math.sqrt(2 * math.pi)) ** len(values)

    return integrate.quad(over_mean, low, high, epsabs=0, epsrel=1e-10)[0]


@pytest.mark.parametrize(("values", "sigma0"), [(SAMPLE, 1.0), (SAMPLE, 0.4), (SAMPLE, 6.0), (SAMPLE[:3], 1.0)])
def test_expected_posterior_matches_direct_integration(values, sigma0):
    null, alternative = (
        sum(
            integrated_likelihood(np.append(values, x), *side) / integrated_likelihood(np.array(x), *side)
            for x in itertools.combinations(values, 3)
        )
        for side in [(0, sigma0), (sigma0, np.inf)]
    )
    result = empirical_expected_posterior_variance(values, sigma0)
    assert result.log_bf10 == pytest.approx(math.log(alternative / null), abs=1e-8)
    assert result.se == 0


def test_random_triples_agree_with_all_triples_within_their_stated_error():
    """Fails by chance about once in 5,000 choices of seeds."""
    values = 1.2 * stats.norm.ppf((np.arange(25) + 0.5) / 25)
    exact = empirical_expected_posterior_variance(values).log_bf10
    runs = [empirical_expected_posterior_variance(values, max_triples=2000, seed=seed) for seed in range(100)]
    z = np.array([(run.log_bf10 - exact) / run.se for run in runs])
    assert abs(z.mean()) < 4 / math.sqrt(100)
    assert abs(z.std(ddof=1) - 1) < 4 / math.sqrt(200)


def test_tied_triples_take_their_limit():
    tied = np.array([1.0, 1.0, 1.0, 1.0, 2.5, -0.7])
    nearly_tied = empirical_expected_posterior_variance(tied + 1e-9 * np.arange(6))
    assert empirical_expected_posterior_variance(tied).log_bf10 == pytest.approx(nearly_tied.log_bf10, abs=1e-7)


@pytest.mark.parametrize("sd", [0.5, 2.0])
def test_expected_posterior_grows_at_the_likelihood_ratio_rate(sd):
    n = 10**6
    values = sd * stats.zscore(np.random.default_rng(0).normal(size=n))
    leading = math.copysign(n / 2 * (sd**2 - 1 - 2 * math.log(sd)), sd - 1)
    result = empirical_expected_posterior_variance(values, max_triples=10_000)
    assert result.log_bf10 == pytest.approx(leading, abs=math.log(n))


@pytest.mark.parametrize("shape", [2.5, 20.0, 5e6])
@pytest.mark.parametrize("z", [-50, -4.6, -4.01, 0, 4.01, 50])
def test_log_gamma_tails(shape, z):
    x = max(shape + z * math.sqrt(shape), 1e-3)
    with mpmath.workdps(30 + z * z // 4 * (z > 0)):  # enough digits to take the upper tail by subtraction
        a = mpmath.mpf(shape)
        below = x**a * mpmath.exp(-x) / mpmath.gamma(a + 1) * mpmath.hyp1f1(1, a + 1, x, maxterms=10**6)
        expected = [float(mpmath.log(below)), float(mpmath.log(1 - below))]
    np.testing.assert_allclose(np.ravel(_log_gamma_tails(shape, np.array([x]))), expected, rtol=0, atol=1e-7)


def test_units_do_not_matter():
    assert intrinsic_normal_mean(5 + 1e3 * SAMPLE, 5.0) == pytest.approx(intrinsic_normal_mean(SAMPLE))
    assert moreno_exponential(1e3 * abs(SAMPLE), 1e3) == pytest.approx(moreno_exponential(abs(SAMPLE)))
    assert empirical_expected_posterior_variance(5 + 1e3 * SAMPLE, 1e3) == pytest.approx(
        empirical_expected_posterior_variance(SAMPLE)
    )


@pytest.mark.parametrize(
    "comparator", [intrinsic_normal_mean, moreno_exponential, lambda y: empirical_expected_posterior_variance(y)[0]]
)
def test_a_batch_equals_its_rows(comparator):
    batch = np.stack([abs(SAMPLE), SAMPLE + 2])
    np.testing.assert_allclose(comparator(batch), [comparator(row) for row in batch])


@pytest.mark.parametrize(
    ("comparator", "arguments", "cause"),
    [
        (intrinsic_normal_mean, ([1.0],), "two"),
        (intrinsic_normal_mean, ([2.0, 2.0],), "constant"),
        (intrinsic_normal_mean, (Summary(5, 1.0),), "sd"),
        (intrinsic_normal_mean, (SAMPLE, np.nan), "mu0"),
        (moreno_exponential, (SAMPLE,), "negative"),
        (moreno_exponential, ([0.0, 0.0],), "positive mean"),
        (moreno_exponential, ([1.0], 0.0), "theta0"),
        (moreno_exponential, (Summary(5, 1e200), 1e-200), "overflows"),
        (empirical_expected_posterior_variance, ([1.0, 2.0],), "three"),
        (empirical_expected_posterior_variance, ([2.0, 2.0, 2.0],), "constant"),
        (empirical_expected_posterior_variance, (Summary(5, 0.0, 1.0),), "summary"),
        (empirical_expected_posterior_variance, (SAMPLE, -1.0), "sigma0"),
    ],
)
def test_bad_input_names_its_cause(comparator, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        comparator(*arguments)
