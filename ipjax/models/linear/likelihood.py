"""The alternative's marginal likelihood, given the length r of the training sample x that its prior comes from.

The data's sum of squares is 1, of which the added columns explain R² = ‖y_q‖². With κ = df / d, n = (df + 1) / 2
and the vector v = x_q + √κ y_q, the coefficients and the scale integrate out:

    m₁(y | x) ∝ |x_r| B^-n,    B = 1 + r² - ‖v‖² / (1 + κ),    E[μ | x, y] = v / (1 + κ)

The factor |x_r| turns a uniform direction of x into a uniform x_q in the ball of radius r. So one integral is left,
over D = ‖v‖, of B^-n times the area of the sphere of radius D that lies within r of √κ y_q. That is a cap, or for
D < r - ‖√κ y_q‖ the whole sphere. In both parts D² is linear in a fraction ε, which is integrated in its logit.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ipjax.models.linear.integration import Rule, frozen, whole_line
from ipjax.numerics.tracing import Array, namespace

_CAP_PIECES = 2**13  # linear interpolation then errs by less than 1e-6
_FAR = 30.0  # in the logit; the slowest tail falls at rate 1/2


class Reduced(NamedTuple):
    """One data set in each row. The arrays end in axes of length 1, for the nodes."""

    q: int
    df: Array
    log_residual: Array  # log(1 - R²)
    estimate: Array  # the length of μ's least-squares estimate, √(R² / κ)

    @property
    def kappa(self) -> Array:
        return self.df / (self.q + 1)

    @property
    def power(self) -> Array:
        return (self.df + 1) / 2


class Peak(NamedTuple):
    """The function ε^a (1 - ε)^b (1 + k ε)^-n of logit ε."""

    logit: Array
    scale: Array
    log_height: Array

    @staticmethod
    def of(a: float, b: float, k: Array, n: Array) -> "Peak":
        xp = namespace(k, n)
        # The odds t = ε / (1 - ε) solve b (1 + k) t² + (k (n - a) + b - a) t = a. Dividing by 1 + k avoids overflow.
        linear = (k * (n - a) + b - a) / (1 + k)
        odds = 2 * a / (1 + k) / (linear + xp.sqrt(linear**2 + 4 * a * b / (1 + k)))
        scale = ((a + b * (1 + k) * odds**2) / (1 + odds) / (1 + (1 + k) * odds)) ** -0.5
        log_height = a * xp.log(odds) - (a + b) * xp.log1p(odds) - n * xp.log1p(k * odds / (1 + odds))
        return Peak(xp.log(odds), scale, log_height)

    def rule(self, a: float, intervals: int) -> Rule:
        """Its nodes are the odds. Below the peak the function falls at a rate that tends to a."""
        logit, scale = frozen(self.logit), frozen(self.scale)
        rule = whole_line(1.5 * scale, 14 / a + 5 * scale, _FAR, intervals)
        return rule._replace(nodes=namespace(logit).exp(logit + rule.nodes))


@functools.cache
def _cap_table(q: int) -> np.ndarray:
    """A cap's share of the sphere over sin^(q-1) of its angle, against the angle's cosine; values and rises."""
    half_versine = np.maximum(1 - np.arange(_CAP_PIECES + 2) / _CAP_PIECES, 0) / 2
    term, total = np.full_like(half_versine, _cap_moment(q)), np.zeros_like(half_versine)
    for j in range(40 + int(10 * q**0.5)):  # the series of ₂F₁(q - 1, 1; (q + 1) / 2; ·), which SciPy's loses
        total += term
        term *= half_versine * ((q - 1 + j) / ((q + 1) / 2 + j))
    return np.stack([total[:-1], np.diff(total)])


def _cap_moment(q: int) -> float:
    """The mean over a sphere of the cosine within a cap, over sin^(q-1) of the cap's angle."""
    return math.exp(math.lgamma(q / 2) - math.lgamma((q + 1) / 2)) / (2 * math.sqrt(math.pi))


def _least_sum(data: Reduced, gap: Array) -> Array:
    """The least B, over 1 - R², minus 1. `gap` is r less the estimate's length."""
    xp = namespace(data, gap)
    return (gap * xp.exp(-data.log_residual / 2)) ** 2 * (data.kappa / (1 + data.kappa))


def _steepness(data: Reduced, r: Array, excess: Array) -> Array:
    """k, such that B grows by the factor 1 + k ε across the caps."""
    scale = namespace(data, r).exp(-data.log_residual / 2)
    return 4 * (r * scale) * (data.estimate * scale / (1 + excess)) * (data.kappa / (1 + data.kappa))


def rough_log_likelihood(data: Reduced, r: Array, gap: Array) -> Array:
    """By Laplace's method, with x_q on the ball's surface, and up to a constant."""
    xp, a, excess = namespace(data, r), (data.q + 1) / 2, _least_sum(data, gap)
    peak = Peak.of(a, a, _steepness(data, r, excess), data.power)
    return xp.log(r * peak.scale) + peak.log_height - data.power * xp.log1p(excess)


class Likelihood(NamedTuple):
    log_unit: Array  # (..., lengths): the rest are multiples of this
    value: Array  # (..., lengths, 2): by the rule and by its nested half
    shrinkage: Array  # (..., lengths): the value times the posterior mean of μ over its estimate


def likelihood(data: Reduced, r: Array, gap: Array, intervals: int) -> Likelihood:
    """r^(1-q) ∫ D^(q-1) (the sphere's share) (B / (1 - R²))^-n dD, for each length r."""
    xp, q, a = namespace(data, r), data.q, (data.q + 1) / 2
    data = Reduced(q, *(part[..., None] for part in data[1:]))
    r, excess, n = r[..., None], _least_sum(data, gap[..., None]), data.power
    k, c = _steepness(data, r, excess), data.kappa * data.estimate / r  # c and D are in units of r

    peak = Peak.of(a, a, k, n)
    odds, log_spacing, weights = peak.rule(a, intervals)
    rest = 1 / (1 + odds)
    share, log_height = odds * rest, frozen(peak.log_height)
    log_sines = xp.log(share * rest)
    log_base = log_spacing - n * xp.log1p(k * share) - log_height
    squares = (1 - c) ** 2 + 4 * c * rest
    distance, surface = xp.sqrt(squares), xp.exp(a * log_sines + log_base)
    cosine = (c - 1 + 2 * rest) / distance

    position = xp.minimum(abs(cosine), 1) * _CAP_PIECES
    piece, table = xp.nan_to_num(position).astype(int), xp.asarray(_cap_table(q), position.dtype)
    caps = surface * (table[0].take(piece) + (position - piece) * table[1].take(piece))
    # Spheres are in units of 2^(q-1), as `surface` is. A cap past the equator is the sphere less the opposite cap.
    wide = cosine < 0
    spheres = xp.exp(xp.where(wide, (q - 1) / 2 * xp.log(squares / 4) + log_sines + log_base, 0))
    value = (xp.where(wide, spheres - caps, caps) * (2 * c / distance)) @ weights
    moment = 2 * _cap_moment(q) * data.kappa / (1 + data.kappa)
    shrinkage = (surface * moment) @ weights[:, 0]

    # The whole spheres, where D² = (1 - c)² (1 - ε).
    inside = c < 1
    radius = xp.where(inside, 1 - c, 1)
    k_inside = (r * radius * xp.exp(-data.log_residual / 2)) ** 2 / (1 + data.kappa) / (1 + excess) / (1 + k)
    odds, log_spacing, weights = Peak.of(1, q / 2, k_inside, n).rule(1, intervals)
    share = odds / (1 + odds)
    log_terms = log_spacing - q / 2 * xp.log1p(odds) - n * xp.log1p(k_inside * share)
    log_factor = q * xp.log(radius / 2) - n * xp.log1p(k) - log_height
    value = value + (share * xp.exp(log_terms + xp.where(inside, log_factor, -np.inf))) @ weights

    log_unit = xp.log(r) + (q - 1) * math.log(2) + log_height - n * xp.log1p(excess)
    return Likelihood(log_unit[..., 0], value, shrinkage)
