"""The Bayes factors that Cano and Salmerón (2013) set beside integral priors.

Each gives the natural log of BF10 in NumPy float64, with the null and the alternative of the matching problem in
`ipjax.problems`. Leading axes of the data are a batch. They take concrete values only, not JAX tracers.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipjax.data import Summary, as_summary, as_values

__all__ = ["ComparatorEstimate", "empirical_expected_posterior_variance", "intrinsic_normal_mean", "moreno_exponential"]

Floats = NDArray[np.float64]


class ComparatorEstimate(NamedTuple):
    """A log Bayes factor and its Monte Carlo standard error, which is 0 when nothing was sampled.

    >>> float(ipjax.comparators.empirical_expected_posterior_variance([0.9, 1.7, -0.4, 2.2, 1.1, 0.3]).se)
    0.0
    """

    log_bf10: Floats
    se: Floats


def intrinsic_normal_mean(data: Any, mu0: float = 0.0) -> Floats:
    """log BF10 under the intrinsic priors, for a normal mean of `mu0` against any mean, with unknown variance.

    This is the last column of Table 2 in Cano and Salmerón (2013). `data` holds at least two values that are
    not all equal, or is a `Summary` with an sd.

    >>> print(f"{np.exp(ipjax.comparators.intrinsic_normal_mean(ipjax.Summary(15, 20.9, 37.7))):.1f}")
    1.6
    """
    if not np.all(np.isfinite(mu0)):
        raise ValueError(f"mu0 must be finite, got {mu0}")
    summary = as_summary(data)
    if np.any(np.asarray(summary.n) < 2):
        raise ValueError("the test of a normal mean needs at least two values")
    if summary.sd is None:
        raise ValueError("the test of a normal mean needs the summary's sd")
    if np.any(np.asarray(summary.sd) <= 0):
        raise ValueError("the data are constant, so the Bayes factor is not finite")
    with np.errstate(divide="ignore"):  # a mean of exactly mu0 is a log effect of -inf, which is handled
        log_effect = np.log(np.abs(summary.mean - mu0)) - np.log(summary.sd)
    return np.vectorize(_intrinsic_log_bf10, otypes=[float])(summary.n, log_effect)[()]


def _intrinsic_log_bf10(n: float, log_effect: float) -> float:
    """Average the closed-form Bayes factor for mean ~ N(mu0, g σ²) over the intrinsic prior's g = (1 + w²) / 2.

    Here w, the null's sd over the alternative's, is half-Cauchy. In log w the integrand is smooth on a scale
    of 1 for every n and has exponential tails, so the trapezoid rule is exact to rounding.
    """
    step = 0.1
    log_w = step * np.arange(-400, 400 + math.ceil(max(log_effect + math.log(n) / 2, 0.0) / step))
    log_density = math.log(2 / math.pi) - np.logaddexp(log_w, -log_w)
    log_inflation = np.logaddexp(0, math.log(n / 2) + np.logaddexp(0, 2 * log_w))  # 1 + n g
    log_between_over_within = 2 * log_effect + math.log(n / (n - 1))
    log_integrand = log_density - log_inflation / 2 - n / 2 * np.logaddexp(0, log_between_over_within - log_inflation)
    return n / 2 * np.logaddexp(0, log_between_over_within) + np.logaddexp.reduce(log_integrand) + math.log(step)


def moreno_exponential(data: Any, theta0: float = 1.0) -> Floats:
    """log BF10 under the priors of Moreno (2005), for an exponential mean below `theta0` against one above it.

    The prior density of t = mean / theta0 is 2 / (1 + t)² on either side of 1, which gives the right-hand
    values of Table 1 in Cano and Salmerón (2013). `data` holds one or more non-negative values with a positive
    mean, or is a `Summary`, which needs no sd.

    >>> print(f"{ipjax.comparators.moreno_exponential(ipjax.Summary(10, 2.0), theta0=1.0):.1f}")
    5.1
    """
    _require_positive("theta0", theta0)
    if not isinstance(data, Summary) and np.any(as_values(data) < 0):
        raise ValueError("exponential data cannot be negative")
    summary = as_summary(data)
    if np.any(np.asarray(summary.mean) <= 0):
        raise ValueError("exponential data must have a positive mean")
    log_mean = np.log(summary.mean) - np.log(theta0)
    if np.any(log_mean + np.log(summary.n) > 700):
        raise ValueError("the mean is so far above theta0 that even the log Bayes factor overflows")
    log_marginal = np.vectorize(_moreno_log_marginal, otypes=[float])
    above, below = log_marginal(summary.n, log_mean, 0, np.inf), log_marginal(summary.n, log_mean, -np.inf, 0)
    return (above - below)[()]


def _moreno_log_marginal(n: float, log_mean: float, low: float, high: float) -> float:
    """Integrate likelihood times prior over low < log t < high, up to a factor that both sides share."""
    from scipy import integrate

    def log_prior(log_t: float) -> float:
        return -np.logaddexp(0, log_t) - np.logaddexp(0, -log_t)

    # Measure from the likelihood's highest point in units of its width there, which for large n is tiny.
    peak = min(max(log_mean, low), high)
    excess = math.expm1(log_mean - peak)
    width = 1 / (math.sqrt(n) + n * abs(excess))

    def relative_integrand(z: float) -> float:
        shift = max(width * z, -700.0)
        decay = math.expm1(-shift)
        return math.exp(-n * (shift + decay + excess * decay) + log_prior(peak + shift) - log_prior(peak))

    reach = 4.0 ** np.arange(7)  # far enough for n = 1, where the integrand is flat from the mean to theta0
    edges = np.unique(np.clip([*-reach, 0, *reach], float(low - peak) / width, float(high - peak) / width))
    area = integrate.quad(relative_integrand, edges[0], edges[-1], points=edges[1:-1], epsrel=1e-10, limit=200)[0]
    return -n * (peak - log_mean + excess) + log_prior(peak) + math.log(width) + math.log(area)


def empirical_expected_posterior_variance(
    data: Any, sigma0: float = 1.0, *, max_triples: int = 200_000, seed: int = 0
) -> ComparatorEstimate:
    """log BF10 under empirical expected posterior priors, for a normal sd of at most `sigma0` against a larger one.

    Each model's prior is its default posterior averaged over the subsamples of three observations (Pérez and
    Berger, 2002), as in Figure 3 of Cano and Salmerón (2013). The parameters are integrated out in closed form.
    `data` holds at least three values that are not all equal; a summary is not enough.

    If there are at most `max_triples` subsamples (by default, n ≤ 107), all are used and `se` is 0. Otherwise
    that many are drawn with `seed`. When the data's sd is many times `sigma0`, few triples carry the null's
    marginal, and `se` grows.

    A triple of three equal values takes its limit as the spread goes to 0. Under the alternative that is a proper
    posterior. Under the null it is a point mass at sd 0, which adds nothing to the marginal likelihood.

    >>> found = ipjax.comparators.empirical_expected_posterior_variance([0.9, 1.7, -0.4, 2.2, 1.1, 0.3], 0.5)
    >>> print(f"{found.log_bf10:.1f}")
    3.1
    """
    _require_positive("sigma0", sigma0)
    if max_triples < 2:
        raise ValueError(f"max_triples must be at least 2, got {max_triples}")
    if isinstance(data, Summary):
        raise ValueError("empirical expected posterior priors need the observations, not a summary")
    values = as_values(data)
    n = values.shape[-1]
    if n < 3:
        raise ValueError(f"training samples of size three need at least three values, got {n}")
    if np.any(np.ptp(values, axis=-1) == 0):
        raise ValueError("the data are constant, so the Bayes factor is not finite")

    exact = math.comb(n, 3) <= max_triples
    triples = np.array(list(itertools.combinations(range(n), 3))) if exact else _random_triples(n, max_triples, seed)
    standardised = (values - values.mean(axis=-1, keepdims=True)) / sigma0
    log_bf10, se = np.empty(values.shape[:-1]), np.zeros(values.shape[:-1])
    for index in np.ndindex(values.shape[:-1]):
        log_terms = _log_marginals_given_triples(standardised[index], triples)
        largest = log_terms.max(axis=1)
        if not np.all(np.isfinite(largest)):
            raise ValueError("every sampled triple is tied; raise max_triples")
        terms = np.exp(log_terms - largest[:, None])
        null, alternative = terms.mean(axis=1)
        log_bf10[index] = largest[1] - largest[0] + math.log(alternative / null)
        if not exact:
            se[index] = np.std(terms[1] / alternative - terms[0] / null, ddof=1) / math.sqrt(len(triples))
    return ComparatorEstimate(log_bf10[()], se[()])


def _random_triples(n: int, count: int, seed: int) -> NDArray[np.int64]:
    """Rows of three distinct indices. Each later index skips over those already taken."""
    first, second, third = np.random.default_rng(seed).integers([n, n - 1, n - 2], size=(count, 3)).T
    second += second >= first
    third += third >= np.minimum(first, second)
    third += third >= np.maximum(first, second)
    return np.stack([first, second, third], axis=1)


def _log_marginals_given_triples(values: Floats, triples: NDArray[np.int64]) -> Floats:
    """log m(y, x) / m(x) for each triple x, up to a shared constant: one row for the null, one for the alternative.

    The values y are centred and in units of sigma0. For k values with half sum of squares h, m is proportional to
    h^-a times the Gamma(a) probability above h (null) or below h (alternative), where a = (k - 1) / 2.
    """
    from scipy import special

    if not 1e-100 < np.ptp(values) < 1e100:
        raise ValueError("the spread of the data and sigma0 differ by a factor of more than 1e100")
    n, x = len(values), values[triples]
    data_half_squares = np.sum(values**2) / 2
    half_squares = np.sum((x - np.roll(x, 1, axis=1)) ** 2, axis=1) / 6  # from differences, so ties give exactly 0
    added = half_squares + 1.5 * n / (n + 3) * x.mean(axis=1) ** 2
    shape = (n + 2) / 2
    log_below, log_above = _log_gamma_tails(shape, data_half_squares + added)
    with np.errstate(divide="ignore"):
        null = log_above + np.log(half_squares) + half_squares
    alternative = log_below - np.log(special.exprel(-half_squares))
    return np.stack([null, alternative]) - shape * np.log1p(added / data_half_squares)


def _log_gamma_tails(shape: float, x: Floats) -> tuple[Floats, Floats]:
    """The log probabilities below and above x of a gamma variable.

    SciPy's incomplete gamma functions underflow in the tails, and lose digits there when the shape is in the
    millions. Beyond four standard deviations the continued fractions converge quickly, so they take over.
    """
    from scipy import special

    depth, margin = 60, 4 * math.sqrt(shape)
    far_below, far_above = x < max(shape - margin, 1.0), x > shape + margin
    central = ~(far_below | far_above)
    log_leading = shape * np.log(x) - x - math.lgamma(shape)
    log_below, log_above = np.empty_like(x), np.empty_like(x)

    small, large = x[far_below], x[far_above]
    lower_fraction, upper_fraction = np.full_like(small, shape + 2 * depth), large + 2 * depth + 1 - shape
    for k in range(depth, 0, -1):
        inner = shape + 2 * k - 1 + k * small / lower_fraction
        lower_fraction = shape + 2 * k - 2 - (shape + k - 1) * small / inner
        upper_fraction = large + 2 * k - 1 - shape + k * (shape - k) / upper_fraction
    log_below[far_below] = log_leading[far_below] - np.log(lower_fraction)
    log_above[far_above] = log_leading[far_above] - np.log(upper_fraction)
    log_below[central] = np.log(special.gammainc(shape, x[central]))
    log_above[central] = np.log(special.gammaincc(shape, x[central]))
    log_above[far_below] = np.log1p(-np.exp(log_below[far_below]))
    log_below[far_above] = np.log1p(-np.exp(log_above[far_above]))
    return log_below, log_above


def _require_positive(name: str, value: float) -> None:
    if not np.all(np.isfinite(value) & (np.asarray(value) > 0)):
        raise ValueError(f"{name} must be positive and finite, got {value}")
