"""Interpolation among a batch's own rows, where they share a table but a product grid would have too many nodes.

Missing values, for one, give each group's size an axis. Leja points are added until the polynomial predicts the newest
of them, and that error joins the standard error. These nodes get the coarsest integration. The gap between it and the
full one has mean zero, so it may be interpolated from fewer nodes: what remains of it shows in the replicates.
"""

from collections.abc import Callable

import jax
import numpy as np

from ipjax.estimators.diagnostics import Estimate, Outcome
from ipjax.numerics.leja import LejaBasis
from ipjax.run.coordinates import Coordinates
from ipjax.run.interpolation import TOLERATED, with_worst_checks
from ipjax.run.job import Rows

_LEAST_ROWS = 200
_MOST_NODES = 800  # the algebra grows as their square
_MOST_HELD = 2**25  # values of the basis, 256 MB
_LEAST_TESTED = 6  # new nodes in a round

Evaluate = Callable[[list[int]], Outcome]  # some rows


def basis_for(rows: Rows) -> LejaBasis | None:
    """None if the rows are too few to repay it, too many to hold it, or all alike."""
    count = len(rows.matrix)
    capacity = min(count // 3, _MOST_NODES, _MOST_HELD // count)
    if count < _LEAST_ROWS or capacity < _LEAST_ROWS // 3:
        return None
    values = Coordinates.of(rows).of_rows(rows.matrix, by_size=False)
    axes: list[np.ndarray] = []
    for value in values:
        if np.ptp(value) > 1e-9 and not any(np.ptp(value - axis) <= 1e-9 for axis in axes):
            axes.append(value)
    # Few of the terms of high degree matter, but those up to the third nearly all do.
    affordable = 0 < len(axes) * (len(axes) + 1) * (len(axes) + 2) / 6 < capacity
    return LejaBasis(np.array(axes), capacity) if affordable and np.isfinite(axes).all() else None


def _stacked(outcome: Outcome) -> np.ndarray:
    """Shape (value and replicates, rows)."""
    return np.vstack([outcome.log_ratio.value, outcome.log_ratio.deviations.T])


def _is_sound(outcome: Outcome) -> bool:
    checks = outcome.diagnostics
    return bool((checks.settled & checks.well_weighted & np.isfinite(outcome.log_ratio.value)).all())


def _coarse_nodes(basis: LejaBasis, coarsely: Evaluate, tolerance: float) -> tuple[np.ndarray, float] | None:
    """The values at every node, and the largest error at the last round's, as the earlier nodes predicted them."""
    values, error = None, np.inf
    while new := basis.nodes[0 if values is None else values.shape[1] :]:
        if not _is_sound(outcome := coarsely(new)):
            return None
        if values is not None:
            error = abs(basis.interpolant(values[0], new) - outcome.log_ratio.value).max()
        values = _stacked(outcome) if values is None else np.hstack([values, _stacked(outcome)])
        if error <= tolerance:
            return values, error
        basis.refine(values[0], tolerance, max(_LEAST_TESTED, len(basis.nodes) // 8))
    return None


def interpolate(basis: LejaBasis, first: Outcome, coarsely: Evaluate, fully: Evaluate, se: float) -> Outcome | None:
    """`first` is the full estimate at the basis's nodes so far. None if a node is unsound, or the nodes run out."""
    se = max(se, np.median(first.log_ratio.se))  # the budget may not reach the target
    if not _is_sound(first) or (found := _coarse_nodes(basis, coarsely, TOLERATED * se)) is None:
        return None
    (coarse, error), full = found, first
    while True:
        count = len(full.log_ratio.value)
        at_nodes = coarse + basis.interpolant(_stacked(full) - coarse[:, :count], basis.nodes)
        values = basis.interpolant(at_nodes)
        log_ratio = Estimate(values[0], values[1:].T.astype(np.float32), np.full(values.shape[1], error))
        # Once the rows that fall short are this few, it is cheaper to estimate them by themselves.
        if np.count_nonzero(log_ratio.se > se) <= count or count == len(basis.nodes):
            return with_worst_checks(log_ratio, None, full)
        if not _is_sound(further := fully(basis.nodes[count : 2 * count])):
            return None
        full = jax.tree.map(lambda *parts: np.concatenate(parts), full, further)
