"""The variance test's integral prior in a box, solved on a grid in two dimensions.

Both models see a training sample of three values only through its mean m and t = log(squares / 2) / 2. So a half
transition is: σ given t; then m′ given m and σ, with μ integrated out; then t′ given m′ and σ. The box enters through
P(μ, σ), and through the share of the samples with given (m, t) that it holds. Neither depends on σ₀, so they are
tabulated once. The box is [-1, 1], and by symmetry only m > 0 is kept.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.capabilities import NullPriorOnGrid
from ipjax.models import sample_means
from ipjax.models.gamma_scale import GammaScale
from ipjax.numerics import splines
from ipjax.numerics.tracing import Array

LEAST_BOUNDARY = 1e-6  # σ₀ / b; below it, the alternative's nodes are too sparse
_LOG_SCALES = -9.0, 6.0  # below, a sample's mean only diffuses; above, the sample is uniform in the box
_STATISTICS = -34.0, 0.75  # the range of t: from below the table's lowest node, to beyond the box's corner
_SWEEPS = 5  # each cuts the error about tenfold


class _Geometry(NamedTuple):
    statistics: np.ndarray  # the nodes of t
    held: np.ndarray  # (m, t): the weights of a rule for the integral over t, times the share that the box holds
    moves: np.ndarray  # (splines in log σ, m, m′): the chances of m′, less those of staying put
    spreading: np.ndarray  # see `NullPriorOnGrid`


def _held_share(mean: np.ndarray, statistic: np.ndarray) -> np.ndarray:
    """The samples form a circle, and each side of the box cuts three arcs from it."""
    radius = np.exp(statistic) * (4 / 3) ** 0.5  # the farthest that a value gets from the mean
    cut = sum(np.arccos(np.minimum(room / radius, 1)) for room in (1 - mean, 1 + mean))
    return np.maximum(1 - 3 / np.pi * cut, 0)


def _held_near_edge(means: np.ndarray, scale: float) -> np.ndarray:
    """The mean of `_held_share` under σ, where the far side is out of reach."""
    secants = 1 / np.cos((np.arange(8) + 0.5) * np.pi / 24)
    return -np.expm1(-0.75 * ((1 - means[..., None]) / scale * secants) ** 2).mean(-1)


@functools.cache
def _geometry(refinement: int) -> _Geometry:
    count = 16 * refinement + 16
    means, shares = sample_means.nodes(count), sample_means.shares(count)
    widths = shares.sum(1)

    statistics = np.linspace(*_STATISTICS, 140 * refinement)
    spacing, top = statistics[1] - statistics[0], 56 * refinement  # further down, the box holds every sample
    position = np.arange(0.5, 16 * (top - 1)) / 16
    share = _held_share(means[:, None], statistics[-top] + spacing * position)
    held = np.full((count, len(statistics)), spacing)
    held[:, -top:] = spacing / 16 * share @ splines.cardinals(position, top).T
    held[:, -top : 12 - top] = spacing  # the splines' end is no end of the integral

    def held_under(ends: np.ndarray, scale: float) -> np.ndarray:
        if scale < 0.1:  # which covers every short move, so that otherwise the ends are the nodes
            return _held_near_edge(ends, scale)
        tau = np.exp(2 * statistics) / scale**2
        return held @ (2 * tau * np.exp(-tau))

    scales = np.exp(np.linspace(*_LOG_SCALES, 30 * refinement + 16))
    at_knots = np.array([sample_means.moves(widths, scale, 3, held_under) for scale in scales])
    coefficients = np.tensordot(splines.interpolation_matrix(len(scales)), at_knots, 1)
    return _Geometry(statistics, held, coefficients, shares / widths[:, None])


class _HalfStep(NamedTuple):
    """One model's, on its own nodes of σ."""

    posterior: Array  # (t, σ)
    moves: Array  # (σ, m, m′)
    spread: Array  # (σ, t): the density of t in the whole space
    held: Array  # (σ, m′): its integral over what the box holds

    @staticmethod
    def of(geometry: _Geometry, rule: GammaScale, scales: Array, posterior: Array) -> "_HalfStep":
        log_scales, (low, high), knots = jnp.log(scales), _LOG_SCALES, len(geometry.moves) - 2
        position = (jnp.clip(log_scales, low, high) - low) * ((knots - 1) / (high - low))
        spread = rule.kernel(jnp.minimum(log_scales, high)[:, None] - geometry.statistics, 2)
        moves = jnp.tensordot(splines.basis(position, knots).T, geometry.moves, 1)
        diffusion = jnp.exp(2 * jnp.minimum(log_scales - low, 0))[:, None, None]
        moves = moves * diffusion + jnp.eye(len(geometry.held))
        return _HalfStep(posterior / posterior.sum(1, keepdims=True), moves, spread, spread @ geometry.held.T)

    def apply(self, geometry: _Geometry, masses: Array) -> tuple[Array, Array]:
        """From masses on (m, t) to those on (m′, t′), and the chances of m′ given m."""
        flows = (masses @ self.posterior).T[:, :, None] * self.moves
        following = (flows.sum(1) / self.held).T @ self.spread * geometry.held
        return following, flows.sum(0) / masses.sum(1, keepdims=True)


def _stationary(chances: Array) -> Array:
    """By way of the chain that never stays put, since the chances of moving are tiny, and far from equal."""
    moves = chances * (1 - jnp.eye(len(chances)))
    leaving = jax.lax.stop_gradient(jnp.abs(moves).sum(1))
    rates = (moves - jnp.diag(moves.sum(1))) / leaving[:, None]
    # The normalisation replaces the equation at the box's edge, where the flow, and so its rounding, is largest.
    masses = jnp.linalg.solve(rates.T.at[0].set(1), jnp.eye(len(rates))[0]) * (leaving.min() / leaving)
    return masses / masses.sum()


def solve(rule: GammaScale, typical: Array, nodes: Array, refinement: int) -> NullPriorOnGrid:
    """See `TabulatedPrior.solved_prior`. `rule` is the null's.

    The scale settles in a few steps, but in a wide box the mean does not. So each sweep also solves for the mean's
    own law, given the scale's (iterative aggregation and disaggregation).
    """
    geometry = _Geometry(*(part.astype(nodes.dtype) for part in _geometry(refinement)))
    t, log_boundary = geometry.statistics[:, None], jnp.log(rule.boundary)

    below = typical + jnp.linspace(-4.5, 5.5, 32 * refinement)
    posterior = rule.kernel(below - jnp.clip(t, below[0] + 1, below[-1] - 2), 2)
    null = _HalfStep.of(geometry, rule, rule.at(below).scale, posterior)

    odds = 2 * jnp.linspace(-5, 5 + jax.nn.softplus(-log_boundary), 48 * refinement)  # log(σ² / σ₀² - 1)
    log_share = jax.nn.log_sigmoid(-odds)  # log(σ₀² / σ²)
    posterior = jax.nn.softmax(2 * log_share + odds - jnp.exp(2 * (t - log_boundary) + log_share))
    alternative = _HalfStep.of(geometry, rule, jnp.exp(log_boundary - log_share / 2), posterior)

    def sweep(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """It ends on a plain transition, which gives the tiny masses at the edge their digits back."""
        masses, law = state
        halfway, outward = null.apply(geometry, masses * (law / masses.sum(1))[:, None])
        masses, homeward = alternative.apply(geometry, halfway)
        return masses, _stationary(outward @ homeward)

    first = geometry.held * rule.kernel(typical - geometry.statistics, 2)
    masses, _ = jax.lax.fori_loop(0, _SWEEPS + refinement - 1, sweep, (first, first.sum(1) / first.sum()))
    at_nodes = rule.kernel(nodes[:, None] - geometry.statistics, 2) @ masses.T
    return NullPriorOnGrid(at_nodes, geometry.spreading, sample_means.FINE_MEANS, rule.boundary >= LEAST_BOUNDARY)
