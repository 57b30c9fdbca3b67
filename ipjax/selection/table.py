"""The evidence for any model against the base, interpolated from a few solved values.

For q added columns, log BF10 is (df - q - 1) x / 2 plus a smooth and bounded function of
x = -log(1 - R²). On each of a few fixed ranges of x, that function is fitted at Chebyshev points
until the fit settles, and then stored as short parabolas, which cost a model only a look-up. A
range is solved when a model first falls into it, and is kept for later data of the same size.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from ipjax.models.linear.evidence import Evidence, evidence
from ipjax.numerics.tracing import Array, namespace

EDGES = np.array([0, 2, 6, 14, 30, 78])  # of the ranges of x; rounding hides any residual beyond the last
_CELLS = 32  # parabolas to a unit of x; they then err by less than the solver
_DEGREES = 8, 16, 32, 64  # each reuses the points of the one before
_TOLERANCE = 2e-4  # about the solver's own error
# The solver's error grows with q, and beyond 100 columns holding it to 0.001 would take ten times as long.
_SOLVER_TOLERANCE, _PER_COLUMN = 1e-3, 1.5e-5


class Cells(NamedTuple):
    """Arrays with a row for each q and a column for each cell. Parabolas have three, lowest power first."""

    log_bf10: Array
    slope: Array
    shrinkage: Array
    error: Array
    slope_error: Array

    def _place(self, q: Array, x: Array) -> tuple[Array, Array]:
        xp, count = namespace(self.error, q, x), self.error.shape[-1]
        position = x * _CELLS
        cell = xp.minimum(position, count - 1).astype(int)
        return q * count + cell, position - cell

    def log_bf10_at(self, q: Array, x: Array) -> Array:
        """NaN in a range that is not solved yet."""
        return _parabola(self.log_bf10, *self._place(q, x))

    def at(self, q: Array, x: Array) -> Evidence:
        index, t = self._place(q, x)
        return Evidence(
            log_bf10=_parabola(self.log_bf10, index, t),
            error=self.error.ravel()[index],
            slope=_parabola(self.slope, index, t),
            slope_error=self.slope_error.ravel()[index],
            shrinkage=_parabola(self.shrinkage, index, t),
        )


def _parabola(coefficients: Array, index: Array, t: Array) -> Array:
    constant, linear, square = (part.ravel()[index] for part in coefficients)
    return constant + t * (linear + t * square)


def _fitted(df: int, q: int, width: float, low: int, high: int) -> tuple[np.ndarray, np.ndarray, Evidence]:
    """Chebyshev series in log(1 + x) for the three smooth parts, their errors, and the values solved."""
    solved = np.empty((len(Evidence._fields), 0))
    for degree in _DEGREES:
        nodes = chebyshev.chebpts2(degree + 1)
        x = np.expm1(np.interp(nodes, (-1, 1), np.log1p([low, high])))
        earlier, solved = solved, np.empty((len(solved), degree + 1))
        new = slice(1, None, 2) if earlier.size else slice(None)
        solved[:, new] = evidence(df, q, -x[new], width, max(_SOLVER_TOLERANCE, _PER_COLUMN * q))
        if earlier.size:
            solved[:, ::2] = earlier
        found = Evidence(*solved)
        if not np.isfinite(solved).all():
            raise FloatingPointError(f"the evidence for {q} columns could not be computed with b = {width:g} s0")
        series = chebyshev.chebfit(
            nodes, np.c_[found.log_bf10 - (df - q - 1) / 2 * x, found.slope, found.shrinkage], degree
        )
        errors = np.abs(series[-2:]).sum(0)  # the terms fall geometrically, so the last two bound the rest
        if errors[0] <= max(_TOLERANCE, found.error.max()):
            break
    return series, errors, found


@functools.lru_cache(2048)
def _solved(df: int, q: int, width: float, low: int, high: int) -> Cells:
    """One range for one q."""
    series, errors, found = _fitted(df, q, width, low, high)
    x = low + (np.arange((high - low) * _CELLS) + np.array([[0], [0.5], [1], [0.2]])) / _CELLS
    values = chebyshev.chebval(np.interp(np.log1p(x), np.log1p([low, high]), (-1, 1)), series)
    values[0] += (df - q - 1) / 2 * x
    start, middle, end, probe = values.swapaxes(0, 1)
    parabolas = np.stack([start, 4 * middle - 3 * start - end, 2 * (start + end) - 4 * middle], 1)
    # A parabola through three points errs most near a fifth of the way.
    errors = errors[:, None] + np.abs(np.array([1, 0.2, 0.04]) @ parabolas - probe)
    log_bf10, slope, shrinkage = parabolas
    return Cells(log_bf10, slope, shrinkage, errors[0] + found.error.max(), errors[1] + found.slope_error.max())


class EvidenceTable:
    """For one size of data and one ball. With no `width`, every model has the evidence of the base."""

    def __init__(self, df: int, width: float | None, most_columns: int, largest_x: float) -> None:
        self.df, self.width = df, width
        self.edges = EDGES[: np.count_nonzero(largest_x + 1e-6 > EDGES) + 1]
        shape = most_columns + 1, self.edges[-1] * _CELLS
        self.cells = Cells._make([*np.zeros((3, 3, *shape)), *np.zeros((2, *shape))])
        if width is not None:
            self.cells.log_bf10[0, 1:] = np.nan

    def solve(self, q: np.ndarray, x: np.ndarray) -> None:
        """The ranges that hold these models, if they are not solved yet."""
        ranges = np.searchsorted(self.edges[1:-1], x, side="right")
        for key in np.unique(q * len(EDGES) + ranges):
            columns, place = divmod(int(key), len(EDGES))
            low, high = self.edges[place : place + 2].tolist()
            if np.isnan(self.cells.log_bf10[0, columns, low * _CELLS]):
                for whole, part in zip(self.cells, _solved(self.df, columns, self.width, low, high), strict=True):
                    whole[..., columns, low * _CELLS : high * _CELLS] = part

    def at(self, q: np.ndarray, x: np.ndarray) -> Evidence:
        found = self.cells.at(q, x)
        if (unsolved := np.isnan(found.log_bf10)).any():
            self.solve(q[unsolved], x[unsolved])
            return self.cells.at(q, x)
        return found
