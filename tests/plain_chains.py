"""Brute force for the problems beyond the papers: the mean likelihood along plain chains, with no code from ipjax."""

import numba
import numpy as np
from scipy.special import logsumexp


def ratio_of_means(log_sums):
    """log BF10 and its standard error, from the log sums (null, alternative) of independent chains."""
    totals = logsumexp(log_sums, axis=0)
    shares = np.exp(log_sums - totals)
    return totals[1] - totals[0], np.std(shares[:, 1] - shares[:, 0], ddof=1) * len(shares) ** 0.5


@numba.njit
def _in_ball(rng, mean, sd, squared_radius):
    """By rejection from a normal law shrunk toward the centre."""
    a, b = (mean**2).sum(), len(mean) * sd**2
    shrink = min(1.0, 2 * squared_radius / (b + np.sqrt(b * b + 4 * a * squared_radius)))
    while True:
        x = shrink * mean + shrink**0.5 * sd * rng.standard_normal(len(mean))
        room = squared_radius - (x**2).sum()
        if room >= 0 and 2 * sd**2 * rng.standard_exponential() >= (1 / shrink - 1) * room:
            return x


@numba.njit
def reduced_linear(rng, q, b, chains, steps, burn_in):
    """Draws of the null's σ, the alternative's σ and its μ, along the last axis, for q added columns in a ball."""
    draws = np.empty((chains, steps, q + 2))
    for chain in range(chains):
        null_sd, mean = b, np.zeros(q + 1)
        for step in range(-burn_in, steps):
            x = _in_ball(rng, np.zeros(q + 1), null_sd, (q + 1) * b * b)
            sd = abs(x[q] / rng.standard_normal())
            mean[:q] = x[:q] + sd * rng.standard_normal(q)
            null_sd = np.sqrt((_in_ball(rng, mean, sd, (q + 1) * b * b) ** 2).sum() / rng.chisquare(q + 1))
            if step >= 0:
                draws[chain, step, 0], draws[chain, step, 1], draws[chain, step, 2:] = null_sd, sd, mean[:q]
    return draws


@numba.njit
def _value(rng, mean, sd, low, high):
    """By rejection from the normal law, or from the uniform one where that would seldom land in the box."""
    nearest = min(max(mean, low), high)
    while True:
        if sd < high - low and abs(mean - nearest) < sd:
            x = rng.normal(mean, sd)
            if low <= x <= high:
                return x
        else:
            x = rng.uniform(low, high)
            if 2 * sd**2 * rng.standard_exponential() > (x - mean) ** 2 - (nearest - mean) ** 2:
                return x


@numba.njit
def _pair(rng, mean, sd, low, high, floor):
    while True:
        first, second = _value(rng, mean, sd, low, high), _value(rng, mean, sd, low, high)
        if abs(first - second) >= floor:
            return (first + second) / 2, abs(first - second) / 2


@numba.njit
def _common_mean(rng, m1, w1, m2, w2):
    """A product of two Cauchy densities, by rejection from the narrower."""
    if w1 > w2:
        m1, w1, m2, w2 = m2, w2, m1, w1
    while True:
        mean = m1 + w1 * rng.standard_cauchy()
        if rng.random() * (w2**2 + (mean - m2) ** 2) < w2**2:
            return mean


@numba.njit
def _two_groups(rng, common_mean, n, means, squares, low, high, floor, batches, steps):
    sums, mu1, mu2, sd1, sd2 = np.zeros((batches + 1, 2)), low, high, high - low, high - low
    for step in range((batches + 1) * steps * 2):
        m1, w1 = _pair(rng, mu1, sd1, low, high, floor)
        m2, w2 = _pair(rng, mu2, sd2, low, high, floor)
        if step % 2 == 0 and common_mean:
            mu1 = mu2 = _common_mean(rng, m1, w1, m2, w2)
            sd1 = np.sqrt((w1**2 + (mu1 - m1) ** 2) / rng.standard_exponential())
            sd2 = np.sqrt((w2**2 + (mu2 - m2) ** 2) / rng.standard_exponential())
        else:
            if step % 2 == 0:
                sd1 = sd2 = np.sqrt((w1**2 + w2**2) / rng.standard_exponential())
            else:
                sd1, sd2 = 2**0.5 * w1 / abs(rng.normal()), 2**0.5 * w2 / abs(rng.normal())
            sd1, sd2 = max(sd1, 1e-12), max(sd2, 1e-12)  # or a pair rounds to one value, once in a million steps
            mu1, mu2 = rng.normal(m1, sd1 / 2**0.5), rng.normal(m2, sd2 / 2**0.5)
        first = n[0] * np.log(sd1) + (squares[0] + n[0] * (means[0] - mu1) ** 2) / (2 * sd1**2)
        second = n[1] * np.log(sd2) + (squares[1] + n[1] * (means[1] - mu2) ** 2) / (2 * sd2**2)
        sums[step // (2 * steps), step % 2] += np.exp(-first - second)
    return np.log(sums[1:])


def two_groups(groups, low, high, floor=0.0, steps=10_000):
    """With a floor the null has a common mean, and without one a common variance."""
    statistics = np.array([(len(group), np.mean(group), len(group) * np.var(group)) for group in groups]).T.copy()
    limits = float(low), float(high), float(floor)
    return ratio_of_means(_two_groups(np.random.default_rng(0), floor > 0, *statistics, *limits, 100, steps))


@numba.njit
def _interval(rng, n, means, squares, low, high, edge_low, edge_high, batches, steps):
    """The contrast is the mean, or the first mean less the second. Its posterior is Cauchy, drawn by inversion."""
    groups, sums = len(n), np.zeros((batches + 1, 2))
    mu, sd = np.full(groups, (edge_low + edge_high) / 2), edge_high - edge_low
    for step in range((batches + 1) * steps * 2):
        twice = rng.integers(0, groups)
        x, counts = np.array([_value(rng, one, sd, edge_low, edge_high) for one in mu]), np.ones(groups)
        gap = _value(rng, mu[twice], sd, edge_low, edge_high) - x[twice]
        x[twice], counts[twice] = x[twice] + gap / 2, 2
        seen, error = x[0] - x[1:].sum(), np.sqrt((1 / counts).sum())
        width = abs(gap) * error / 2**0.5
        first, last = np.arctan((low - seen) / width), np.arctan((high - seen) / width)
        contrast = seen + width * np.tan(rng.uniform(last, first + np.pi) if step % 2 else rng.uniform(first, last))
        sd = np.sqrt((gap**2 / 2 + ((contrast - seen) / error) ** 2) / (2 * rng.standard_exponential()))
        mu[0] = contrast
        if groups == 2:
            mu[1] = rng.normal(((counts * x).sum() - counts[0] * contrast) / 3, sd / 3**0.5)
            mu[0] += mu[1]
        misfit = (squares + n * (means - mu) ** 2).sum() / (2 * sd**2)
        sums[step // (2 * steps), step % 2] += np.exp(n.sum() * (0.5 - np.log(sd)) - misfit)
    return np.log(sums[1:])


def interval(groups, low, high, box, steps=5_000):
    statistics = np.array([(len(group), np.mean(group), len(group) * np.var(group)) for group in groups]).T.copy()
    limits = map(float, (low, high, box.center - box.b, box.center + box.b))
    return ratio_of_means(_interval(np.random.default_rng(0), *statistics, *limits, 100, steps))
