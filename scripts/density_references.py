#!/usr/bin/env python3
"""Print the reference values of the pairs in `density_models.py`, in their default sets. It uses no ipjax code."""

import math
from collections.abc import Callable

import numba
import numpy as np
from scipy.special import gammaln, softmax

CELLS, FLOOR = 1000, 10  # of the lattice of log x in the box, and of the floor on a sample's spread
SHAPES = np.exp(np.linspace(-14, 11, 501))
LOG_GAMMAS = gammaln(np.arange(15)[:, None] * SHAPES + 1e-300)


@numba.njit
def _pick(rng: np.random.Generator, masses: np.ndarray) -> int:
    totals = masses.cumsum()
    return np.searchsorted(totals, rng.random() * totals[-1])


@numba.njit
def _sample(rng: np.random.Generator, lattice: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """Two points at least the floor apart. Those exactly at it count half, as in the trapezoid rule."""
    mass = np.exp(np.maximum(log_density - log_density.max(), -300))
    above = mass[::-1].cumsum()[::-1] - mass / 2
    first = _pick(rng, mass[:-FLOOR] * above[FLOOR:])
    mass[first + FLOOR] /= 2
    return np.array([lattice[first], lattice[first + FLOOR + _pick(rng, mass[first + FLOOR :])]])


@numba.njit
def _by_shape(z: np.ndarray) -> np.ndarray:
    """The gamma's log marginal of the logs z at each shape, with the rate integrated out."""
    return LOG_GAMMAS[len(z)] - len(z) * LOG_GAMMAS[1] + SHAPES * (z.sum() - len(z) * np.log(np.exp(z).sum()))


@numba.njit
def _log_marginals(z: np.ndarray) -> np.ndarray:
    """Of the gamma and the log-normal, each up to a constant factor."""
    terms, n = _by_shape(z), len(z)
    normal = math.lgamma((n - 1) / 2) - (n - 1) / 2 * np.log(np.pi * n * z.var()) - np.log(n) / 2
    return np.array([terms.max() + np.log(np.exp(terms - terms.max()).sum()), normal])


@numba.njit
def _chain(rng: np.random.Generator, y: np.ndarray, lattice: np.ndarray, steps: int) -> np.ndarray:
    """Each model's sum of m(y, x) / m(x), with x from the other model."""
    x, sums, values = y[:2].copy(), np.zeros(2), np.exp(lattice)
    for step in range(-500, steps):
        terms = _by_shape(x)
        shape = SHAPES[_pick(rng, np.exp(terms - terms.max()))]
        rate = rng.gamma(2 * shape) / np.exp(x).sum()
        x = _sample(rng, lattice, shape * lattice - rate * values)
        sums[1] += (step >= 0) * np.exp(_log_marginals(np.concatenate((y, x))) - _log_marginals(x))[1]
        sigma = abs(x[1] - x[0]) / abs(rng.normal()) / 2**0.5
        x = _sample(rng, lattice, -(((lattice - rng.normal(x.mean(), sigma / 2**0.5)) / sigma) ** 2) / 2)
        sums[0] += (step >= 0) * np.exp(_log_marginals(np.concatenate((y, x))) - _log_marginals(x))[0]
    return sums


def gamma_against_log_normal(hours: list[float], chains: int = 50, steps: int = 20_000) -> tuple[float, float]:
    """log BF10 and its standard error, from plain chains."""
    y, rng = np.log(hours), np.random.default_rng(0)
    lattice = y.mean() + 5 * y.std(ddof=1) * (2 * (np.arange(CELLS) + 0.5) / CELLS - 1)
    sums = np.array([_chain(rng, y, lattice, steps) for _ in range(chains)])
    return np.diff(np.log(sums.sum(0)))[0], np.diff(sums / sums.mean(0)).std(ddof=1) / chains**0.5


def solved_counts(y: np.ndarray, highest: int, size: int, *models: tuple[Callable, np.ndarray]) -> float:
    """log BF10 from the stationary law of the chain on training samples of counts from 0 to `highest`.

    Each model is its log-probability of a count, and its log prior mass, at every node of a grid of its parameters.
    """
    ordered = np.sort(np.indices([highest + 1] * size).reshape(size, -1), 0)
    (samples, orders), steps, predictive = np.unique(ordered, axis=1, return_counts=True), [], []
    for log_pmf, log_prior in models:
        likelihood = np.array([log_pmf(k).ravel() for k in range(highest + 1)])[samples].sum(0)
        posterior = softmax(likelihood + log_prior.ravel(), axis=1)
        steps.append(posterior @ softmax(likelihood.T + np.log(orders), axis=1))
        predictive.append(posterior @ np.exp(sum(log_pmf(k).ravel() for k in y)))
    from_null = np.linalg.matrix_power(steps[1] @ steps[0], 4096)[0]
    return math.log((from_null @ predictive[1]) / (from_null @ steps[1] @ predictive[0]))


def poisson() -> tuple[Callable, np.ndarray]:
    log_mean = np.linspace(-50, 10, 6001)
    return lambda k: k * log_mean - np.exp(log_mean) - gammaln(k + 1), log_mean / 2


def geometric() -> tuple[Callable, np.ndarray]:
    log_mean = np.linspace(-50, 50, 5001)
    log_p = -np.logaddexp(0, log_mean)
    return lambda k: k * log_mean + (k + 1) * log_p, (log_mean + log_p) / 2


def negative_binomial() -> tuple[Callable, np.ndarray]:
    """With a small r, zeros allow means far beyond what floating point holds, so all is done in logs."""
    s, log_r = np.meshgrid(np.arange(-3.6, 22, 0.05), np.arange(-20, 14, 0.25))
    log_mean, r = 1 + 2 * np.sinh(s), np.exp(log_r)
    log_p, log_q = -np.logaddexp(0, log_mean - log_r), -np.logaddexp(0, log_r - log_mean)
    log_prior = np.log(np.cosh(s)) + (log_mean + log_p) / 2 + log_r - 2 * np.log1p(r)
    return lambda k: gammaln(k + r) - gammaln(r) - gammaln(k + 1) + r * log_p + k * log_q, log_prior


if __name__ == "__main__":
    from density_models import COUNTS, HOURS

    top = int(np.mean(COUNTS) + 5 * np.std(COUNTS, ddof=1))
    print("Poisson against negative binomial:", solved_counts(COUNTS, top, 2, poisson(), negative_binomial()))
    print("gamma against log-normal:", *gamma_against_log_normal(HOURS))
