"""A model's swept matrix of cross-products, from which the fit of every neighbouring model can be read.

With A the cross-products of the model's columns, and B theirs with the other columns and the
response, it is [[-A⁻¹, A⁻¹B], [BᵀA⁻¹, the residuals' cross-products]]. Flipping a term changes it by
a matrix of low rank. A step reads only the diagonal blocks, the response's row and the flipped term's
rows, so those changes are kept as factors and applied together every few steps, in one product.

Everything here takes NumPy or JAX arrays.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np

from ipjax.numerics.tracing import Array, namespace
from ipjax.selection.posterior import Triangle
from ipjax.selection.space import ModelSpace

# Cross-products hold half the digits, so a column with less than this share of its squares left counts as spanned.
LEAST_PIVOT = 1e-11
_DELAYED_COLUMNS = 16  # at 200 terms, 8 is as quick and 32 is slower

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


class _Layout(NamedTuple):
    """The entries that every step reads: each term's block, bordered by the response, and then the response's row."""

    groups: list[np.ndarray]  # for the terms of each width, their columns
    order: np.ndarray  # from the groups' order to the terms'
    rows: np.ndarray
    columns: np.ndarray


@functools.lru_cache(8)
def _layout(widths: Widths) -> _Layout:
    starts = np.cumsum([0, *widths])
    terms = {width: np.flatnonzero(np.array(widths) == width) for width in sorted(set(widths))}
    groups = [starts[some, None] + np.arange(width) for width, some in terms.items()]
    pairs = [np.broadcast_arrays(group[:, :, None], group[:, None]) for group in groups]
    pairs.append(np.broadcast_arrays(starts[-1], np.arange(starts[-1] + 1)))
    rows, columns = (np.concatenate([part.ravel() for part in parts]) for parts in zip(*pairs, strict=True))
    return _Layout(groups, np.argsort(np.concatenate(list(terms.values()))), rows, columns)


def delay_for(widths: Widths) -> int:
    """The number of flips between two calls of `Swept.settled`: a power of two."""
    return 2 ** int(np.log2(max(_DELAYED_COLUMNS // max(widths), 1)))


def in_columns(members: Array, widths: Widths) -> Array:
    return members[..., np.repeat(np.arange(len(widths)), widths)]


def residual_share(target: Target, members: Array, widths: Widths) -> Array:
    """1 - R² of one model, afresh."""
    xp = namespace(target, members)
    inside = xp.append(in_columns(members, widths), True)
    return xp.linalg.cholesky(xp.where(inside[:, None] & inside, target.products, xp.eye(len(inside))))[-1, -1] ** 2


class Swept(NamedTuple):
    """The matrix is `base` less leftᵀ right. A flip clears its own rows and columns in all three."""

    members: Array
    watched: Array  # the entries in the layout, up to date
    base: Array
    cleared: Array  # the columns of `base` that no longer count
    left: Array  # (flips, widest term, columns)
    right: Array

    @classmethod
    def of(cls, target: Target, members: Array, widths: Widths) -> "Swept":
        xp, products = namespace(target, members), target.products
        inside = xp.append(in_columns(members, widths), False)
        identity = xp.eye(len(inside))
        sides = xp.where(inside[:, None], xp.where(inside, -identity, products), 0)
        solved = xp.linalg.solve(xp.where(inside[:, None] & inside, products, identity), sides)
        matrix = xp.where(inside[:, None] | inside, 0, products) - sides.T @ solved
        layout, none = _layout(widths), xp.zeros((delay_for(widths), max(widths), len(inside)))
        return cls(members, matrix[layout.rows, layout.columns], matrix, xp.zeros_like(inside), none, none)

    @property
    def fitted(self) -> Array:
        """The least-squares coefficients, in the model's own columns."""
        return self.watched[-len(self.cleared) : -1]

    @property
    def residual(self) -> Array:
        return self.watched[-1]

    def settled(self) -> "Swept":
        xp, size = namespace(self), len(self.cleared)
        change = self.left.reshape(-1, size).T @ self.right.reshape(-1, size)
        base, none = xp.where(self.cleared[:, None] | self.cleared, 0, self.base) - change, xp.zeros_like(self.left)
        return self._replace(base=base, cleared=xp.zeros_like(self.cleared), left=none, right=none)

    def flipped(self, term: Array, slot: Array, widths: Widths) -> "Swept":
        """With one term brought in or taken out, or none if `term` is -1. `slot` counts the flips since `settled`."""
        xp, steps, layout = namespace(self, term), np.arange(max(widths)), _layout(widths)
        start, used = xp.asarray(np.cumsum([0, *widths]))[term], steps < xp.asarray([*widths, 0])[term]
        index = xp.where(used, start + steps, 0)
        picks = used[:, None] & (index[:, None] == xp.arange(len(self.cleared)))
        own = picks.any(0)
        pending = (self.left[..., index, None] * self.right[..., None, :]).sum((0, 1))
        rows = xp.where(self.cleared[index, None] | self.cleared, 0, self.base[index]) - pending
        left = xp.where(own, xp.where(self.members[term], 1.0, -1.0) * picks, rows) * used[:, None]
        pivot = xp.where(used[:, None] & used, rows[:, index], xp.eye(len(steps)))
        right = left / pivot if len(steps) == 1 else xp.linalg.solve(pivot, left)

        change = (left[:, layout.rows] * right[:, layout.columns]).sum(0)
        here = (xp.arange(len(self.left)) == slot)[:, None, None]
        return Swept(
            members=self.members ^ (xp.arange(len(widths)) == term),
            watched=xp.where(own[layout.rows] | own[layout.columns], 0, self.watched) - change,
            base=self.base,
            cleared=self.cleared | own,
            left=xp.where(here, left, xp.where(own, 0, self.left)),
            right=xp.where(here, right, xp.where(own, 0, self.right)),
        )


def _gains(blocks: Array, responses: Array, least: Array) -> tuple[Array, Array]:
    """For terms of one width, how much each flip lowers the residual, and whether each could enter at full rank."""
    xp = namespace(blocks, least)

    def eliminate(j: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        blocks, responses, gain, full_rank = carry
        pivot, response = blocks[:, j, j], responses[:, j]
        inverse = 1 / xp.where(pivot == 0, 1, pivot)
        ratios = blocks[:, j] * inverse[:, None]
        return (
            blocks - ratios[:, :, None] * blocks[:, None, j],
            responses - ratios * response[:, None],
            gain + response**2 * inverse,
            full_rank & (pivot > least[:, j]),
        )

    carry, width = (blocks, responses, xp.zeros(len(blocks)), xp.ones(len(blocks), bool)), blocks.shape[1]
    if xp is np or width == 1:
        *_, gain, full_rank = functools.reduce(lambda carry, j: eliminate(j, carry), range(width), carry)
    else:
        *_, gain, full_rank = jax.lax.fori_loop(0, width, eliminate, carry)
    return gain, full_rank


def neighbours(target: Target, swept: Swept, widths: Widths) -> Neighbours:
    xp, sizes, layout, members = namespace(swept), np.array(widths), _layout(widths), swept.members
    found, start = [], 0
    for group in layout.groups:
        count, width = group.shape
        blocks = swept.watched[start : (start := start + count * width**2)].reshape(count, width, width)
        found.append(_gains(blocks, swept.fitted[group], target.least[group]))
    gain, full_rank = (xp.concatenate(parts)[layout.order] for parts in zip(*found, strict=True))

    supported = target.needs @ (~members).astype(np.float32) == 0
    needed = members.astype(np.float32) @ target.needs > 0
    direction = xp.where(members, -1, 1)
    columns, residual = (members * sizes).sum() + direction * sizes, swept.residual - gain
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
