"""The alternative's marginal likelihood, given the length r of the training sample x that its prior comes from.

The data's sum of squares is 1, of which the added columns explain R² = ‖y_q‖². With κ = df / d, n =
(df + 1) / 2 and the vector v = x_q + √κ y_q, the coefficients and the scale integrate out:

    m₁(y | x) ∝ |x_r| B^-n,    B = 1 + r² - ‖v‖² / (1 + κ),    E[μ | x, y] = v / (1 + κ)

The factor |x_r| turns a uniform direction of x into a uniform x_q in the ball of radius r. So one
integral is left, over D = ‖v‖, of B^-n times the area of the sphere of radius D that lies within r
of √κ y_q. That is a cap, or for D < r - ‖√κ y_q‖ the whole sphere. In both parts D² is linear in a
fraction ε, which is integrated in its logit.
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


class Peak(NamedTuple):
    """The function ε^a (1 - ε)^b (1 + k ε)^-n of logit ε."""

    logit: Array
    scale: Array
    log_height: Array

    @staticmethod
    def of(a: float, b: float, k: Array, n: Array) -> "Peak":
        xp = namespace(k)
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


class Geometry(NamedTuple):
    """What the integral over D needs, at each length r."""

    q: int
    n: Array
    c: Array  # ‖√κ y_q‖ / r
    excess: Array  # the least B is (1 - R²) (1 + excess)
    k: Array  # across the caps, where (D / r)² = (1 + c)² - 4 c ε, B grows by the factor 1 + k ε
    k_inside: Array  # likewise across the whole spheres, where (D / r)² = (1 - c)² (1 - ε)

    @staticmethod
    def of(data: Reduced, r: Array, gap: Array) -> "Geometry":
        """`gap` is r less the estimate's length."""
        kappa, scale = data.df / (data.q + 1), namespace(r).exp(-data.log_residual / 2)
        c, weight = kappa * data.estimate / r, kappa / (1 + kappa)
        excess = (gap * scale) ** 2 * weight
        k = 4 * weight * (r * scale) * (data.estimate * scale / (1 + excess))
        k_inside = (r * (1 - c) * scale) ** 2 / (1 + excess) / (1 + k) / (1 + kappa)
        return Geometry(data.q, (data.df + 1) / 2, c, excess, k, k_inside)

    @property
    def peak(self) -> Peak:
        """Of the caps' integrand, without its slowly varying factors."""
        return Peak.of((self.q + 1) / 2, (self.q + 1) / 2, self.k, self.n)


def rough_log_likelihood(data: Reduced, r: Array, gap: Array) -> Array:
    """By Laplace's method, with x_q on the ball's surface, and up to a constant."""
    xp, at = namespace(r), Geometry.of(data, r, gap)
    peak = at.peak
    return xp.log(r * peak.scale) + peak.log_height - at.n * xp.log1p(at.excess)


class Part(NamedTuple):
    """The integrand over the caps, or over the whole spheres: (..., lengths, nodes)."""

    odds: Array  # ε / (1 - ε)
    terms: Array
    weights: np.ndarray


def _caps(at: Geometry, peak: Peak, intervals: int) -> tuple[Part, Array]:
    """Also the integral with the first coordinate of v in it, over 2 c r."""
    xp, q, c = namespace(at.c), at.q, at.c
    odds, log_spacing, weights = peak.rule((q + 1) / 2, intervals)
    rest = 1 / (1 + odds)
    share = odds * rest
    log_sines = xp.log(share * rest)
    log_base = log_spacing + log_sines - at.n * xp.log1p(at.k * share) - frozen(peak.log_height)
    squares = (1 - c) ** 2 + 4 * c * rest
    distance, surface = xp.sqrt(squares), xp.exp((q - 1) / 2 * log_sines + log_base)
    cosine = (c - 1 + 2 * rest) / distance

    position = xp.fmin(abs(cosine), 1) * _CAP_PIECES
    piece, (values, rises) = position.astype(int), xp.asarray(_cap_table(q), position.dtype)
    caps = surface * (values.take(piece) + (position - piece) * rises.take(piece))
    # A cap past the equator is the sphere less the opposite cap.
    wide = cosine < 0
    spheres = xp.exp(wide * ((q - 1) / 2 * xp.log(squares / 4) + log_base))
    terms = xp.where(wide, spheres - caps, caps) * (2 * c / distance)
    return Part(odds, terms, weights), surface @ weights[:, 0] * _cap_moment(q)


def _spheres(at: Geometry, peak: Peak, intervals: int) -> Part:
    xp, q, inside = namespace(at.c), at.q, at.c < 1
    k = xp.where(inside, at.k_inside, 0)
    odds, log_spacing, weights = Peak.of(1, q / 2, k, at.n).rule(1, intervals)
    share = odds / (1 + odds)
    radius = xp.where(inside, 1 - at.c, 1)
    log_factor = q * xp.log(radius / 2) - at.n * xp.log1p(at.k) - frozen(peak.log_height)
    log_terms = log_spacing - q / 2 * xp.log1p(odds) - at.n * xp.log1p(k * share)
    return Part(odds, inside * share * xp.exp(log_terms + inside * log_factor), weights)


class Likelihood(NamedTuple):
    """r^(1-q) ∫ D^(q-1) (the sphere's share) (B / (1 - R²))^-n dD, for each length r."""

    log_unit: Array  # (..., lengths): the rest are multiples of this
    caps: Part
    spheres: Part
    shrinkage: Array  # (..., lengths): the value times the posterior mean of μ over its estimate

    @staticmethod
    def of(data: Reduced, r: Array, gap: Array, intervals: int) -> "Likelihood":
        xp, kappa = namespace(r), data.df / (data.q + 1)
        arrays = data.df, data.log_residual, data.estimate
        data = Reduced(data.q, *(array[..., None] for array in arrays))
        at = Geometry.of(data, r[..., None], gap[..., None])
        peak = at.peak
        caps, moment = _caps(at, peak, intervals)
        log_height = frozen(peak.log_height) - at.n * xp.log1p(at.excess)
        log_unit = xp.log(r) + (at.q - 1) * math.log(2) + log_height[..., 0]
        return Likelihood(log_unit, caps, _spheres(at, peak, intervals), 2 * kappa / (1 + kappa) * moment)

    @property
    def value(self) -> Array:
        """(..., lengths, 2): by the rule and by its nested half."""
        return self.caps.terms @ self.caps.weights + self.spheres.terms @ self.spheres.weights
