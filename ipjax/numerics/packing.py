"""Batches of small pytrees as one matrix, which is cheap to slice, compare and hand to a compiled function."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ipjax.numerics.devices import chunk_size, map_rows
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


def padded(index: np.ndarray) -> np.ndarray:
    """To a power of two, by repeating the last, so that few lengths are compiled."""
    return np.pad(index, (0, (1 << (len(index) - 1).bit_length()) - len(index)), "edge")


@functools.cache
def _mapped(function: Callable[..., PyTree], at_once: int) -> Callable[[PyTree], PyTree]:
    return jax.jit(lambda rows: map_rows(lambda row: function(*row), rows, at_once))


def in_chunks(function: Callable[..., PyTree], rows: PyTree, bytes_per_row: float | None = None) -> PyTree:
    """Apply a function to each row in float64, in a few fixed batch sizes, so memory and compilation are bounded.

    Without `bytes_per_row`, a row is a few numbers, and even a CPU takes many at once.
    """
    count = len(jax.tree.leaves(rows)[0])
    size = at_once = 256 if count <= 4096 else 2**14
    if bytes_per_row is not None:
        at_once = chunk_size(bytes_per_row)
        size = 16 if at_once == 1 else min(at_once, len(padded(np.arange(count))))
    mapped = _mapped(function, at_once)
    if count == 1 or is_traced(rows):
        return precisely(mapped, rows)
    chunks = [take(rows, np.minimum(np.arange(start, start + size), count - 1)) for start in range(0, count, size)]
    return take(concatenate([precisely(mapped, chunk) for chunk in chunks]), slice(count))
