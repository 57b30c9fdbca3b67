"""Differentiable draws from laws that are known only by their density or their CDF. Nodes run along the first axis."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation

_NEGLIGIBLE = 50  # below the peak, in the log


def _pick(values: Array, index: Array) -> Array:
    return jnp.take_along_axis(values, index[None], axis=0, mode="clip")[0]


def _relative(log_values: Array) -> tuple[Array, Array]:
    """Against the largest, with a floor under what overflowed or is undefined."""
    top = jax.lax.stop_gradient(jnp.where(jnp.isfinite(log_values), log_values, -1e30).max(0))
    usable = jnp.isfinite(log_values) & (log_values > top - _NEGLIGIBLE)
    return once(jnp.where(usable, log_values - top, -_NEGLIGIBLE)), top


def _locate(masses: Array, u: Array) -> tuple[Array, Array]:
    """The cell in which each uniform falls, and how far through its mass."""
    totals = jnp.cumsum(masses, axis=0)
    target = u * totals[-1]
    cell = jnp.minimum((totals < target).sum(0), len(masses) - 1)
    return cell, jnp.clip(1 - (_pick(totals, cell) - target) / jnp.maximum(_pick(masses, cell), 1e-30), 0, 1)


def tabulated(nodes: Array, log_density: Array) -> Truncation:
    """From an odd number of increasing nodes. The density is exponential within a cell.

    Each cell's mass is corrected by the curvature over its pair of cells, which makes the error of a smooth average
    fall as the fourth power of the spacing.
    """
    heights, top = _relative(once(log_density))
    widths, rises = jnp.diff(nodes, axis=0), jnp.diff(heights, axis=0)
    left, right = widths[::2] + 1e-30, widths[1::2] + 1e-30
    bulge = jnp.clip(rises[::2] - (rises[::2] + rises[1::2]) * (left / (left + right)), -2, 2)
    ratio = jnp.clip(left / right, 0.25, 4)
    correction = jnp.stack([bulge * ratio, bulge / ratio], 1).reshape(widths.shape) / 6
    level = jnp.abs(rises) < 1e-3
    mean = jnp.where(level, 1 + rises / 2, jnp.expm1(rises) / jnp.where(level, 1, rises))
    masses = once(widths * jnp.exp(heights[:-1] + correction) * mean)

    def draw(u: Array) -> Array:
        cell, v = _locate(masses, u)
        rise = _pick(rises, cell)
        flat = jnp.abs(rise) < 1e-3
        curved = jnp.log(jnp.maximum(1 + v * jnp.expm1(rise), 1e-30)) / jnp.where(flat, 1, rise)
        return _pick(nodes, cell) + _pick(widths, cell) * jnp.where(flat, v + rise * v * (1 - v) / 2, curved)

    return Truncation(draw, top + jnp.log(masses.sum(0)))


def enumerated(values: Array, log_masses: Array) -> Truncation:
    """A discrete law. Its draws have no derivative."""
    heights, top = _relative(once(log_masses))
    masses = jnp.where(jnp.isfinite(log_masses), jnp.exp(heights), 0)
    values = jnp.broadcast_to(values, masses.shape)
    return Truncation(jax.vmap(lambda u: _pick(values, _locate(masses, u)[0])), top + jnp.log(masses.sum(0)))


def bisect(is_above: Callable[[Array], Array], low: Array, high: Array, halvings: int) -> Array:
    """The point at which a predicate turns true, with no derivative."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        start, width = bracket
        return jnp.where(is_above(start + width / 2), start, start + width / 2), width / 2

    start, width = jax.lax.fori_loop(0, halvings, halve, jax.lax.stop_gradient((low, high - low)))
    return start + width / 2


def graded(start: Array, end: Array, width: Array, cells: int) -> Array:
    """Nodes from `start` to `end`, about `width` apart at first and then ever sparser."""
    grade = np.linspace(0, 1, cells + 1).reshape(-1, *[1] * jnp.ndim(start + end + width))
    return start + width * jnp.sinh(grade.astype(width.dtype) * jnp.arcsinh((end - start) / width))


def by_cdf(
    cdf: Callable[[Array], Array],
    log_density: Callable[[Array], Array],
    low: Array,
    high: Array,
    quantile: Callable[[Array], Array] | None = None,
) -> Truncation:
    """A law on [low, high], whose ends have the lanes' shape. Without a quantile function, the CDF is bisected."""
    eps = jnp.finfo(low.dtype).eps
    first = cdf(low)
    mass = cdf(high) - first
    # A difference of two values of a CDF has too few digits in a far tail or a narrow interval; the density serves.
    resolved = mass > eps**0.5 * 3
    grid = low + (high - low) * (np.sin(np.linspace(0, np.pi / 2, 17)) ** 2).astype(low.dtype).reshape(
        -1, *[1] * low.ndim
    )
    fallback = tabulated(grid, log_density(grid))

    def draw(u: Array) -> Array:
        target = first + u * mass
        if quantile is None:
            ends = jnp.broadcast_to(low, target.shape), jnp.broadcast_to(high, target.shape)
            x = bisect(lambda x: cdf(x) > target, *ends, 30 if low.dtype == jnp.float32 else 50)
        else:
            x = jax.lax.stop_gradient(jnp.clip(quantile(target), low, high))
        miss = target - cdf(x)  # zero, with the derivative that the implicit function theorem needs
        x += (miss - jax.lax.stop_gradient(miss)) / jnp.maximum(jnp.exp(jax.lax.stop_gradient(log_density(x))), 1e-30)
        other = fallback.draw(u) if u.shape == low.shape else jax.vmap(fallback.draw)(u.reshape(-1, *low.shape))
        return once(jnp.where(resolved, x, other.reshape(x.shape)))

    return Truncation(draw, jnp.where(resolved, jnp.log(jnp.maximum(mass, eps)), fallback.log_mass))
