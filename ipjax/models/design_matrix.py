"""A design matrix, checked and reduced to an orthogonal basis of its column space."""

from typing import Any, NamedTuple

import numpy as np

from ipjax.numerics.tracing import as_real, is_traced

MOST_COLUMNS = 30
MOST_ROWS = 10**6
_COLLINEAR = 1e-9  # a column's distance from a span, relative to its length


class DesignMatrix(NamedTuple):
    names: tuple[str, ...]
    values: np.ndarray
    basis: np.ndarray  # orthogonal columns of mean square 1; the first is constant if there is an intercept
    to_coefficients: np.ndarray  # from coordinates in the basis
    has_intercept: bool  # the span holds the constant, whether or not a column does

    @property
    def rank(self) -> int:
        return len(self.names)

    def spans(self, other: "DesignMatrix") -> bool:
        left = other.basis - self.basis @ (self.basis.T @ other.basis) / len(self.basis)
        return bool(np.all((left**2).mean(0) < (100 * _COLLINEAR) ** 2))


def _checked(design: Any, role: str) -> tuple[tuple[str, ...], np.ndarray]:
    values = as_real(design, role)
    if is_traced(values):
        raise ValueError(f"{role} must be concrete: build the problem outside jit, vmap and grad")
    values = np.array(values[:, None] if np.ndim(values) == 1 else values)
    if values.ndim != 2:
        raise ValueError(f"{role} must be a matrix with a row for each observation, not of shape {values.shape}")
    rows, columns = values.shape
    if columns > MOST_COLUMNS or rows > MOST_ROWS:
        raise ValueError(
            f"{role} has {rows:,} rows and {columns} columns, and the limits are {MOST_ROWS:,} and {MOST_COLUMNS}"
        )
    if rows <= columns:
        raise ValueError(f"too few rows: {role} has {columns} columns, so it needs {columns + 1} rows, but has {rows}")
    names = tuple(map(str, getattr(design, "columns", ())))
    if len(set(names)) != columns:
        names = tuple(f"column {j}" for j in range(columns))
    for j in np.flatnonzero(~np.isfinite(values).all(0)):
        raise ValueError(f"{role} holds missing or infinite values in {names[j]!r}")
    for j in np.flatnonzero(~values.any(0)):
        raise ValueError(f"{role} has collinear columns: {names[j]!r} is zero in every row")
    return names, values


def design_matrix(design: Any, role: str) -> DesignMatrix:
    """From an array or a data frame, whose column names are kept. `role` names it in errors."""
    names, values = _checked(design, role)
    units = np.abs(values).max(0)
    q, r = np.linalg.qr(values / units)
    for j in np.flatnonzero(np.abs(np.diag(r)) < _COLLINEAR * np.linalg.norm(r, axis=0)):
        weights = np.abs(np.linalg.solve(r[:j, :j], r[:j, j]))
        others = ", ".join(repr(names[i]) for i in np.flatnonzero(weights > 1e-7 * weights.max()))
        raise ValueError(f"{role} has collinear columns: {names[j]!r} is a linear combination of {others}")

    constant, turn = q.sum(0), np.eye(len(names)) * len(q) ** 0.5
    has_intercept = bool(np.mean((q @ constant - 1) ** 2) < (_COLLINEAR / 10) ** 2)
    if has_intercept:
        turn = np.linalg.qr(constant[:, None], mode="complete")[0] * len(q) ** 0.5
        turn[:, 0] = constant
    basis = q @ turn
    basis[:, : int(has_intercept)] = 1
    return DesignMatrix(names, values, basis, np.linalg.solve(r, turn) / units[:, None], has_intercept)
