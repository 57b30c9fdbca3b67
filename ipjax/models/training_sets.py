"""Rows on which a design has full rank, drawn uniformly and exactly, by rejection.

Rows drawn at random seldom hold every level of a factor. So the rows are split into strata, the ranks say how many rows
each stratum can give, and only sets within those limits are proposed. Any split gives the same law.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.covariates import DESIGN_NOISE
from ipjax.data import root_mean_square
from ipjax.models.linear import factoring
from ipjax.numerics import noise, weighted_rows
from ipjax.numerics.gram_schmidt import orthogonalised
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import Module, field, replace
from ipjax.numerics.tracing import Array, is_traced, namespace, standard_settings, whole_number

MOST_ROWS = 100  # in a set, whose elimination costs their cube
_COLLINEAR = 1e-9  # the part of a column's length that the others must leave
_SINGULAR = {4: 4e-6, 8: 1e-11}  # by the bytes in a float: what rounding can leave of `_clearance` in a singular set
_PILOTS = 2**8, 2**12, 2**15  # proposals, from which the share that is accepted is estimated
_LEAST_ACCEPTED = 8
_LEAST_LISTED = 4096


def _clearance(squares: list[Array]) -> Array:
    """How far a set is from singular: the product of its two shortest pivots, since one magnifies later rounding."""
    xp = namespace(squares)
    least = second = largest = functools.reduce(xp.maximum, squares) + 1e-30
    for square in squares:
        least, second = xp.minimum(least, square), xp.minimum(second, xp.maximum(least, square))
    return xp.sqrt(least / largest * second / largest)


class Chosen(NamedTuple):
    rows: Array  # (size, lanes)
    squares: Array  # (columns, lanes): those of the pivots of the basis at these rows
    serial: Array = None  # (lanes,): how many sets had been proposed when this one was

    @property
    def tries(self) -> Array:
        """An unbiased estimate of one over the share of proposals that have full rank."""
        return self.serial[-1] / len(self.serial)

    @property
    def acceptance(self) -> Array:
        """And Haldane's, of that share."""
        return jnp.where(self.serial[-1] == 1, 1, (len(self.serial) - 1) / (self.serial[-1] - 1))


class Tilt(NamedTuple):
    """Proposals that favour some rows within each stratum, by listing them several times."""

    order: Array
    edges: Array
    log_factors: Array  # on each row's chance


class FullRankRows(Module):
    """Made by `full_rank_rows`. Its arrays' shapes depend only on the design's, so new values compile nothing."""

    basis: Array  # (columns, rows): orthogonal, with mean square 1
    to_coefficients: Array  # from coordinates in that basis
    order: Array  # the rows, stratum by stratum
    edges: Array  # of the strata in that order; the unused ones are empty
    weights: Array | None  # their running share, counted from j in stratum j
    chances: Array  # [j, r, c]: that stratum j gives at most c of the r rows that the earlier ones left
    strata: Array  # how many are in use
    log_mass: Array  # of all the sets that can be proposed, each with the product of its rows' weights
    clearance: Array  # of an ill-conditioned set that is not rare
    size: int = field(static=True)
    tries: int = field(static=True)  # about how many sets are proposed for each that is kept

    @property
    def nanoseconds(self) -> float:
        return self.tries * (self.size**3 / 4 + 20 * self.size)

    @property
    def rounding_risk(self) -> float:
        """See `VectorisedModel.rounding_risk`. Nearly singular sets lose their smallest pivots."""
        return 0 if self.clearance > 5e-4 else 2 if self.clearance > 1.5e-5 else math.inf

    def at(self, rows: Array) -> Array:
        """The basis at some rows, on axes (columns, ...)."""
        return once(jnp.take(self.basis, rows, axis=1, mode="clip")) if is_traced(rows) else self.basis[:, rows]

    def _proposed(self, u: Array) -> tuple[Chosen, Array]:
        """Rows from 2 * size + 1 uniforms, and their clearance."""
        xp, size, slots = namespace(u), self.size, np.arange(self.size)[:, None]

        def allot(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            used, stratum = state
            used = used + (self.chances[j][size - used] < u[size + j][:, None]).sum(1, dtype=np.int32)
            return used, stratum + (slots >= used)

        state = xp.zeros(u.shape[1], np.int32), xp.zeros(u[:size].shape, np.int32)
        if is_traced(u):
            state = jax.lax.fori_loop(0, self.strata.astype(np.int32) - 1, allot, state)
        else:
            for j in range(int(self.strata) - 1):
                state = allot(j, state)
        stratum, edges = state[1], self.edges.astype(np.int32)
        low, high = edges[stratum], edges[stratum + 1]
        if self.weights is None:
            place = low + (u[:size] * (high - low)).astype(np.int32)
        else:
            place = xp.searchsorted(self.weights, stratum + u[:size])
        rows = self.order[xp.clip(place, low, high - 1)].astype(np.int32)
        squares = orthogonalised(self.at(rows), size)[1]
        clearance = _clearance(squares)
        if size > len(self.basis):  # a repeated row need not cost the rank
            clearance *= (rows[:, None] == rows).sum((0, 1)) == size
        return Chosen(rows, xp.stack(squares)), clearance

    def draw(self, u: Array) -> Chosen:
        """From `DESIGN_NOISE` uniforms. The lanes share their proposals, so that none waits for the unluckiest."""
        this, lanes = jax.tree.map(jnp.asarray, self), u.shape[1]
        seeds = noise.seed_of(u)
        seeds = jnp.concatenate([seeds, noise.scrambled(~seeds[: lanes // 4])])  # so that one round often serves

        def propose(state: tuple[Array, Array, Chosen]) -> tuple[Array, Array, Chosen]:
            count, filled, kept = state
            chosen, clearance = this._proposed(noise.hashed(seeds, count, 2 * self.size + 1, u.dtype))
            full = clearance > _SINGULAR[u.dtype.itemsize]
            chosen = chosen._replace(serial=count * len(seeds) + np.arange(1, len(seeds) + 1, dtype=np.int32))
            ends = filled + jnp.cumsum(full, dtype=np.int32)
            places = jnp.where(full, ends - 1, lanes)
            return (
                count + 1,
                ends[-1],
                jax.tree.map(lambda old, new: old.at[places].set(new.T, mode="drop"), kept, chosen),
            )

        # The limit is met only where float32 takes every set for singular, and leaves a set that gives no answer.
        rows, squares = jnp.zeros((lanes, self.size), np.int32), jnp.full((lanes, len(self.basis)), np.nan, u.dtype)
        empty = Chosen(rows, squares, rows[:, 0])
        start, limit = (np.int32(0), np.int32(0), empty), 1000 * self.tries
        found = jax.lax.while_loop(lambda state: (state[1] < lanes) & (state[0] < limit), propose, start)
        return jax.tree.map(jnp.transpose, found[2])

    def weighted(self, weights: Array, log_factors: Array, u: Array) -> tuple[Chosen, Array]:
        """For each lane, a set that suits its `log_factors` (lanes, rows), and the log of its importance weight.

        `weights` are those that the rows have in `draw`. The importance weight lacks the factor `Chosen.tries`.
        """
        u = noise.hashed(noise.seed_of(u), 0, 2 * self.size, u.dtype).reshape(self.size, 2, -1)
        rows, log_chance = weighted_rows.draw(self.basis, jnp.log(weights) + log_factors, u)
        squares = orthogonalised(self.at(rows), self.size)[1]
        full = _clearance(squares) > _SINGULAR[u.dtype.itemsize]
        log_orders = self.log_mass + math.lgamma(self.size + 1)
        log_weight = jnp.where(full, jnp.log(weights[rows]).sum(0) - log_orders - log_chance, -1e30)
        return Chosen(rows, jnp.where(full, jnp.stack(squares), 1)), log_weight

    def strata_of_rows(self) -> Array:
        places = jnp.searchsorted(self.edges, np.arange(len(self.order)), "right") - 1
        return jnp.empty_like(places).at[self.order.astype(np.int32)].set(places)

    def tilt(self, weights: Array, factors: Array) -> Tilt:
        """Toward chances in proportion to `factors` times the `weights` that the rows have now."""
        count, order, edges = len(self.order), self.order.astype(np.int32), self.edges.astype(np.int32)
        stratum, extra = self.strata_of_rows()[order], max(7 * count, _LEAST_LISTED)

        def shares(values: Array) -> Array:
            return values / jax.ops.segment_sum(values, stratum, len(edges))[stratum]

        wanted = jnp.cumsum(shares((weights * factors)[order]) * jnp.diff(edges)[stratum])
        ends = jnp.pad(np.arange(1, count + 1) + jax.lax.cummax(jnp.round(extra * wanted / wanted[-1])), (1, 0))
        log_factors = jnp.log(shares(jnp.diff(ends)) / shares(weights[order]))
        listed = order[jnp.searchsorted(ends, np.arange(count + extra), "right") - 1]
        return Tilt(listed, ends[edges], jnp.empty_like(log_factors).at[order].set(log_factors))

    def tilted(self, tilt: Tilt) -> "FullRankRows":
        return replace(self, order=tilt.order, edges=tilt.edges, weights=None)

    @jax.jit
    @standard_settings()
    def __call__(self, key: Array) -> Array:
        return self.draw(noise.from_key(key, DESIGN_NOISE, jnp.zeros(1))).rows[:, 0]


def _orthogonal(names: tuple[str, ...], values: np.ndarray, role: str) -> tuple[np.ndarray, np.ndarray]:
    """A basis of the columns, and the map from its coordinates to coefficients."""
    low, high = factoring.finite_ranges(names, values, role)
    change = np.eye(len(names))
    for constant in np.flatnonzero((low == high) & (low != 0))[:1]:  # centring keeps the digits of columns far from 0
        offsets = np.where(np.arange(len(names)) == constant, 0, values[0])
        values, change[constant] = values - offsets, change[constant] - offsets / low[constant]
    scales = root_mean_square(values.T)
    values = values / np.where(scales > 0, scales, 1)
    triangle = np.linalg.qr(values, mode="r") / len(values) ** 0.5
    for j in np.flatnonzero(abs(np.diag(triangle)) < _COLLINEAR):
        raise ValueError(f"the {role} design is collinear: {names[j]!r} is a combination of the other columns")
    inverse = np.linalg.inv(triangle)
    return (values @ inverse).T, change / scales @ inverse


def _limits(basis: np.ndarray, rows: np.ndarray, size: int) -> tuple[int, int]:
    """A set needs a row among these for each direction that only they have, and can use few more than their rank."""
    part = basis[:, rows]
    shares = np.linalg.eigvalsh(part @ part.T) / basis.shape[1]
    # Rounding leaves a rank in doubt, and a wider limit is always safe, so it is taken only from plain structure.
    rank = np.linalg.matrix_rank(part, 1e-11 * abs(part).max()) if shares[0] < 1e-9 else len(basis)
    return int((shares > 1 - 1e-13).sum()), min(int(rank) + size - len(basis), part.shape[1])


def _groups(values: np.ndarray) -> Iterator[np.ndarray]:
    """Rows that may be the only ones with some direction: a column's support, or one of its few values."""
    for column in values.T:
        few = np.unique(column[factoring.sample_of(len(column))])
        yield column != 0
        yield from (column == value for value in few) if len(few) <= max(values.shape[1], 2) else ()


def _splits(groups: list[np.ndarray], rows: int) -> Iterator[list[np.ndarray]]:
    """Disjoint strata from the smallest groups on, with the first few of them left out or merged."""
    for first in range(min(len(groups), 4) + 1):
        merged = [[np.any(groups[:first], axis=0)]] if first > 1 else []
        for strata in [], *merged:
            taken = strata[0].copy() if strata else np.zeros(rows, bool)
            for group in groups[first:]:
                if not (group & taken).any():
                    strata.append(group)
                    taken |= group
            yield strata + [~taken] * (not taken.all())


def _chances(limits: list[tuple[int, int]], shares: list[float], size: int) -> tuple[float, np.ndarray]:
    """The multinomial law of the strata's counts within their limits: its log mass, and `FullRankRows.chances`."""
    counts, chances = np.arange(size + 1), np.ones((size + 1,) * 3)
    left, log_factorials = counts[:, None] - counts, np.cumsum(np.log(np.maximum(counts, 1)))
    later = np.where(counts == 0, 0, -np.inf)
    for j, (low, high) in reversed(list(enumerate(limits))):
        terms = later[left] + counts * math.log(shares[j]) - log_factorials
        running = np.logaddexp.accumulate(np.where((left >= 0) & (low <= counts) & (counts <= high), terms, -np.inf), 1)
        later = running[:, -1]
        chances[j] = np.exp(running - np.where(np.isfinite(later), later, 0)[:, None])
    return later[size], chances


def _best_split(
    values: np.ndarray, basis: np.ndarray, weights: np.ndarray, size: int
) -> tuple[float, np.ndarray, list[np.ndarray]]:
    """The split that proposes the least mass accepts most often."""
    if len(values) == size:  # there is only one set
        return *_chances([(1, 1)] * size, list(weights), size), list(np.eye(size, dtype=bool))
    known: dict[bytes, tuple[int, int]] = {}

    def limits(rows: np.ndarray) -> tuple[int, int]:
        if (name := rows.tobytes()) not in known:
            known[name] = _limits(basis, rows, size)
        return known[name]

    groups = {group.tobytes(): group for group in _groups(values) if group.any() and not group.all()}
    needed = sorted((group for group in groups.values() if limits(group)[0]), key=lambda group: weights @ group)
    found = [
        (*_chances([limits(rows) for rows in strata], [weights @ rows for rows in strata], size), strata)
        for strata in _splits(needed, len(values))
    ]
    return min(found, key=lambda one: one[0])


def check_columns(columns: int, role: str) -> None:
    if columns > MOST_ROWS:
        raise ValueError(f"the {role} design has {columns:,} columns, and the limit is {MOST_ROWS}")


def rows_of(
    names: tuple[str, ...], values: np.ndarray, role: str, size: int | None = None, trials: np.ndarray | None = None
) -> FullRankRows:
    """`role` names the design in errors. A row with several `trials` counts that many times; `size` is then fixed."""
    (count, columns), size = values.shape, len(names) if size is None else size
    check_columns(columns, role)
    if count < whole_number(size, "size", max(columns, 1), MOST_ROWS):
        raise ValueError(f"too few rows: a training sample of the {role} design takes {size}, but it has {count}")
    basis, to_coefficients = _orthogonal(names, values, role)
    weights = np.ones(count) if trials is None else trials
    log_mass, chances, strata = _best_split(values, basis, weights, size)
    members = [np.flatnonzero(rows) for rows in strata]
    edges = np.pad(np.cumsum([0, *map(len, members)]), (0, size + 1 - len(strata)), "edge")
    running = np.concatenate([j + weights[rows].cumsum() / weights[rows].sum() for j, rows in enumerate(members)])
    layout = np.concatenate(members), edges, None if trials is None else running, chances, np.int32(len(strata))
    found = FullRankRows(basis, to_coefficients, *layout, log_mass, np.float64(1), int(size), 1)

    generator, part = np.random.default_rng(0), min(_PILOTS[0], 2**20 // size**2) if count > size else _LEAST_ACCEPTED
    for pilot in _PILOTS:
        parts = (generator.random((2 * size + 1, part)) for _ in range(max(pilot // _PILOTS[0], 1)))
        clearance = np.concatenate([found._proposed(u)[1] for u in parts])
        if len(full := clearance[clearance > _SINGULAR[8]]) >= _LEAST_ACCEPTED:
            # The cost is static, so it is coarse: designs of one shape then share their compiled code.
            tries = 2 * 8 ** math.floor(math.log(len(clearance) / len(full), 8))
            return replace(found, clearance=np.quantile(full, 0.1), tries=tries)
    raise ValueError(
        f"the {role} design has full rank on almost no sets of {size} rows, so training samples cannot be drawn; "
        "merge or drop rare factor levels, or transform a predictor with a few extreme values"
    )


def full_rank_rows(design: Any, size: int | None = None) -> FullRankRows:
    """A function from a key to distinct rows, drawn uniformly among the sets on which a design has full rank.

    It is the usual `draw_rows` of a `Model` with covariates, and works under `jit` and `vmap`.

    Args:
        design: a matrix or a data frame, with a row for each observation and at most 100 columns.
        size: the number of rows in a set; by default, the number of columns.

    >>> rows = ipjax.full_rank_rows([[1, 0], [1, 0], [1, 0], [1, 1]])
    >>> 3 in rows(jax.random.key(0))
    True
    """
    return rows_of(*factoring.as_design(design, "model's"), "model's", size)
