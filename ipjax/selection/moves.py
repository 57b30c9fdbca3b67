"""One chain over the models: tempered Gibbs sampling on a swept matrix of cross-products.

A step finds the odds of every term's inclusion given the others, and then flips one term. With p
that conditional probability, a term enters at the rate (p + ε) / (1 - p) and leaves at the rate
(p + ε) / p. These rates satisfy detailed balance, so a state counts with its holding time, one over
their sum. Terms that are in leave often, which lets collinear terms replace each other, and terms
with no support are seldom tried. This is Zanella and Roberts's weighted tempered Gibbs sampler.

The functions that do not draw take NumPy or JAX arrays.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.tracing import Array, namespace
from ipjax.selection.posterior import Triangle
from ipjax.selection.space import ModelSpace
from ipjax.selection.table import Cells

BLOCK = 256  # steps between fresh sweeps, which cost about as much as 30 steps
# Cross-products hold half the digits, so a column with less than this share of its squares left counts as spanned.
LEAST_PIVOT = 1e-11
_EXPLORATION = 2.0  # ε times the number of terms: about as many steps try a new term as drop one of two

Widths = tuple[int, ...]


class Target(NamedTuple):
    """The arrays that define the posterior, apart from the evidence."""

    products: Array  # of the triangle's columns, each scaled to length 1
    least: Array  # the least pivot of each column, and then the least residual share
    needs: Array  # 1 where the row's term needs the column's
    log_prior: Array
    df: Array

    @classmethod
    def of(cls, space: ModelSpace, triangle: Triangle) -> "tuple[Target, np.ndarray]":
        """And the lengths by which the columns were divided."""
        lengths = np.maximum(np.linalg.norm(triangle.values, axis=0), triangle.least)
        scaled, needs = triangle.values / lengths, space.needs.astype(np.float32)
        least = np.maximum((triangle.least / lengths) ** 2, LEAST_PIVOT)
        return cls(scaled.T @ scaled, least, needs, space.log_prior, np.asarray(triangle.df)), lengths


class Neighbours(NamedTuple):
    """The models that differ from one model in each term."""

    allowed: Array
    columns: Array
    size: Array
    x: Array  # -log(1 - R²)
    collinear: Array  # those that only their rank keeps out
    perfect: Array  # those that only their exact fit keeps out


def _indices(widths: Widths, terms: np.ndarray, width: int) -> np.ndarray:
    return np.cumsum([0, *widths])[terms, None] + np.arange(width)


def swept(target: Target, members: Array, widths: Widths) -> Array:
    """With A the model's cross-products and B those with the other columns: [[-A⁻¹, A⁻¹B], [BᵀA⁻¹, residuals]]."""
    xp, products = namespace(target, members), target.products
    inside = xp.append(members[np.repeat(np.arange(len(widths)), widths)], False)
    both, identity = inside[:, None] & inside, xp.eye(len(inside))
    sides = xp.where(inside[:, None], xp.where(inside, -identity, products), 0)
    solved = xp.linalg.solve(xp.where(both, products, identity), sides)
    return xp.where(inside[:, None] | inside, 0, products) - sides.T @ solved


def flipped(matrix: Array, members: Array, term: Array, widths: Widths) -> tuple[Array, Array]:
    """The swept matrix and the members, with one term brought in or taken out."""
    xp, steps = namespace(matrix, term), np.arange(max(widths))
    start, used = xp.asarray(np.cumsum([0, *widths]))[term], steps < xp.asarray(widths)[term]
    index = xp.where(used, start + steps, start)
    picks = used[:, None] & (index[:, None] == xp.arange(len(matrix)))
    own, rows = picks.any(0), matrix[index] * used[:, None]
    sides = xp.where(own, xp.where(members[term], 1.0, -1.0) * picks, rows)
    if len(steps) == 1:
        change = sides.T * (sides / rows[0, start])
    else:
        change = sides.T @ xp.linalg.solve(xp.where(used[:, None] & used, rows[:, index], xp.eye(len(steps))), sides)
    return xp.where(own[:, None] | own, 0, matrix) - change, members ^ (xp.arange(len(members)) == term)


def _gains(target: Target, matrix: Array, index: np.ndarray) -> tuple[Array, Array]:
    """For terms of one width, how much each flip lowers the residual, and whether each could enter at full rank."""
    xp, width = namespace(matrix), index.shape[1]
    edged = np.c_[index, np.full(len(index), len(matrix) - 1)]
    corner = np.outer(*[np.arange(width + 1) == width] * 2)
    blocks = xp.where(corner, 0, matrix[edged[:, :, None], edged[:, None]])

    def eliminate(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        blocks, full_rank = carry
        row, pivot = blocks[:, j], blocks[:, j, j]
        blocks = blocks - row[:, :, None] * (row / xp.where(pivot == 0, 1, pivot)[:, None])[:, None]
        return blocks, full_rank & (pivot > target.least[xp.asarray(index)[:, j]])

    carry = blocks, xp.ones(len(index), bool)
    if xp is np or width == 1:
        blocks, full_rank = functools.reduce(lambda carry, j: eliminate(j, carry), range(width), carry)
    else:
        blocks, full_rank = jax.lax.fori_loop(0, width, eliminate, carry)
    return -blocks[:, -1, -1], full_rank


def neighbours(target: Target, matrix: Array, members: Array, widths: Widths) -> Neighbours:
    xp, sizes = namespace(matrix, members), np.array(widths)
    groups = {width: np.flatnonzero(sizes == width) for width in sorted(set(widths))}
    found = [_gains(target, matrix, _indices(widths, group, width)) for width, group in groups.items()]
    order = np.argsort(np.concatenate(list(groups.values())))
    gain, full_rank = (xp.concatenate(parts)[order] for parts in zip(*found, strict=True))

    supported = target.needs @ (~members).astype(np.float32) == 0
    needed = members.astype(np.float32) @ target.needs > 0
    direction = xp.where(members, -1, 1)
    columns, residual = (members * sizes).sum() + direction * sizes, matrix[-1, -1] - gain
    fits = ~members & supported & (columns < target.df)
    imperfect = residual > target.least[-1]
    allowed = (members & ~needed) | (fits & full_rank & imperfect)
    return Neighbours(
        allowed=allowed,
        columns=xp.where(allowed, columns, 0),
        size=members.sum() + direction,
        x=x_of(target, xp.where(allowed, residual, 1)),
        collinear=fits & ~full_rank,
        # With three degrees of freedom or fewer, some of the many models fit that well by chance.
        perfect=fits & full_rank & ~imperfect & (columns + 3 < target.df),
    )


def x_of(target: Target, residual: Array) -> Array:
    xp = namespace(target, residual)
    return -xp.log(xp.clip(residual, target.least[-1], 1))


class Sums(NamedTuple):
    """Over one chain's steps in one block, each weighted by its holding time."""

    time: Array
    log_sides: Array  # (2, terms): the logs of the summed conditional probabilities of out and in
    members: Array
    slope: Array
    members_slope: Array
    error: Array
    slope_error: Array
    coefficients: Array


class Visits(NamedTuple):
    """One chain's steps."""

    members: Array  # packed into bytes
    time: Array
    log_mass: Array


class Faults(NamedTuple):
    unsolved_columns: Array  # for each step, a neighbour whose evidence is not in the table; 0 if there is none
    unsolved_x: Array
    collinear: Array
    perfect: Array
    rounding: Array  # of x, between the updated matrix and a fresh one


def _step(target: Target, cells: Cells, widths: Widths, state: tuple[Array, Array], u: Array) -> tuple[tuple, dict]:
    matrix, members = state
    here = cells.at((members * np.array(widths)).sum(), x_of(target, matrix[-1, -1]))
    near = neighbours(target, matrix, members, widths)
    log_mass = here.log_bf10 + target.log_prior[members.sum()]
    log_ratio = cells.log_bf10_at(near.columns, near.x) + target.log_prior[near.size] - log_mass
    unsolved = jnp.isnan(log_ratio)
    allowed = near.allowed & ~unsolved
    log_ratio = jnp.where(allowed, log_ratio, -jnp.inf)

    # Both rates are a + b · (the odds of flipping), which is scaled here so that it cannot overflow.
    exploration, shift = _EXPLORATION / len(widths), jnp.maximum(log_ratio.max(), 0)
    odds = jnp.exp(log_ratio - shift)
    rates = exploration * (odds + jnp.exp(-shift)) + jnp.where(members, jnp.exp(-shift), odds)
    cumulative = jnp.cumsum(jnp.where(allowed, rates, 0))
    term = jnp.argmax(allowed & (cumulative >= u * cumulative[-1]))
    missing = jnp.argmax(jnp.where(unsolved, near.columns + near.x / 100, 0))
    record = {
        "members": members,
        "log_time": -jnp.log(cumulative[-1]) - shift,
        "log_mass": log_mass,
        "log_odds": jnp.where(members, -log_ratio, log_ratio),
        "evidence": here,
        "fitted": matrix[-1, :-1],
        "unsolved": (near.columns[missing] * unsolved[missing], near.x[missing]),
        "refused": (near.collinear.any(), near.perfect.any()),
    }
    return flipped(matrix, members, term, widths), record


def _block(
    key: Array, members: Array, target: Target, cells: Cells, widths: Widths
) -> tuple[Array, Sums, Visits, Faults]:
    step = functools.partial(_step, target, cells, widths)
    start = swept(target, members, widths), members
    (matrix, members), steps = jax.lax.scan(step, start, jax.random.uniform(key, (BLOCK,)))

    time, inside, found = jnp.exp(steps["log_time"]), steps["members"], steps["evidence"]
    log_odds = steps["log_odds"]
    log_sides = jnp.minimum(jnp.stack([-log_odds, log_odds]), 0) + steps["log_time"][:, None]
    in_columns = inside[:, np.repeat(np.arange(len(widths)), widths)]
    sums = Sums(
        time=time.sum(),
        log_sides=jax.nn.logsumexp(log_sides, 1, b=1 / (1 + jnp.exp(-jnp.abs(log_odds)))),
        members=time @ inside,
        slope=time @ found.slope,
        members_slope=(time * found.slope) @ inside,
        error=time @ found.error,
        slope_error=time @ found.slope_error,
        coefficients=(time * found.shrinkage) @ jnp.where(in_columns, steps["fitted"], 0),
    )
    rounding = jnp.abs(x_of(target, matrix[-1, -1]) - x_of(target, swept(target, members, widths)[-1, -1]))
    faults = Faults._make([*steps["unsolved"], *(flags.any() for flags in steps["refused"]), rounding])
    return members, sums, Visits(jnp.packbits(inside, axis=1), time, steps["log_mass"]), faults


@functools.partial(jax.jit, static_argnames="widths")
def advance(
    key: Array, number: Array, members: Array, target: Target, cells: Cells, widths: Widths
) -> tuple[Array, Sums, Visits, Faults]:
    """The block of steps with this number, for every chain. `key` is two words, and `members` has a row for each."""
    keys = jax.random.split(
        jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), number), len(members)
    )
    return jax.vmap(lambda key, start: _block(key, start, target, cells, widths))(keys, members)
