"""Batches of small pytrees as one matrix, which is cheap to slice, compare and hand to a compiled function."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ipjax.numerics.tracing import Array, PyTree, is_traced, namespace, precisely


class Layout(NamedTuple):
    structure: PyTree
    shapes: tuple[tuple[int, ...], ...]  # of one row's leaves

    @property
    def signature(self) -> str:
        """The structure in words, the same in every process."""
        return _signature(self)

    def unpack(self, packed: Array) -> PyTree:
        """From one row or a matrix of rows."""
        leaves, start = [], 0
        for shape in self.shapes:
            leaves.append(packed[..., start : start + shape[0]] if shape else packed[..., start])
            start += math.prod(shape)
        return jax.tree.unflatten(self.structure, leaves)


@functools.lru_cache(256)
def _signature(layout: Layout) -> str:
    return repr(jax.tree.unflatten(layout.structure, layout.shapes))


def pack(rows: PyTree) -> tuple[Layout, Array]:
    """Every leaf must be (rows,) or (rows, length)."""
    leaves, structure = jax.tree.flatten(rows)
    if not leaves:
        return Layout(structure, ()), np.zeros((1, 0))
    matrix = namespace(leaves).concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1)
    return Layout(structure, tuple(leaf.shape[1:] for leaf in leaves)), matrix


def as_rows(tree: PyTree, shape: tuple[int, ...], event_rank: int = 0) -> PyTree:
    """Broadcast every leaf to a batch shape, and flatten that into one leading axis."""
    count = math.prod(shape)

    def flatten(leaf: Array) -> Array:
        event = leaf.shape[leaf.ndim - event_rank :]
        if leaf.shape != shape + event:
            leaf = namespace(leaf).broadcast_to(leaf, shape + event)
        return leaf.reshape(count, *event)

    return jax.tree.map(flatten, tree)


def take(tree: PyTree, index: Array) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate(trees: list[PyTree]) -> PyTree:
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def in_chunks(function: Callable[..., PyTree], rows: PyTree, largest: int) -> PyTree:
    """Apply a batched function in float64, on a few fixed batch sizes, so memory and compilation are bounded."""
    count = len(jax.tree.leaves(rows)[0])
    if count == 1 or is_traced(rows):
        return precisely(function, *rows)
    size = min(largest, 256) if count <= 4096 else largest
    chunks = [take(rows, np.minimum(np.arange(start, start + size), count - 1)) for start in range(0, count, size)]
    return take(concatenate([precisely(function, *chunk) for chunk in chunks]), slice(count))
