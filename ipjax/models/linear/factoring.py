"""The columns of two designs, factored together as Q R in float64.

Where both designs have a constant column, the first row is subtracted from the others before
factoring and restored in R afterwards. That keeps the digits of columns far from zero, such as
powers of a year.
"""

from typing import Any, NamedTuple

import numpy as np

from ipjax.data import root_mean_square
from ipjax.models.linear import polynomials
from ipjax.models.linear.polynomials import Polynomial
from ipjax.numerics.tracing import as_real, is_traced

MOST_COLUMNS = 10_000  # whose triangular factor takes 0.8 GB
ROLES = "null", "alternative"
_EPS = np.finfo(float).eps


class Factored(NamedTuple):
    """R has the shared columns first, then the null's own, then the alternative's own."""

    triangle: np.ndarray
    noise: np.ndarray  # of each column: the length that its rounding and that of the factoring may have
    names: tuple[tuple[str, ...], tuple[str, ...]]  # each design's columns, in the user's order
    places: tuple[np.ndarray, np.ndarray]  # and which columns of R they are
    rows: int
    absorbed: int = 0  # shared columns that R does not hold
    polynomials: tuple[list[Polynomial], list[Polynomial]] = ([], [])  # whose powers were recentred

    @property
    def shared(self) -> int:
        return len(np.intersect1d(*self.places, assume_unique=True))


def check_size(rows: int, columns: int, role: str) -> None:
    if rows <= columns:
        raise ValueError(
            f"too few rows: the {role} design has {columns} columns, so it needs {columns + 1} rows, but has {rows}"
        )


def check_width(columns: int, role: str) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"the {role} design has {columns:,} columns, and the limit is {MOST_COLUMNS:,}")


def as_design(design: Any, role: str) -> tuple[tuple[str, ...], np.ndarray]:
    """The names and values of an array or a data frame."""
    values = as_real(design, f"the {role} design")
    if is_traced(values):
        raise ValueError(f"the {role} design must be concrete: build the problem outside jit, vmap and grad")
    values = values[:, None] if np.ndim(values) == 1 else values
    if np.ndim(values) != 2:
        raise ValueError(
            f"the {role} design must be a matrix with a row for each observation, not of shape {np.shape(values)}"
        )
    check_width(values.shape[1], role)
    names = tuple(map(str, getattr(design, "columns", ())))
    if len(set(names)) != values.shape[1]:
        names = tuple(f"column {j}" for j in range(values.shape[1]))
    return names, values


def finite_ranges(names: tuple[str, ...], values: np.ndarray, role: str) -> tuple[np.ndarray, np.ndarray]:
    low, high = values.min(0), values.max(0)
    for j in np.flatnonzero(~(np.isfinite(low) & np.isfinite(high))):
        raise ValueError(f"the {role} design holds missing or infinite values in {names[j]!r}")
    return low, high


def places_of(twins: dict[int, int], counts: list[int], first: int | None) -> tuple[np.ndarray, np.ndarray]:
    """`twins` maps the null's shared columns to the alternative's. `first` is the null's constant, if it is one."""
    shared = sorted(twins, key=lambda j: j != first)
    places, start = [], len(shared)
    for count, common in zip(counts, (shared, [twins[j] for j in shared]), strict=True):
        place = np.full(count, -1)
        place[common] = np.arange(len(shared))
        place[place < 0] = start + np.arange(count - len(shared))
        places.append(place)
        start += count - len(shared)
    return places[0], places[1]


def sample_of(rows: int) -> slice:
    """A few hundred rows, which suffice to rule most things out."""
    return slice(0, rows, rows // 256 + 1)


def _twins(null: np.ndarray, alternative: np.ndarray) -> dict[int, int]:
    """Equal columns. One that is missed costs only time, as the column spaces are intersected afterwards."""
    index = {hash(column.tobytes()): k for k, column in reversed(list(enumerate(alternative.T)))}
    matches = ((j, index.pop(hash(column.tobytes()), None)) for j, column in enumerate(null.T))
    return {j: k for j, k in matches if k is not None and np.array_equal(null[:, j], alternative[:, k])}


def lengths_of(columns: np.ndarray) -> np.ndarray:
    return root_mean_square(columns.T) * len(columns) ** 0.5 if columns.size else np.zeros(columns.shape[1])


def restored(shifted: np.ndarray, offsets: np.ndarray | None, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """R and its noise. `offsets` are the multiples of the first column that were subtracted from each."""
    # Householder's error, in roundings: exactly collinear indicators on up to 1e7 rows left under a tenth of this.
    factoring = (20 + rows**0.5 / 4) * lengths_of(shifted)
    if offsets is not None:
        factoring[0] = 0
        shifted[0] += shifted[0, 0] * offsets
    return shifted, _EPS * (2 * lengths_of(shifted) + factoring)


def factor(null: Any, alternative: Any, root_weights: np.ndarray | None) -> tuple[Factored, np.ndarray, float]:
    """Of designs from `as_design`. Also Q, and the first coordinate of a column of ones, or 0 if none is shared."""
    from scipy import linalg

    (null_names, first), (alternative_names, second) = null, alternative
    rows = len(first) if root_weights is None else int(np.count_nonzero(root_weights))
    for role, values in zip(ROLES, (first, second), strict=True):
        check_size(rows, values.shape[1], role)
    low, high = finite_ranges(null_names, first, "null")
    finite_ranges(alternative_names, second, "alternative")
    sample = sample_of(len(first))
    found = (
        polynomials.find(first[sample], lambda: [first]),
        polynomials.find(second[sample], lambda: [second]),
    )
    first, second = polynomials.recentred(first, found[0]), polynomials.recentred(second, found[1])
    twins = _twins(first, second)
    constant = next((j for j in twins if low[j] == high[j] != 0), None)
    places = places_of(twins, [first.shape[1], second.shape[1]], constant)

    columns = np.empty((len(first), first.shape[1] + second.shape[1] - len(twins)), order="F")
    columns[:, places[0]], columns[:, places[1]] = first, second
    offsets = None
    if constant is not None:
        offsets = np.append(0, columns[0, 1:]) / low[constant]
        columns[:, 1:] -= columns[0, 1:].copy()
    if root_weights is not None:
        columns *= root_weights[:, None]
    basis, triangle = linalg.qr(columns, overwrite_a=True, mode="economic", check_finite=False)
    ones = 0.0 if constant is None else triangle[0, 0] / low[constant]
    triangle, noise = restored(triangle, offsets, rows)
    return Factored(triangle, noise, (null_names, alternative_names), places, rows, 0, found), basis, ones
