"""The Bayes factor of q added columns against a base, under integral priors in a ball.

It depends on the data only through the base's residual degrees of freedom and the share R² of its
residual that the columns explain. Each marginal is an integral against a prior from `prior.py`: the
null's over its scale, and the alternative's over the length of a training sample, with
`likelihood.py` inside. The code is written once, and runs in NumPy float64 on concrete input, so
that nothing compiles, and in JAX on traced input.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.models.linear.batches import Values, interpolated
from ipjax.models.linear.integration import Rule, frozen, up_to
from ipjax.models.linear.likelihood import Likelihood, Reduced, rough_log_likelihood
from ipjax.models.linear.prior import LogDensity, solved_prior
from ipjax.numerics.tracing import Array, as_real, is_traced, namespace, whole_number

MOST_ADDED = 200
_FAR = 25.0  # in log scale from the data; the slowest tail falls at rate 1.37
_OUTER, _INNER = 64, 40  # intervals of the quadrature at its first level
_LEVELS = 3  # each doubles the nodes
_MOST_DIRECT = 100  # rows; more of them, if they have one df, are interpolated
_TRACED_CHUNK = 1024  # rows, whose nodes take about 10 MB an array
_CHUNK = 8  # rows whose nodes fit a processor's cache together


class Evidence(NamedTuple):
    log_bf10: Array
    error: Array  # of the lattice and the quadrature, measured against coarser ones, and of rounding
    slope: Array  # d log BF10 / d log b
    slope_error: Array
    shrinkage: Array  # the posterior mean of the added coefficients over their least-squares estimate


class Marginal(NamedTuple):
    """The last axis holds the best value, and then those with one part of the computation made coarser."""

    log_value: Array
    slope: Array


class Lengths(NamedTuple):
    """Quadrature nodes for the length r of the alternative's training sample."""

    rule: Rule
    r: Array
    gap: Array  # r less the length of μ's estimate, exact even where that is far smaller than r
    log_relative: Array  # log r in units of the ball's radius


def _log_half_step(x: Array) -> Array:
    """log Γ(x + 1/2) - log Γ(x) for x ≥ 1, with no cancellation."""
    xp, shifted = namespace(x), x + 4
    product = math.prod((x + j) / (x + j + 0.5) for j in range(4))
    return xp.log(product * xp.sqrt(shifted)) - (1 / 8 - 1 / (192 * shifted**2)) / shifted


def _integrate(log_terms: Array, weights: Array, priors: list[LogDensity], x: Array) -> tuple[Marginal, Array]:
    """Σ weights · exp(log_terms) · prior(x), for each column of weights and then for the coarser prior.

    Also returns each node's integrand over the sum. The slope is for a prior that moves up with log
    b.
    """
    xp = namespace(log_terms, weights, x)
    (log_prior, rate), (coarse_log_prior, coarse_rate) = (prior.with_slope(x) for prior in priors)
    log_terms, columns = log_terms + log_prior, weights.shape[-1]
    largest = frozen(log_terms.max(-1, keepdims=True))
    terms = xp.exp(log_terms - largest)
    terms = xp.stack([terms] * columns + [terms * xp.exp(coarse_log_prior - log_prior)], -1)
    masses = terms * xp.concatenate([weights, weights[..., :1]], -1)
    total = masses.sum(-2)
    slope = -(masses * xp.stack([rate] * columns + [coarse_rate], -1)).sum(-2) / total
    return Marginal(largest + xp.log(total), slope), terms / total[..., None, :]


def scales(df: Array, log_width: Array, prior: LogDensity, intervals: int) -> tuple[Rule, Array]:
    """Nodes in x = log(σ / s₀) for the null, and its default posterior's log density there, up to a constant."""
    xp = namespace(df, log_width)

    def log_posterior(x: Array) -> Array:
        return -df * (x + xp.expm1(-2 * x) / 2)

    def guide(x: Array) -> Array:
        return log_posterior(x) + prior.with_slope(x - log_width)[0]

    rule = up_to(guide, frozen(3 / xp.sqrt(df)), 3.0, _FAR + 0 * df, intervals)
    return rule, log_posterior(rule.nodes) + rule.log_spacing


def _null(data: Reduced, log_width: Array, priors: list[LogDensity], intervals: int) -> Marginal:
    """The mean of the prior density of log σ over its default posterior."""
    xp, (rule, log_terms) = namespace(log_width), scales(data.df, log_width, priors[0], intervals)
    found, _ = _integrate(log_terms, rule.weights, priors, rule.nodes - log_width)
    # The posterior's constant, (df/2)^(df/2) e^(-df/2) · 2 / Γ(df/2), by Stirling's series four steps further on.
    half, shifted = data.df / 2, data.df / 2 + 4
    steps = math.prod((half + j) / shifted for j in range(4))
    series = (1 / 12 - 1 / (360 * shifted**2)) / shifted
    log_constant = xp.log(steps * xp.sqrt(2 * shifted / math.pi)) + 4 - half * xp.log1p(4 / half) - series
    return found._replace(log_value=found.log_value + log_constant)


def lengths(data: Reduced, log_width: Array, prior: LogDensity, intervals: int) -> Lengths:
    """The nodes gather where r matches the estimate of μ or, if the ball is too small for that, at its edge."""
    xp, estimate = namespace(data, log_width), data.estimate
    noise = xp.exp(data.log_residual / 2) / xp.sqrt(data.df - data.q)
    log_radius, free = log_width - xp.log(data.kappa) / 2, xp.hypot(estimate, noise)
    confined = log_radius < xp.log(free)
    log_center = xp.where(confined, log_radius, xp.log(free))
    center = xp.exp(log_center)
    offset = xp.where(confined, center - estimate, noise * (noise / (free + estimate)))
    spread = xp.hypot(noise, offset / xp.sqrt(data.df))
    scale = frozen(1 / (1 + center / spread * (1 + abs(offset) / spread)))

    def place(x: Array) -> tuple[Array, Array, Array]:
        return center * xp.exp(x), offset + center * xp.expm1(x), x + (log_center - log_radius)

    def guide(x: Array) -> Array:
        r, gap, log_relative = place(x)
        return rough_log_likelihood(data, r, gap) + prior.with_slope(log_relative)[0]

    rule = up_to(guide, 2 * scale, _FAR / 2, xp.minimum(log_radius - log_center, _FAR / 2 + 3), intervals)
    return Lengths(rule, *place(rule.nodes))


def _alternative(data: Reduced, log_width: Array, priors: list[LogDensity], level: int) -> tuple[Marginal, Array]:
    """Over the null's default marginal, and with the shrinkage."""
    xp, q = namespace(data, log_width), data.q
    rule, r, gap, log_relative = lengths(data, log_width, priors[0], _OUTER << level)
    given = Likelihood.of(data, r, gap, _INNER << level)
    inner = given.value
    weights = inner[..., [0, 1, 0]] * rule.weights[:, [0, 0, 1]]
    found, density = _integrate(given.log_unit + rule.log_spacing, weights, priors, log_relative)
    # A wider ball also admits longer samples. Where the last node is not at the edge, nothing is there.
    at_edge = density[..., -1, :] * inner[..., -1, [0, 1, 0, 0]] * xp.exp(-rule.log_spacing[..., -1:])
    log_constant = math.log(4 / math.pi) + math.lgamma((q + 1) / 2) - math.lgamma(q / 2)
    log_factor = _log_half_step(data.df / 2) - q / 2 * xp.log1p(data.kappa) + log_constant
    shrinkage = (density[..., 0] * given.shrinkage) @ rule.weights[:, 0]
    return Marginal(found.log_value + log_factor, found.slope + at_edge), shrinkage


def reduced(df: Array, q: int, log_residual_share: Array) -> Reduced:
    xp = namespace(df, log_residual_share)
    # The Bayes factor is smooth in R², but the integrals use its root, whose derivative is infinite at 0.
    explained = xp.maximum(-xp.expm1(log_residual_share), 1e-10 / df)
    estimate = xp.sqrt(explained * (q + 1) / df)
    return Reduced(q, df[..., None], log_residual_share[..., None], estimate[..., None])


def _evaluate(df: Array, q: int, log_residual_share: Array, width: Array, level: int) -> Evidence:
    xp = namespace(df, log_residual_share, width)
    data, log_width = reduced(df, q, log_residual_share), xp.log(width)[..., None]
    # The second lattice is the coarser one, for the error.
    priors = [solved_prior(q, fineness * 1.5**level) for fineness in (1.0, 0.625)]
    null = _null(data, log_width, [prior.null_scale for prior in priors], _OUTER << level)
    length_priors = [prior.sample_length for prior in priors]
    alternative, shrinkage = _alternative(data, log_width, length_priors, level)

    # Two lattices share their tables, and can agree by chance. Up to this much was changed by one
    # three times as fine.
    floor = 5e-5 + 4e-6 * q

    def with_error(values: Array) -> tuple[Array, Array]:
        return values[..., 0], frozen(abs(values[..., 1:] - values[..., :1]).sum(-1)) + floor

    columns = np.array([0, 0, 1, 2])  # the null has no inner rule
    value, error = with_error(alternative.log_value - null.log_value[..., columns])
    slope, slope_error = with_error(alternative.slope - null.slope[..., columns])
    large = -(df + 1) / 2 * log_residual_share
    magnitude = abs(large) + abs(value) + q * xp.log(df) + xp.sqrt(df)  # of the terms summed
    rounding = 4 * xp.finfo(value.dtype).eps * frozen(magnitude)
    slope_error = slope_error + rounding * frozen(abs(slope))
    return Evidence(large + value, error + rounding, slope, slope_error, shrinkage)


@functools.partial(jax.jit, static_argnums=1)
def _traced(df: Array, q: int, log_residual_share: Array, width: Array) -> Evidence:
    """A large batch goes in chunks, which a gradient computes again, so that memory stays bounded."""

    def evaluate(rows: Array) -> Evidence:
        with jax.default_matmul_precision("highest"):
            return _evaluate(rows[..., 0], q, rows[..., 1], rows[..., 2], 0)

    rows = jnp.stack([df, log_residual_share, width], -1)
    if df.size <= _TRACED_CHUNK:
        return evaluate(rows)
    padded = jnp.pad(rows.reshape(-1, 3), ((0, -df.size % _TRACED_CHUNK), (0, 0)), "edge")
    found = jax.lax.map(jax.checkpoint(evaluate), padded.reshape(-1, _TRACED_CHUNK, 3))
    return Evidence(*(part.ravel()[: df.size].reshape(df.shape) for part in found))


def _concrete(rows: np.ndarray, q: int, tolerance: float, level: int = 0) -> np.ndarray:
    """From (3, rows) of arguments to (5, rows) of results. Rows that miss the tolerance go to the next level."""
    size = max(1, _CHUNK >> 2 * level)
    chunks = (rows[:, start : start + size] for start in range(0, rows.shape[1], size))
    found = np.concatenate([_evaluate(df, q, share, width, level) for df, share, width in chunks], 1)
    rough = Evidence(*found).error > tolerance
    if rough.any() and level + 1 < _LEVELS:
        found[:, rough] = _concrete(rows[:, rough], q, tolerance, level + 1)
    return found


def _many(df: float, q: int, log_residual_share: np.ndarray, width: np.ndarray, tolerance: float) -> Evidence:
    """With x = -log(1 - R²), log BF10 less (df - q - 1) x / 2 is bounded, and smooth in log(1 + x)."""
    rate = (df - q - 1) / 2

    def smooth_parts(points: np.ndarray) -> Values:
        share = -np.expm1(points[0])
        rows = np.stack([np.full_like(share, df), share, np.exp(points[1])])
        found = Evidence(*_concrete(rows, q, tolerance))
        values = [found.log_bf10 + rate * share, found.slope, found.shrinkage]
        return np.array(values), np.array([found.error, found.slope_error, found.error])

    points = np.stack([np.log1p(-log_residual_share), np.log(width)])
    (bounded, slope, shrinkage), (error, slope_error, _) = interpolated(smooth_parts, points)
    return Evidence(bounded - rate * log_residual_share, error, slope, slope_error, shrinkage)


def evidence(df: Any, q: int, log_residual_share: Any, width: Any, tolerance: float = 1e-3) -> Evidence:
    """The evidence for q added columns. The arrays broadcast, and a row outside its range is NaN.

    Args:
        df: the base's residual degrees of freedom, at least q + 1.
        q: the number of added columns, from 1 to 200.
        log_residual_share: log(1 - R²), the log of the alternative's residual sum of squares over
            the base's.
        width: b / s₀, where s₀² is the base's residual sum of squares over df.
        tolerance: concrete rows with a larger error are computed again on finer nodes. Traced rows
            are not.

    >>> print(f"{evidence(15, 1, np.log(0.75), 5.0).log_bf10:.2f}")
    0.26
    """
    q = whole_number(q, "the number of added columns", 1, MOST_ADDED)
    given = as_real(df, "df"), as_real(log_residual_share, "log(1 - R²)"), as_real(width, "the width")
    xp = namespace(given)
    df, share, width = xp.broadcast_arrays(*given)
    valid = (df >= q + 1) & (share <= 1e-6) & (width > 0) & xp.isfinite(df + share + width)
    df, share, width = xp.where(valid, df, q + 1), xp.where(valid, share, -1), xp.where(valid, width, 5)
    if is_traced(given):
        return Evidence(*(jnp.where(valid, part, jnp.nan) for part in _traced(df, q, share, width)))
    results = np.full((len(Evidence._fields), *valid.shape), np.nan)
    df, share, width = df[valid], share[valid], width[valid]
    if len(df) > _MOST_DIRECT and df.min() == df.max():
        results[:, valid] = _many(df[0], q, share, width, tolerance)
    elif len(df):
        results[:, valid] = _concrete(np.stack([df, share, width]), q, tolerance)
    return Evidence(*results)
