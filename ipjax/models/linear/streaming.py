"""The factoring of designs that are too large to hold, from blocks of rows and for one response."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ipjax.models.linear import factoring, polynomials
from ipjax.models.linear.factoring import ROLES, Factored

CELLS = "the means of the groups"  # the name of the column that stands in for them
_BLOCK = 2**20  # numbers that are held at once


class Source(NamedTuple):
    """A design that is built on demand. Columns of the same name are equal, and "Intercept" is the constant."""

    names: tuple[str, ...]
    matrix: Callable[[slice], np.ndarray]

    def with_stand_in(self) -> "Source":
        return Source((CELLS, *self.names), lambda rows: np.insert(self.matrix(rows), 0, 1, axis=1))


def _cell_means(
    block: Callable[[slice], np.ndarray], parts: list[slice], cells: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """And each cell's total weight."""
    from scipy import sparse

    totals, means = np.bincount(cells, weights), 0.0
    for part in parts:
        codes = cells[part]
        shares = weights[part] / totals[codes], codes, np.arange(len(codes) + 1)
        means += sparse.csc_array(shares, (len(totals), len(codes))) @ block(part)
    return np.asarray(means), totals


def factor(
    sources: list[Source], response: np.ndarray, weights: np.ndarray | None, cells: np.ndarray | None
) -> tuple[Factored, np.ndarray]:
    """R, and the response as Qᵀ y followed by its residual's length.

    `cells` codes a grouping whose indicators both designs also hold. They are never built: every
    column loses its groups' means, and a first column stands in for them, keeping the length of
    what was lost, which sets the rounding.
    """
    from scipy import linalg

    rows, lead = len(response), int(cells is not None)
    null, alternative = sources = [source.with_stand_in() if lead else source for source in sources]
    widest = max(len(null.names), len(alternative.names))
    length = max(_BLOCK // widest, 2 * widest)
    parts = [slice(start, min(start + length, rows)) for start in range(0, rows, length)]

    def polynomials_in(source: Source) -> list[polynomials.Polynomial]:
        return polynomials.find(source.matrix(factoring.sample_of(rows)), lambda: map(source.matrix, parts))

    found = polynomials_in(null), polynomials_in(alternative)
    moved = [{column for polynomial in one for column in polynomial.columns[2:]} for one in found]
    # A power that only one design could recentre is no longer the same column in both.
    index = {(name, k in moved[1]): k for k, name in enumerate(alternative.names)}
    keys = [(name, j in moved[0]) for j, name in enumerate(null.names)]
    twins = {j: index[key] for j, key in enumerate(keys) if key in index}
    has_constant = 0 in twins and null.names[0] in (CELLS, "Intercept")
    places = factoring.places_of(twins, [len(null.names), len(alternative.names)], 0)
    count = len(null.names) + len(alternative.names) - len(twins) + 1

    def block(part: slice, offsets: np.ndarray) -> np.ndarray:
        values = np.empty((part.stop - part.start, count), order="F")
        for role, source, place, own in zip(ROLES, sources, places, found, strict=True):
            matrix = source.matrix(part)
            factoring.finite_ranges(source.names, matrix, role)
            values[:, place] = polynomials.recentred(matrix, own)
        values[:, -1] = response[part]
        return values - offsets

    offsets = np.append(0, block(slice(0, 1), np.zeros(count))[0, 1:]) * has_constant
    weights = np.broadcast_to(1.0, rows) if weights is None else weights
    if cells is not None:
        means, totals = _cell_means(lambda part: block(part, offsets), parts, cells, weights)
    triangle = np.zeros((0, count - lead))
    for part in parts:
        values = block(part, offsets)
        if cells is not None:
            values = (values - means[cells[part]])[:, 1:]
        stacked = np.vstack([triangle, values * np.sqrt(weights[part, None])])
        triangle = linalg.qr(stacked, overwrite_a=True, mode="r", check_finite=False)[0][: count - lead]

    absorbed = 0
    if cells is not None:
        lost = factoring.lengths_of(means * np.sqrt(totals)[:, None])
        triangle = np.vstack([lost, np.insert(triangle, 0, 0, axis=1)])
        absorbed, offsets = int(np.count_nonzero(totals)) - 1, abs(offsets)
    for role, place in zip(ROLES, places, strict=True):
        factoring.check_size(rows, len(place) + absorbed, role)
    triangle, noise = factoring.restored(triangle, offsets if has_constant else None, rows)
    names = null.names, alternative.names
    factored = Factored(triangle[: count - 1, :-1], noise[:-1], names, places, rows, absorbed, found)
    return factored, triangle[:, -1]
