"""Interpolation on a product of Chebyshev points of the second kind, whose numbers may be traced."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ipjax.numerics.tracing import Array, namespace

_ROWS_AT_ONCE = 2**14  # keeps the basis in the cache


def _products(factors: list[Array], rows: int) -> Array:
    """Row by row, the outer product of the factors, flattened."""
    return functools.reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(rows, -1), factors, np.ones((rows, 1)))


class ChebyshevGrid(NamedTuple):
    sizes: Array  # the points along each axis
    capacity: tuple[int, ...]  # static bounds on those. The nodes after the first prod(sizes) are unused.

    def _indices(self) -> list[Array]:
        number = np.arange(math.prod(self.capacity))
        indices: list[Array] = []
        for size in self.sizes[::-1]:
            number, index = number // size, number % size
            indices.insert(0, index)
        return indices

    @property
    def used(self) -> Array:
        return np.arange(math.prod(self.capacity)) < self.sizes.prod()

    def _angles(self) -> list[Array]:
        xp = namespace(self.sizes)
        return [np.pi * (1 - i / xp.maximum(size - 1, 1)) for i, size in zip(self._indices(), self.sizes, strict=True)]

    def nodes(self) -> Array:
        """Shape (nodes, axes), in [-1, 1]."""
        xp = namespace(self.sizes)
        return xp.cos(xp.asarray(self._angles())).reshape(len(self.capacity), len(self.used)).T

    def coefficients(self, values: Array) -> Array:
        """The discrete cosine transform of values with shape (nodes, columns)."""
        xp, factors = namespace(self.sizes, values), []
        for index, angle, size, most in zip(self._indices(), self._angles(), self.sizes, self.capacity, strict=True):
            degree = np.arange(most)
            at_node, at_degree = (1 - 0.5 * ((one == 0) | (one == size - 1)) for one in (index[:, None], degree))
            weights = xp.where(size > 1, 2 / xp.maximum(size - 1, 1) * at_node * at_degree, 1)
            factors.append(weights * xp.cos(angle[:, None] * degree) * (degree < size))
        return _products(factors, len(values)).T @ xp.where(self.used[:, None], values, 0)

    def tails(self, magnitudes: Array) -> Array:
        """For each axis, the sum over the coefficients of its two highest degrees."""
        degrees = np.indices(self.capacity).reshape(len(self.capacity), len(magnitudes))
        return ((degrees >= self.sizes[:, None] - 2) & (self.sizes[:, None] > 1)) @ magnitudes

    def values(self, coefficients: Array, positions: Array) -> Array:
        """At positions of shape (rows, axes)."""
        xp, found = namespace(coefficients, positions), []
        at_once = _ROWS_AT_ONCE if xp is np else len(positions)
        for start in range(0, len(positions), at_once):
            part, bases = positions[start : start + at_once], []
            for x, most in zip(part.T, self.capacity, strict=True):
                basis = [xp.ones_like(x), x]
                while len(basis) < most:
                    basis.append(2 * x * basis[-1] - basis[-2])
                bases.append(xp.stack(basis).T)
            found.append(_products(bases, len(part)) @ coefficients)
        return xp.concatenate(found)
