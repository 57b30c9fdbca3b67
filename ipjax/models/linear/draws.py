"""Independent draws from the solved priors and their posteriors, in NumPy.

The variables that the Bayes factor integrates over are drawn from its quadrature's nodes, and the
rest exactly. The base and the larger model are the two of a reduced pair. Results have the draws
along their last axis.
"""

import numpy as np
from numpy.random import Generator

from ipjax.models.linear import evidence
from ipjax.models.linear.likelihood import Geometry, Likelihood
from ipjax.models.linear.prior import LogDensity, solved_prior

_INTERVALS = 256  # nodes close enough together that no quantile shows them
_PRIOR_STEP = 1e-3  # in log scale


def _choose(generator: Generator, count: int, masses: np.ndarray) -> np.ndarray:
    masses = np.maximum(masses, 0)
    return generator.choice(len(masses), count, p=masses / masses.sum())


def _from_prior(generator: Generator, count: int, density: LogDensity, highest: float) -> np.ndarray:
    x = np.arange(highest - _PRIOR_STEP / 2, -30, -_PRIOR_STEP)
    return np.exp(x[_choose(generator, count, np.exp(density.with_slope(x)[0]))])


def base_prior(generator: Generator, count: int, q: int) -> np.ndarray:
    """σ, in units of b."""
    return _from_prior(generator, count, solved_prior(q, 1.0).null_scale, 10.0)


def larger_prior(generator: Generator, count: int, q: int) -> tuple[np.ndarray, np.ndarray]:
    """One coordinate of μ, and σ, in units of b."""
    r = np.sqrt(q + 1) * _from_prior(generator, count, solved_prior(q, 1.0).sample_length, 0.0)
    first, last, z, noise = generator.standard_normal((4, count))
    r /= np.sqrt(first**2 + last**2 + 2 * generator.standard_gamma((q - 1) / 2, count))
    scale = abs(r * last / z)
    return r * first + scale * noise, scale


def base_posterior(generator: Generator, count: int, df: int, q: int, width: float) -> np.ndarray:
    """σ, in units of s₀."""
    prior, log_width = solved_prior(q, 1.0).null_scale, np.log([width])
    rule, log_terms = evidence.scales(np.array([df], float), log_width, prior, 4 * _INTERVALS)
    log_terms = log_terms + prior.with_slope(rule.nodes - log_width)[0]
    masses = np.exp(log_terms - log_terms.max()) * rule.weights[:, 0]
    return np.exp(rule.nodes[_choose(generator, count, masses)])


def _in_caps(generator: Generator, q: int, heights: np.ndarray) -> np.ndarray:
    """sin² of half the angle from the axis, for uniform points in the caps where that is at most `heights`."""
    from scipy import special

    u, a = generator.random(len(heights)), (q - 1) / 2
    if q == 1:
        return 1.0 * ((heights >= 1) & (u < 0.5))
    shares = special.betainc(a, a, heights)
    return np.where(shares > 1e-250, special.betaincinv(a, a, u * shares), heights * u ** (1 / a))


def larger_posterior(
    generator: Generator, count: int, df: int, estimate: np.ndarray, log_residual_share: float, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """The fit along the added directions, √κ μ, whose least-squares estimate is given; and σ. All in units of s₀."""
    q, prior = len(estimate), solved_prior(len(estimate), 1.0).sample_length
    data = evidence.reduced(np.float64(df), q, np.float64(log_residual_share))
    rule, r, gap, log_relative = evidence.lengths(data, np.log([width]), prior, _INTERVALS)
    given = Likelihood.of(data, r, gap, _INTERVALS)
    log_outer = given.log_unit + rule.log_spacing + prior.with_slope(log_relative)[0]
    outer = np.exp(log_outer - log_outer.max()) * rule.weights[:, 0]
    parts = given.caps, given.spheres
    masses = np.array([outer[:, None] * part.terms * part.weights[:, 0] for part in parts])
    whole, length, node = np.unravel_index(_choose(generator, count, masses.ravel()), masses.shape)

    odds = np.array([part.odds for part in parts])[whole, length, node]
    share, rest, at = odds / (1 + odds), 1 / (1 + odds), Geometry.of(data, r[length], gap[length])
    growth = (1 + at.excess) * np.where(whole, (1 + at.k) * (1 + at.k_inside * share), 1 + at.k * share)
    scale = np.exp(log_residual_share / 2) * np.sqrt(growth / generator.chisquare(df + 1, count))

    distance = np.sqrt(np.where(whole, (1 - at.c) ** 2 * rest, (1 - at.c) ** 2 + 4 * at.c * rest))
    cosine = (at.c - 1 + 2 * rest) / distance
    narrow = 2 * share * rest / distance**2 / (1 + abs(cosine))  # (1 - cosine) / 2, with no cancellation
    angles = _in_caps(generator, q, np.where(whole, 1, np.where(cosine > 0, narrow, (1 - cosine) / 2)))
    axis = estimate / np.linalg.norm(estimate) if estimate.any() else np.eye(q)[0]
    direction = np.outer(axis, 1 - 2 * angles)
    if q > 1:
        across = generator.standard_normal((q, count))
        across -= np.outer(axis, axis @ across)
        direction += across * (2 * np.sqrt(angles * (1 - angles)) / np.linalg.norm(across, axis=0))
    noise = scale * generator.standard_normal((q, count)) * np.sqrt(1 + data.kappa)
    mu = (r[length] * distance * direction + noise) / (1 + data.kappa)
    return np.sqrt(data.kappa * df) * mu, np.sqrt(df) * scale
