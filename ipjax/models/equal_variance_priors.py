"""The integral priors of the test of equal variances in a box, solved on a grid.

The problem fixes no scale, so in the box [-1, 1] one solution serves all data. The state is the scale or scales and the
means m of the two pairs of training values that they were drawn from. Given σ the groups are independent, and a pair's
gap g integrates out in closed form, up to the room r = 1 - |m| that the box leaves:

    p(log σ₁ | σ, m) ∝ ∫ exp(-g²/4σ²) · (g / σ₁) exp(-g²/4σ₁²) dg             for the alternative
    p(log σ′ | g₁, g₂) = (g₁² + g₂²) / 2σ′² · exp(-(g₁² + g₂²) / 4σ′²)        for the null: a sum of two products
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.sparse.linalg import LinearOperator, eigs
from scipy.special import erf, gammainc

from ipjax.models import sample_means
from ipjax.numerics import splines
from ipjax.numerics.lanes import larger, once, row_sum
from ipjax.numerics.tracing import Array, namespace
from ipjax.numerics.truncated import truncated_normal

LOWEST, _HIGHEST = -16, 5  # the tables' log scales
_REFLECTING = -22, 8  # the solver's: a null's scale beyond these is put back on them, which keeps the tails' shape
_REACHED = -30, 14  # those that one step from there can reach
_MOVING = np.exp(-12), np.exp(6)  # below, a pair's mean stays put; above, the pair is uniform in the box
_LOWER_RATE = 0.4  # about the rate at which the density of the null's log scale falls below its bulk


class _Tables(NamedTuple):
    """Spline coefficients of log densities, each over the product of its groups' `_log_edge`."""

    null: np.ndarray  # (log σ, m₁, m₂)
    alternative: np.ndarray  # (log σ₁, log σ₂, m₁, m₂)


def _held(means: np.ndarray, scale: Array) -> np.ndarray:
    return erf((1 - np.abs(means)) / scale)


def _to_alternative(means: np.ndarray, scales: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Axes (m, σ, σ₁): the density of log σ₁."""
    means, scales = means[:, None, None], scales[:, None]
    precision = scales**-2 + new**-2
    return -2 / np.pi * np.expm1(-((1 - means) ** 2) * precision) / (scales * new * precision * _held(means, scales))


def _to_null(means: np.ndarray, scales: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes (m, σ₁, σ′): the means of exp(-g²/4σ′²), and of g²/2σ′² times that."""
    means, scales = means[:, None, None], scales[:, None]
    precision = scales**-2 + new**-2
    limit, whole = (1 - means) ** 2 * precision, precision**-0.5 / (scales * _held(means, scales))
    return whole * erf(limit**0.5), whole * gammainc(1.5, limit) / (precision * new**2)


def _log_edge(room: Array, scale: Array) -> Array:
    """How a density falls toward the edge, where only tight pairs fit. Taking it out leaves a smooth function."""
    return -namespace(room, scale).log1p((scale / room) ** 2)


def _coefficients(log_density: np.ndarray) -> np.ndarray:
    """The last two axes, of means, gain their mirror images near the centre, and lose the rest."""
    count = log_density.shape[-1]
    even = splines.interpolation_matrix(2 * count)[: count + 3]
    matrices = [splines.interpolation_matrix(len(log_density))] * (log_density.ndim - 2)
    for matrix in matrices + [even[:, :count] + even[:, : count - 1 : -1]] * 2:
        log_density = np.tensordot(log_density, matrix, (0, 1))
    return log_density


@functools.cache
def _solve(steps: int, count: int) -> _Tables:
    """With `steps` nodes in a unit of log scale, and `count` means."""
    ladder = np.arange(steps * _REACHED[0], steps * _REACHED[1] + 1)
    kept, shown = (
        slice(steps * (low - _REACHED[0]), steps * (high - _REACHED[0]) + 1)
        for low, high in (_REFLECTING, (LOWEST, _HIGHEST))
    )
    scales, means, widths = np.exp(ladder / steps), sample_means.nodes(count), sample_means.shares(count).sum(1)
    moving = np.clip(scales, *_MOVING)
    moves = {scale: sample_means.moves(widths, scale, 2, _held) for scale in set(moving)}
    moves = np.array([moves[scale] for scale in moving]) + np.eye(count)

    outward = _to_alternative(means, scales[kept], scales)
    # One group's whole transition after its first move, with axes (σ, σ′, m, m″).
    onward = outward[:, None] * moves.transpose(1, 2, 0)[:, :, None] / steps
    plain, squared = ((onward @ part).transpose(2, 3, 0, 1).copy() for part in _to_null(means, scales, scales))
    reflected = np.clip(ladder, ladder[kept][0], ladder[kept][-1]) == ladder[kept][:, None]

    def moved(masses: np.ndarray) -> np.ndarray:
        return moves[kept].swapaxes(1, 2) @ masses @ moves[kept]

    def transition(masses: np.ndarray) -> np.ndarray:
        """Axes (σ′, m₁, m₂), before the reflection."""
        half = (plain.swapaxes(2, 3) @ (moved(masses)[:, None] @ squared)).sum(0) / steps
        return half + half.swapaxes(1, 2)

    # Relative to a guess, so that the tails keep their digits.
    fall = np.exp(_log_edge(1 - means, scales[kept, None].clip(max=1))) * widths
    tails = np.minimum(scales[kept] ** _LOWER_RATE, scales[kept] ** -2.0)
    guess = tails[:, None, None] * fall[:, :, None] * fall[:, None]

    def relative(ratio: np.ndarray) -> np.ndarray:
        return (np.tensordot(reflected, transition(ratio.reshape(guess.shape) * guess), 1) / guess).ravel()

    operator = LinearOperator((guess.size,) * 2, relative, dtype=float)
    ratio = eigs(operator, 1, which="LR", v0=np.ones(guess.size), ncv=24, tol=1e-6)[1].real
    masses = ratio.reshape(guess.shape) * guess
    masses /= masses.sum()

    edge = _log_edge(1 - means, scales[shown, None]) + np.log(2 * widths)
    null = np.log(steps * transition(masses)[shown]) - edge[:, :, None] - edge[:, None]
    outward = outward[..., shown]
    alternative = np.einsum("sij,isa,jsb->abij", moved(masses), outward, outward, optimize=True)
    alternative = np.log(alternative) - edge[:, None, :, None] - edge[None, :, None]
    return _Tables(_coefficients(null), _coefficients(alternative))


def log_density(loc: Array, scales: Array, u: Array, refinement: int) -> Array:
    """The log of an unbiased estimate of a prior's density in the means and log scales, in the box [-1, 1].

    `scales` has one row for the null and two for the alternative. Each group's μ is its m plus normal noise, so m is
    drawn back from it with a row of `u`.
    """
    steps, count = (2, 16) if refinement == 1 else (3, 24)
    table = _solve(steps, count)[len(scales) - 1].astype(loc.dtype)
    given = truncated_normal(loc, scales * 0.5**0.5, -1, 1)
    means = jnp.minimum(jnp.abs(once(given.draw(u))), 1 - 1e-6)
    log_scales = once(jnp.log(scales))
    inside = jnp.clip(log_scales, LOWEST, _HIGHEST)
    # Above the table, each degree of freedom makes the density fall as 1 / σ.
    beyond = row_sum(larger(log_scales - _HIGHEST, 0)) * (2 / len(scales))
    positions = [*((inside - LOWEST) * steps), *sample_means.position(means, count)]
    tabulated = splines.tensor_value(table, [once(position) for position in positions])
    return tabulated - beyond + row_sum(given.log_mass + _log_edge(1 - means, jnp.exp(inside)))
