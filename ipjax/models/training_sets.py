"""Sets of rows on which two designs both have full rank, drawn uniformly from one uniform number for each lane."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.tracing import Array

Bases = list[np.ndarray]  # each (rows, columns), with columns of mean square 1

_SINGULAR = 1e-7
_MOST_LISTED = 2**16
_TRIALS = 2**15
_POOL = 2**17
_WALKS = 256  # a multiple of the number of replicates, so that no walk serves two of them
_NO_SET = (
    "found no {} rows on which both designs have full rank, so there is no training sample; "
    "merge or drop the rare factor levels"
)


def _least_pivot(bases: Bases, sets: np.ndarray) -> np.ndarray:
    def one(basis: np.ndarray, part: np.ndarray) -> np.ndarray:
        return np.abs(np.diagonal(np.linalg.qr(basis[part], mode="r"), 0, 1, 2)).min(1)

    parts = np.array_split(sets, len(sets) // 4096 + 1)
    return np.concatenate([np.min([one(basis, part) for basis in bases], axis=0) for part in parts])


def _random_sets(rng: np.random.Generator, rows: int, size: int, count: int) -> np.ndarray:
    """Floyd's algorithm for sampling without replacement."""
    sets = np.empty((count, size), int)
    for j, top in enumerate(range(rows - size, rows)):
        row = rng.integers(0, top + 1, count)
        sets[:, j] = np.where((sets[:, :j] == row[:, None]).any(1), top, row)
    return sets


def _patterns(counts: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Sets of distinct rows, and how many sets of rows each stands for. Full rank leaves room for just one repeat."""
    plain, short = (
        np.array(list(itertools.combinations(range(len(counts)), k)), int).reshape(-1, k) for k in (size, size - 1)
    )
    doubled = np.column_stack([short.repeat(size - 1, axis=0), short.ravel()])
    ways = counts[doubled[:, :-1]].prod(1) * (counts[doubled[:, -1]] - 1) / 2
    return np.concatenate([plain, doubled]), np.concatenate([counts[plain].prod(1), ways])


def _greedy_set(rng: np.random.Generator, bases: Bases, size: int) -> np.ndarray | None:
    """Rows that raise both ranks where there are any, then rows that raise one, then any."""
    left, chosen = [basis.copy() for basis in bases], np.empty(size, int)
    for j in range(size):
        lengths = np.array([np.linalg.norm(part, axis=1) for part in left])
        gain = (lengths > 1e3 * _SINGULAR).sum(0)
        gain[chosen[:j]] = -1
        row = chosen[j] = rng.choice(np.flatnonzero(gain == gain.max()))
        for part, length in zip(left, lengths[:, row], strict=True):
            if length > 1e3 * _SINGULAR:
                part -= np.outer(part @ part[row], part[row] / length**2)
    return chosen if _least_pivot(bases, chosen[None])[0] > _SINGULAR else None


def walked_sets(rng: np.random.Generator, bases: Bases, size: int, count: int) -> np.ndarray:
    """Gibbs walks, one after another: add any row, then drop any that both designs can spare."""
    tries = (_greedy_set(rng, bases, size) for _ in range(100))
    starts = list(itertools.islice((found for found in tries if found is not None), 8))
    if not starts:
        raise ValueError(_NO_SET.format(size))
    sets, walk, kept = np.array(starts)[rng.integers(len(starts), size=_WALKS)], np.arange(_WALKS), []
    for step in range(-12 * size, count // _WALKS):
        row = rng.integers(len(bases[0]), size=_WALKS)
        more = np.column_stack([sets, row])
        spare = np.all([(np.linalg.qr(basis[more])[0] ** 2).sum(-1) < 1 - 1e-11 for basis in bases], axis=0)
        spare[:, :-1] &= (sets != row[:, None]).all(1, keepdims=True)  # a row that is there already changes nothing
        spare[:, -1] = True
        more[walk, np.argmax(spare * (1 + rng.random(more.shape)), axis=1)] = row
        sets = more[:, :-1]
        if step >= 0:
            kept.append(sets)
    return np.stack(kept, axis=1).reshape(-1, size)


def _scrambled(word: Array) -> Array:
    """MurmurHash3's finaliser."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


class TrainingSets:
    """All the sets where they are few, fresh ones where any rows will do, and otherwise a pool drawn beforehand."""

    def __init__(self, bases: Bases, values: np.ndarray, size: int) -> None:
        """Rows that are equal in `values` are equal in every basis."""
        self.size, self.row_count, rng = size, len(values), np.random.default_rng(0)
        self.sets: np.ndarray | None = None
        self.cumulative: np.ndarray | None = None  # for a complete list, whose sets are not equally likely
        _, first, counts = np.unique(values, axis=0, return_index=True, return_counts=True)
        if math.comb(len(first), size) + math.comb(len(first), size - 1) * (size - 1) <= _MOST_LISTED:
            patterns, ways = _patterns(counts.astype(float), size)
            sets, ways = first[patterns[ways > 0]], ways[ways > 0]
            full = _least_pivot(bases, sets) > _SINGULAR
            if not full.any():
                raise ValueError(_NO_SET.format(size))
            self.sets, self.cumulative = sets[full], np.cumsum(ways[full])[:-1] / ways[full].sum()
            typical = self.sets
        else:
            typical = self._by_rejection(rng, bases)
            if len(typical) < _TRIALS / 4:
                typical = self.sets = walked_sets(rng, bases, size, _POOL if size <= 12 else _POOL // 2)
            elif len(typical) < _TRIALS:
                rounds = [self._by_rejection(rng, bases) for _ in range(_POOL // len(typical))]
                self.sets = np.concatenate([typical, *rounds])
        typical = typical[:: len(typical) // 512 + 1]
        if np.quantile(_least_pivot(bases, typical), 0.25) < 1e-4:
            raise ValueError(
                f"the designs are nearly collinear on many sets of {size} rows, as when a few rows hold "
                "extreme values of a predictor; transform it, or leave those rows out"
            )

    def _by_rejection(self, rng: np.random.Generator, bases: Bases) -> np.ndarray:
        sets = _random_sets(rng, self.row_count, self.size, _TRIALS)
        return sets[_least_pivot(bases, sets) > _SINGULAR]

    @property
    def complete(self) -> bool:
        return self.cumulative is not None

    def place(self, u: Array) -> Array:
        """In `sets`."""
        assert self.sets is not None
        if self.cumulative is None:
            return jnp.minimum((u * len(self.sets)).astype(jnp.int32), len(self.sets) - 1)
        method = "compare_all" if len(self.sets) <= 32 else "scan"
        return jnp.searchsorted(jnp.asarray(self.cumulative, u.dtype), u, method=method)

    def rows(self, u: Array) -> Array:
        """Shape (size, lanes)."""
        if self.sets is not None:
            found = jnp.asarray(self.sets, jnp.int32).at[self.place(u)].get(mode="promise_in_bounds")
            return jnp.moveaxis(found, -1, 0)
        seed = _scrambled((u * 2.0**32).astype(jnp.uint32))
        steps = np.arange(1, self.size + 1, dtype=np.uint32)[:, None]
        tops = np.uint32(self.row_count - self.size - 1) + steps
        # A float would favour some rows of a long table, and a remainder is slow, so the product is taken in parts.
        word, count = _scrambled(seed + steps * np.uint32(0x9E3779B9)), tops + 1
        drawn = ((word & 0x3FF) * count >> 10) + (word >> 10 & 0x7FF) * count
        drawn, last = ((drawn >> 11) + (word >> 21) * count >> 11).astype(jnp.int32), jnp.asarray(tops, jnp.int32)

        def floyd(j: Array, rows: Array) -> Array:
            taken = ((rows == rows[j]) & (jnp.arange(self.size)[:, None] < j)).any(0)
            return rows.at[j].set(jnp.where(taken, last[j], rows[j]))

        return jax.lax.fori_loop(1, self.size, floyd, drawn)
