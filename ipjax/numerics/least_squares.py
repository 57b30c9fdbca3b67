"""Small least-squares problems, one in each lane."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ipjax.numerics.lanes import dot, once
from ipjax.numerics.tracing import Array

_SMALLEST_PIVOT = 1e-6  # for columns of size about 1; below it, float32 holds only rounding


class Solution(NamedTuple):
    """With the design X = Q R."""

    coefficients: Callable[[Array], Array]  # R⁻¹ (Qᵀ x + the argument)
    squares: Array  # of the residuals
    log_volume: Array  # log |det R|


def by_gram_schmidt(columns: Array, x: Array) -> Solution:
    """`columns` is (columns, rows, lanes). Unrolled, because a batched LAPACK call is many times slower."""
    pivots, upper, along = [], [], []
    for _ in range(len(columns)):
        products = dot(columns[0], columns, -2)
        pivot = once(jnp.sqrt(jnp.maximum(products[0], _SMALLEST_PIVOT**2)))
        direction, row = columns[0] / pivot, products[1:] / pivot
        columns = once(columns[1:] - row[:, None] * direction)
        along.append(dot(direction, x, -2))
        x = once(x - along[-1] * direction)
        pivots.append(pivot)
        upper.append(row)

    def coefficients(offset: Array) -> Array:
        solved = offset[:0]
        for j in reversed(range(len(pivots))):
            value = (along[j] + offset[j] - (upper[j] * solved).sum(0)) / pivots[j]
            solved = jnp.concatenate([value[None], solved])
        return solved

    return Solution(coefficients, (x * x).sum(0), jnp.log(jnp.stack(pivots)).sum(0))


class Factored:
    """A few designs, factored beforehand in float64."""

    def __init__(self, designs: np.ndarray) -> None:
        """`designs` is (count, rows, columns)."""
        q, r = np.linalg.qr(designs, mode="complete")
        r = r[:, : designs.shape[-1]]
        self.q, self.inverse, self.log_volume = q, np.linalg.inv(r), np.linalg.slogdet(r)[1]

    def solve(self, which: Array, x: Array) -> Solution:
        q, inverse, log_volume = (pick(part, which, x.dtype) for part in (self.q, self.inverse, self.log_volume))
        along, rest = jnp.split(dot(q, x[:, None], -3), [len(inverse)])
        return Solution(lambda offset: dot(inverse, once(along + offset), -2), (rest * rest).sum(0), log_volume)


def pick(table: np.ndarray, which: Array, dtype: np.dtype) -> Array:
    """Entries of a constant table, with the axes of `which` moved to the end."""
    found = jnp.asarray(table.astype(dtype)).at[which].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jnp.moveaxis(found, range(which.ndim), range(-which.ndim, 0))
