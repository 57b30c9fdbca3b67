"""Gram-Schmidt on many small matrices at once, where LAPACK would take them one by one."""

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.lanes import once, written_sum
from ipjax.numerics.tracing import Array, is_traced

_UNROLLED = 8  # vectors


def _project_out(vectors: Array, entries: int) -> tuple[Array, Array]:
    """The other vectors less their parts along the first, and its squared length. Later entries only follow along."""
    kept = once if is_traced(vectors) else np.asarray
    products = kept(written_sum([vectors[:, j] * vectors[0, j] for j in range(entries)]))
    return kept(vectors[1:] - (products[1:] / (products[0] + 1e-30))[:, None] * vectors[0]), products[0]


def orthogonalised(vectors: Array, entries: int) -> tuple[list[Array], list[Array]]:
    """Gram-Schmidt on axes (vectors, entries, lanes): each vector less its part in the earlier ones, and its square."""

    def looped(vectors: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        rest, square = _project_out(vectors, entries)
        return jnp.concatenate([rest, vectors[:1]]), (vectors[0], square)

    found: list[Array] = []
    squares: list[Array] = []
    while count := len(vectors):
        if count > _UNROLLED and is_traced(vectors):  # a loop is slower, but its program does not grow
            steps = count - max(count // 2, _UNROLLED)
            vectors, (some, theirs) = jax.lax.scan(looped, vectors, length=steps)
            vectors, found, squares = vectors[:-steps], [*found, *some], [*squares, *theirs]
        else:
            found.append(vectors[0])
            vectors, square = _project_out(vectors, entries)
            squares.append(square)
    return found, squares
