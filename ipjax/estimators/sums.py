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
        def one(terms: Array) -> Array:
            terms = once(jnp.maximum(terms, LOG_ZERO))
            largest = jax.lax.stop_gradient(terms.max())
            weights = jnp.exp(terms - largest)
            squares = jax.lax.stop_gradient((weights * weights).sum())
            return jnp.stack([largest + jnp.log(weights.sum()), 2 * largest + jnp.log(squares), largest])

        return Sums(*jnp.stack([one(null_terms), one(alternative_terms)], -1))

    def merge(self, other: "Sums") -> "Sums":
        total, squares = jnp.logaddexp(self.total, other.total), jnp.logaddexp(self.squares, other.squares)
        return Sums(total, squares, jnp.maximum(self.largest, other.largest))
