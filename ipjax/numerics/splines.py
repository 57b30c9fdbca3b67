"""Cubic splines on evenly spaced knots. Positions are in units of the spacing, from 0 to knots - 1."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from ipjax.numerics.tracing import Array, namespace


def bump(distance: Array) -> Array:
    """The cubic B-spline."""
    xp = namespace(distance)
    distance = xp.abs(distance)
    return (xp.maximum(2 - distance, 0) ** 3 - 4 * xp.maximum(1 - distance, 0) ** 3) / 6


def basis(position: Array, knots: int) -> Array:
    """Every basis function at each position, with shape (knots + 2, positions)."""
    return bump(position - np.arange(-1, knots + 1, dtype=position.dtype)[:, None])


@functools.lru_cache(16)
def interpolation_matrix(knots: int) -> np.ndarray:
    """Maps values at the knots to the coefficients of the not-a-knot spline through them."""
    system = np.zeros((knots + 2, knots + 2))
    system[:knots] = basis(np.arange(knots, dtype=float), knots).T
    system[-2, :5] = system[-1, -5:] = [1, -4, 6, -4, 1]
    return np.linalg.inv(system)[:, :knots]


def cardinals(position: np.ndarray, knots: int) -> np.ndarray:
    """Shape (knots, positions): the splines that are 1 at one knot and 0 at the others."""
    return interpolation_matrix(knots).T @ basis(position, knots)


def locate(position: Array, knots: int) -> tuple[Array, list[Array]]:
    """The index of the first of the four basis functions that reach a position, and their values."""
    cell = jnp.clip(jnp.floor(position), 0, knots - 2)
    t = position - cell
    s = 1 - t
    weights = s**3, 4 - 3 * t * t * (1 + s), 4 - 3 * s * s * (1 + t), t**3
    return cell.astype(jnp.int32), [weight * (1 / 6) for weight in weights]


def combine(coefficient: Callable[[Array], Array], position: Array, knots: int) -> Array:
    """A spline's value, given a function from an index to the coefficient there."""
    index, weights = locate(position, knots)
    return sum(weight * coefficient(index + offset) for offset, weight in enumerate(weights))


def tensor_value(coefficients: Array, positions: list[Array]) -> Array:
    """Of a product of splines, with one axis of coefficients for each position. A position is a row of lanes."""
    index, weight = np.zeros((1, 1), np.int32), np.ones((1, 1), np.float32)
    for length, position in zip(coefficients.shape, positions, strict=True):
        first, weights = locate(position, length - 2)
        index = (index[:, None] * length + first + np.arange(4, dtype=np.int32)[:, None]).reshape(-1, len(position))
        weight = (weight[:, None] * jnp.stack(weights)).reshape(index.shape)
    return (weight * lookup(coefficients.ravel(), index)).sum(0)


def lookup(table: Array, index: Array) -> Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
