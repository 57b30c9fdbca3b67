"""Large batches by interpolation, in a trace or outside one.

What is simulated is only a moderate correction to the log Bayes factor, and it is smooth in the few numbers that
describe a row. So where a batch varies in few of them, the correction is estimated at Chebyshev nodes and
interpolated, replicate by replicate. The interpolation's error is measured and added to the standard error.
"""

from typing import NamedTuple

import jax
import numpy as np

from ipjax.estimators.base import Estimator
from ipjax.estimators.diagnostics import Estimate, Outcome
from ipjax.estimators.goal import SLOPE_FACTOR, Goal
from ipjax.numerics.chebyshev import ChebyshevGrid
from ipjax.numerics.tracing import Array, is_traced, namespace
from ipjax.quality import spread_se
from ipjax.run.coordinates import Coordinates
from ipjax.run.job import Rows

_LEAST_ROWS = 24
_WIDE = 4.0  # a span of one coordinate, beyond which it is checked for gaps
_LEAST_POINTS = 6  # on an axis
_MOST_POINTS = 33  # shared among the axes
TOLERATED = 0.3  # of the standard error, which that raises by 4%


def may_serve(estimator: Estimator, goal: Goal, rows: Rows, count: int) -> bool:
    """A fixed amount of work means plain chains for every row, and raw data are more than a few numbers."""
    if count < _LEAST_ROWS or goal.steps is not None or not estimator.corrects_default:
        return False
    arrays = jax.tree.leaves(rows.arrays)
    return not arrays or len(arrays[0]) == 1 or (not is_traced(rows.data_set) and np.ptp(rows.data_set) == 0)


def with_worst_checks(log_ratio: Estimate, slope: Estimate | None, at_nodes: Outcome) -> Outcome:
    """Every row leans on every node, so each takes the worst node's diagnostics."""
    xp = namespace(log_ratio, at_nodes)
    worst = at_nodes.diagnostics.worst(), jax.tree.map(xp.max, at_nodes.effort)
    return Outcome(log_ratio, slope, *jax.tree.map(lambda value: xp.broadcast_to(value, len(log_ratio.value)), worst))


class Interpolated(NamedTuple):
    outcome: Outcome
    errors: Array  # along each axis
    sound: Array  # every node passed its diagnostics
    accurate: Array  # and the errors are small


class Design(NamedTuple):
    """The nodes for a batch. Coordinates that move in step share an axis."""

    rows: Rows
    coordinates: Coordinates
    corner: Array  # the coordinates at the low end of every axis
    directions: Array  # (axes, coordinates): 1 for those that move along each
    spans: Array
    positions: Array  # (rows, axes), in [-1, 1]
    covers_rows: Array  # the rows vary along these axes alone
    grid: ChebyshevGrid

    @staticmethod
    def of(rows: Rows, most_axes: int, affordable: float = np.inf) -> "Design":
        """A trace always has `most_axes`, of which some may have no span and so a single point.

        Where few nodes are `affordable`, each axis gets fewer. Any error that this adds is measured.
        """
        coordinates = Coordinates.of(rows)
        values = coordinates.of_rows(rows.matrix)
        xp, tolerance = namespace(values), 1e-9 if values.dtype == np.float64 else 1e-5  # rounding, with a margin
        unexplained, directions = ~(xp.ptp(values, axis=1) <= tolerance), []
        leading: list[Array] = []
        while len(leading) < most_axes and (xp is not np or unexplained.any()):
            leading.append(values[xp.argmax(unexplained)] * unexplained.any())
            directions.append(unexplained & (xp.ptp(values - leading[-1], axis=1) <= tolerance))
            unexplained = unexplained & ~directions[-1]
        along = xp.asarray(leading).reshape(len(leading), values.shape[1])
        moves = 1.0 * xp.asarray(directions).reshape(len(leading), len(values))
        low, spans, axes = along.min(1), xp.ptp(along, axis=1), max(len(leading), 1)
        most = int(np.clip(affordable ** (1 / axes), _LEAST_POINTS, _MOST_POINTS // axes + 1))
        sizes = xp.where(spans > 0, xp.clip(xp.ceil(5 + 4.5 * spans), _LEAST_POINTS, most), 1).astype(int)
        grid = ChebyshevGrid(sizes, tuple(sizes.tolist()) if xp is np else (most,) * most_axes)
        positions = 2 * (along.T - low) / xp.where(spans > 0, spans, 1) - 1
        corner = values[:, 0] + (low - along[:, 0]) @ moves
        return Design(rows, coordinates, corner, moves, spans, positions, ~unexplained.any(), grid)

    def pays(self) -> Array:
        return self.covers_rows & (1.5 * self.grid.sizes.prod() <= len(self.positions))

    def beyond_gap(self) -> np.ndarray | None:
        """A few far rows would spread the nodes over empty space, and make every row pay for their deep chain."""
        for position, span in zip(self.positions.T, self.spans, strict=True):
            if span > _WIDE and np.count_nonzero(np.histogram(position, 8)[0]) <= 4:
                return position > 0
        return None

    def nodes(self) -> Rows:
        offsets = (self.grid.nodes() + 1) / 2 * self.spans
        return self.coordinates.rows_at(self.corner + offsets @ self.directions, self.rows)

    def _interpolated(self, estimate: Estimate) -> tuple[Estimate, Array]:
        xp = namespace(estimate)
        coefficients = self.grid.coefficients(xp.column_stack([estimate.value, estimate.deviations]))
        # Noise that is not smooth shows in the replicates too, so it is in the standard error already.
        errors = self.grid.tails(xp.maximum(abs(coefficients[:, 0]) - 2 * spread_se(coefficients[:, 1:]), 0))
        values = self.grid.values(coefficients, self.positions)
        return Estimate(
            values[:, 0].copy(), values[:, 1:].astype(np.float32), xp.full(len(values), errors.sum())
        ), errors

    def interpolate(self, at_nodes: Outcome, goal: Goal) -> Interpolated:
        xp, used = namespace(at_nodes), self.grid.used
        at_nodes = jax.tree.map(lambda leaf: xp.where(used, leaf.T, leaf[0][..., None]).T, at_nodes)
        (log_ratio, errors), slope = self._interpolated(at_nodes.log_ratio), None
        if at_nodes.slope is not None:
            slope, slope_errors = self._interpolated(at_nodes.slope)
            errors = xp.maximum(errors, slope_errors / SLOPE_FACTOR)
        worst = at_nodes.diagnostics.worst()
        sound = worst.settled & worst.well_weighted
        allowed = goal.se if goal.insist else xp.maximum(goal.se, xp.median(at_nodes.log_ratio.se))
        accurate = sound & (errors.sum() <= TOLERATED * allowed)
        return Interpolated(with_worst_checks(log_ratio, slope, at_nodes), errors, sound, accurate)
