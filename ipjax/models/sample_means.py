"""How the mean of a normal training sample moves in the box [-1, 1], on a grid.

Given σ and one sample's mean m, the next sample's mean m′ has the density

    ∫ N(μ; m, σ²/k) N(m′; μ, σ²/k) / P(μ, σ) dμ · H(m′, σ)

for samples of k values, of which the box holds the share H. By symmetry only m > 0 is kept. The nodes are evenly spaced
in arccos m, so they crowd toward the edge, where the prior has a boundary layer.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import log_ndtr

from ipjax.numerics import splines
from ipjax.numerics.tracing import Array, namespace

FINE_MEANS = np.cos((np.arange(1024) + 0.5) * np.pi / 1024)
HeldShare = Callable[[np.ndarray, float], np.ndarray]  # H


def nodes(count: int) -> np.ndarray:
    """From the edge to the centre."""
    return np.cos((np.arange(count) + 0.5) * np.pi / (2 * count))


def position(mean: Array, count: int) -> Array:
    """Among the nodes and their mirror images."""
    return namespace(mean).arccos(mean) * (2 * count / np.pi) - 0.5


def _cardinals(means: np.ndarray, count: int) -> np.ndarray:
    """Shape (count, *means.shape): the even splines that are 1 at one node and 0 at the others."""
    both = splines.cardinals(position(means.ravel(), count), 2 * count)
    return (both[:count] + both[: count - 1 : -1]).reshape(count, *means.shape)


def shares(count: int) -> np.ndarray:
    """Shape (nodes, `FINE_MEANS`): the weights of a rule for the integral over (0, 1), divided among the nodes."""
    return _cardinals(FINE_MEANS, count) * np.sqrt(1 - FINE_MEANS**2) * np.pi / (2 * len(FINE_MEANS))


def _density(start: np.ndarray, end: np.ndarray, scale: float, size: int) -> np.ndarray:
    """Without H. The rule has twice the variance of the two normal densities' product, since 1 / P grows so fast."""
    z, weights = np.polynomial.hermite_e.hermegauss(10)
    start, end = start[..., None], end[..., None]
    loc = np.abs((start + end) / 2 + scale / size**0.5 * z)
    upper, lower = log_ndtr((1 - loc) / scale), log_ndtr((-1 - loc) / scale)
    log_mass = size * (upper + np.log(-np.expm1(lower - upper)))
    terms = np.exp(-size / 4 * ((start - end) / scale) ** 2 - z * z / 2 - log_mass)
    return terms @ weights * size**0.5 / (2 * np.pi * scale)


def _short_moves(means: np.ndarray, count: int, scale: float, size: int, held: HeldShare) -> np.ndarray:
    """The mean of each node's spline after the move (collocation)."""
    low, high = means - 6 * scale, np.minimum(means + 6 * scale, 1)
    z, weights = np.polynomial.legendre.leggauss(32)
    ends = low[:, None] + (high - low)[:, None] * (z + 1) / 2
    chances = _density(means[:, None], ends, scale, size) * held(ends, scale) * weights
    return (_cardinals(ends, count) * chances).sum(-1).T / chances.sum(-1, keepdims=True)


def moves(widths: np.ndarray, scale: float, size: int, held: HeldShare) -> np.ndarray:
    """The chances of going from node to node, less the identity. `widths` are the sums of `shares`.

    A move that spans several nodes takes the density at them (Nyström's method). That would lose the shorter ones,
    whose diffusion shapes the prior in a wide box.
    """
    means = nodes(len(widths))
    chances = _density(means[:, None], np.stack([means, -means])[:, None], scale, size).sum(0)
    chances *= widths * held(means, scale)
    short = scale < -np.diff(means, append=-means[-1])
    if short.any():
        chances[short] = _short_moves(means[short], len(means), scale, size, held)
    return chances - np.diag(chances.sum(1))
