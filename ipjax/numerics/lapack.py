"""Keeping batches of matrix factorisations small, because large ones can hang JAX's CPU backend.

It splits a large batch among its worker threads and waits for them on one of those same threads. Once every worker
waits so, nothing runs again. With two cores, two such batches at once are enough.
"""

from collections.abc import Callable
from typing import Any

import jax

from ipjax.numerics.tracing import Array, PyTree

_FACTORISATIONS = {"lu", "cholesky", "triangular_solve", "geqrf", "geqp3", "householder_product", "qr"}
_SPECTRAL = {"eig", "eigh", "svd", "schur", "hessenberg", "tridiagonal"}
_SPECTRAL_FACTOR = 10
_MOST_WORK = 40_000  # jaxlib splits a batch from 200,000 operations, and counts a few for each unit of `work`


def work(program: Any) -> int:
    """The size of the largest factorisation in a jaxpr: n³ for a matrix of order n."""
    if isinstance(program, tuple | list):
        return max(map(work, program), default=0)
    found = 0
    for equation in getattr(program, "eqns", ()):
        found, name = max(found, work(list(equation.params.values()))), equation.primitive.name
        for matrices in (value.aval for value in equation.invars if name in _FACTORISATIONS | _SPECTRAL):
            found = max(found, matrices.size * max(matrices.shape[-2:]) * _SPECTRAL_FACTOR ** (name in _SPECTRAL))
    return found


def in_small_batches(function: Callable[..., PyTree], size: int) -> Callable[..., PyTree]:
    """A function of arrays whose `work` is `size`, which `vmap` then maps a few at a time. It has no reverse mode."""
    mapped = jax.custom_batching.custom_vmap(function)

    @mapped.def_vmap
    def over_axis(count: int, is_mapped: list[bool], *arrays: Array) -> tuple[PyTree, PyTree]:
        def one(moving: list[Array]) -> PyTree:
            rest = iter(moving)
            return mapped(*(next(rest) if moves else array for array, moves in zip(arrays, is_mapped, strict=True)))

        if not any(is_mapped):  # as when `jacfwd` maps only the tangents
            return (found := function(*arrays)), jax.tree.map(lambda _: False, found)
        if count * size <= _MOST_WORK:
            axes = tuple(0 if moves else None for moves in is_mapped)
            found = in_small_batches(jax.vmap(function, axes), count * size)(*arrays)
        else:
            at_once = max(part for part in range(1, max(_MOST_WORK // size, 1) + 1) if count % part == 0)
            moving = [array for array, moves in zip(arrays, is_mapped, strict=True) if moves]
            found = jax.lax.map(one, moving, batch_size=at_once if at_once > 1 else None)
        return found, jax.tree.map(lambda _: True, found)

    return mapped
