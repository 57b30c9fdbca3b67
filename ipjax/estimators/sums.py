"""Running sums of importance weights, held as logarithms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array

LOG_ZERO = -1e30  # stands for log 0, and keeps derivatives finite


class Sums(NamedTuple):
    """Each field ends in an axis of two: the null, then the alternative."""

    total: Array
    squares: Array
    largest: Array

    @staticmethod
    def empty() -> "Sums":
        return Sums(*jnp.full((3, 2), LOG_ZERO))

    @staticmethod
    def of(null_terms: Array, alternative_terms: Array) -> "Sums":
        """Over the last axis."""

        def one(terms: Array) -> tuple[Array, Array, Array]:
            terms = once(jnp.maximum(terms, LOG_ZERO))
            largest = jax.lax.stop_gradient(terms.max(-1))
            weights = once(jnp.exp(terms - largest[..., None]))
            squares = jax.lax.stop_gradient((weights * weights).sum(-1))
            return largest + jnp.log(weights.sum(-1)), 2 * largest + jnp.log(squares), largest

        return Sums(*(jnp.stack(pair, -1) for pair in zip(one(null_terms), one(alternative_terms), strict=True)))

    def merge(self, other: "Sums") -> "Sums":
        total, squares = jnp.logaddexp(self.total, other.total), jnp.logaddexp(self.squares, other.squares)
        return Sums(total, squares, jnp.maximum(self.largest, other.largest))
