"""Sets of rows drawn one row at a time, nearly in proportion to |det X_S| ∏ wᵢ, with other weights w in each lane.

Each row is picked in proportion to its weight times its distance from the span of those before it. The product of
those distances is the determinant, so the importance weight is the product of the steps' totals. Distances are in a
metric that makes the totals nearly constant: two steps toward the rows' ℓ₁ Lewis weights (Cohen and Peng, 2015).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.gram_schmidt import orthogonalised
from ipjax.numerics.tracing import Array

_DEEPEST = 25  # in the log, below a lane's largest weight
_METRICS = 2


def nanoseconds(rows: int, size: int) -> float:
    return rows * size * (3 + size / 4)


def _inverse(matrices: Array) -> Array:
    """Of positive definite ones, on axes (lanes, size, size), by sweeping. LAPACK is slow on such batches."""
    size = matrices.shape[-1]

    def sweep(k: Array, swept: Array) -> Array:
        unit, row = np.arange(size) == k, swept[:, k]
        pivot, moved = row[:, k, None, None], row - unit
        return swept - moved[:, :, None] * moved[:, None] / pivot - 2 * jnp.outer(unit, unit)

    return -jax.lax.fori_loop(0, size, sweep, matrices)


def _pick(weights: Array, u: Array) -> tuple[Array, Array]:
    """In each lane a row, and the log of its chance. Two short cumulative sums cost less than a long one."""
    width = math.isqrt(weights.shape[1]) + 1
    blocks = jnp.pad(weights, ((0, 0), (0, -weights.shape[1] % width))).reshape(len(weights), -1, width)

    def place(parts: Array, u: Array) -> Array:
        running = parts.cumsum(1)
        return (running < u[:, None] * running[:, -1:]).sum(1, dtype=np.int32)

    lanes, totals = np.arange(len(weights)), blocks.sum(2)
    block = place(totals, u[0])
    within = place(chosen := blocks[lanes, block], u[1])
    return block * width + within, jnp.log(chosen[lanes, within] / totals.sum(1))


def _relative(log_weights: Array) -> tuple[Array, Array]:
    """Each lane's weights over its largest, and the log of that one."""
    top = log_weights.max(1)
    return jnp.exp(jnp.maximum(log_weights - top[:, None], -_DEEPEST)), top


def _products(basis: Array) -> Array:
    return (basis[:, None] * basis).reshape(len(basis) ** 2, -1)


def gram(weights: Array, basis: Array) -> Array:
    """Σ wᵢ xᵢ xᵢᵀ for each lane, kept clear of singular."""
    sums = (weights @ _products(basis).T).reshape(-1, len(basis), len(basis))
    ridge = jnp.finfo(sums.dtype).eps ** 0.6 * jnp.trace(sums, axis1=1, axis2=2)
    return sums + ridge[:, None, None] * jnp.eye(len(basis), dtype=sums.dtype)


def rough_log_total(basis: Array, log_weights: Array) -> Array:
    """For each lane, Σ |det X_S| ∏ wᵢ over all sets, roughly and up to a constant: det(Σ wᵢ xᵢ xᵢᵀ)^¾ (Σ wᵢ)^(p/4).

    The determinant is the same sum with squares (Cauchy and Binet). Of the powers tried, these gave the steadiest ratio
    to the true sum on separated data: its squared coefficient of variation was 0.05 to 0.2.
    """
    weights, top = _relative(log_weights)
    _, squares = orthogonalised(gram(weights, basis).T, len(basis))  # their product is the determinant's square
    return 3 / 8 * jnp.log(jnp.stack(squares)).sum(0) + len(basis) * (top + jnp.log(weights.sum(1)) / 4)


def draw(basis: Array, log_weights: Array, u: Array) -> tuple[Array, Array]:
    """Rows on axes (size, lanes), and the log of the chance of drawing them in that order.

    Args:
        basis: on axes (size, rows).
        log_weights: on axes (lanes, rows).
        u: uniforms, on axes (size, 2, lanes).

    Rounding may give a singular set, or a poor distance, but the chance returned is always the one that was used.
    """
    size, (weights, _) = len(basis), _relative(log_weights)

    def refine(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        metric = _inverse(gram(state[2] / state[2].sum(1, keepdims=True), basis))
        squares = metric.reshape(-1, size**2) @ _products(basis)
        return metric, squares, weights * jax.lax.rsqrt(abs(squares) + jnp.finfo(basis.dtype).eps)

    def add(state: tuple[Array, Array], u: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        metric, squares = state
        chances = weights * jnp.sqrt(abs(squares))
        rows, log_chance = _pick(jnp.where(chances < jnp.inf, chances, 0) + 1e-30, u)
        direction = (metric * basis.T[rows, None]).sum(2)
        direction *= jax.lax.rsqrt(abs((direction * basis.T[rows]).sum(1, keepdims=True)) + 1e-30)
        metric -= direction[:, :, None] * direction[:, None]
        return (metric, squares - (direction @ basis) ** 2), (rows, log_chance)

    empty = jnp.zeros((len(weights), size, size), weights.dtype)
    metric, squares, _ = jax.lax.fori_loop(0, _METRICS, refine, (empty, weights, weights**2))
    rows, log_chances = jax.lax.scan(add, (metric, squares), u)[1]
    return rows, log_chances.sum(0)
