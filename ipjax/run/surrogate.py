"""Large batches by interpolation.

What is simulated is only a moderate correction to the log Bayes factor, and it is smooth in the few numbers that
describe a row. So where a batch varies in at most three of them, the correction is estimated at Chebyshev nodes and
interpolated, replicate by replicate. The interpolation's error is measured and added to the standard error, and a
region where it is not small is cut in two.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np
from numpy.polynomial import chebyshev

from ipjax.estimators.diagnostics import Estimate, Outcome
from ipjax.estimators.row import Kernel, Row
from ipjax.numerics.packing import pack, take
from ipjax.quality import Diagnostics, spread_se
from ipjax.run import adaptive, budget
from ipjax.run.groups import Rows, Run

_LEAST_ROWS = 24
_LOCATIONS = {"mean", "center", "origin", "means", "loc"}  # every other number of a row is positive
_ROWS_AT_ONCE = 2**14
_WIDE = 4.0  # a span of one coordinate, beyond which it is checked for gaps


class _Coordinates(NamedTuple):
    """Coordinates in which rows vary smoothly: asinh of locations, and logs of the rest."""

    locations: np.ndarray
    widths: np.ndarray  # the box's width is taken relative to its distance, which is constant under the default rule
    origin: int
    free: np.ndarray  # columns that do not follow from the shared kernel

    @staticmethod
    def of(rows: Rows) -> "_Coordinates":
        indices = rows.layout.unpack(np.arange(rows.matrix.shape[1]))
        names = np.empty(rows.matrix.shape[1], object)
        for path, columns in jax.tree.leaves_with_path(indices):
            names[columns] = path[-1].name
        free = np.ones(len(names), bool)
        if len(rows.kernels) == 1:
            free[np.array(jax.tree.leaves(indices[:2]), int)] = False
        # In a sweep of centres it is the width itself that is constant.
        widths = np.isin(names, ["b", "unit"]) & (np.ptp(rows.matrix[:, int(indices.box.unit)]) > 0)
        return _Coordinates(np.isin(names, list(_LOCATIONS)), widths, int(indices.box.origin), free)

    def _distance(self, matrix: np.ndarray) -> np.ndarray:
        return np.hypot(1, matrix[:, self.origin, None])

    def coordinates(self, matrix: np.ndarray) -> np.ndarray:
        result = np.zeros_like(matrix)
        for column in np.flatnonzero(self.free):
            values = matrix[:, column] / (self._distance(matrix)[:, 0] if self.widths[column] else 1)
            result[:, column] = np.arcsinh(values) if self.locations[column] else np.log(values)
        return result

    def rows_at(self, coordinates: np.ndarray, like: Rows) -> Rows:
        matrix = np.where(self.locations, np.sinh(coordinates), np.exp(coordinates))
        row: Row = like.layout.unpack(matrix * np.where(self.widths, self._distance(matrix), 1))
        kernels, ones = like.kernels, np.ones(len(matrix))
        if len(kernels) == 1:
            kernel = like.kernel_layout.unpack(np.repeat(kernels, len(matrix), 0))
            pair, constraint = kernel.in_frame(row.box.inverse())
            row = row._replace(pair=pair, constraint=constraint)
        else:
            kernel = Kernel(row.pair, row.constraint).in_frame(row.box)
            kernels = pack(jax.tree.map(lambda leaf: leaf * ones, kernel))[1]
        matrix = pack(jax.tree.map(lambda leaf: leaf if np.ndim(leaf) else leaf * ones, row))[1]
        return like._replace(
            matrix=matrix,
            kernels=kernels,
            depths=like.depths.max() * ones,
            data_set=like.data_set[0] * ones.astype(int),
        )


def _axes(coordinates: np.ndarray) -> list[list[int]]:
    """The columns that vary, with those that move in step grouped together."""
    axes: list[list[int]] = []
    for column in np.flatnonzero(np.ptp(coordinates, axis=0) > 1e-9).tolist():
        twin = next((axis for axis in axes if np.ptp(coordinates[:, axis[0]] - coordinates[:, column]) < 1e-9), None)
        if twin is None:
            axes.append([column])
        else:
            twin.append(column)
    return axes


def _interpolate(estimate: Estimate, inverses: list[np.ndarray], positions: np.ndarray) -> tuple[Estimate, np.ndarray]:
    """The estimate at positions in [-1, 1], and the error along each axis, from the last two coefficients."""
    sizes = [len(inverse) for inverse in inverses]
    coefficients = functools.reduce(np.kron, inverses) @ np.column_stack([estimate.value, estimate.deviations])
    # Noise that is not smooth shows in the replicates too, so it is in the standard error already.
    signal = np.maximum(np.abs(coefficients[:, 0]) - 2 * spread_se(coefficients[:, 1:]), 0).reshape(sizes)
    errors = np.array([np.moveaxis(signal, axis, 0)[-2:].sum() for axis in range(len(sizes))])
    value, deviations = np.empty(len(positions)), np.empty((len(positions), coefficients.shape[1] - 1), np.float32)
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        bases = [chebyshev.chebvander(column, size - 1) for column, size in zip(positions[part].T, sizes, strict=True)]
        values = functools.reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), bases) @ coefficients
        value[part], deviations[part] = values[:, 0], values[:, 1:]
    return Estimate(value, deviations, np.full(len(value), errors.sum())), errors


def estimate(run: Run, rows: Rows, share: float = 1.0) -> Outcome:
    count = len(rows.matrix)
    raw = any(part is not None for part in rows.bulk) and np.ptp(rows.data_set) > 0
    # A fixed amount of work must give the same numbers as the same call under a trace.
    if count < _LEAST_ROWS or raw or run.goal.steps is not None or run.method.estimator == "ergodic":
        return adaptive.estimate(run, rows, share)
    chart = _Coordinates.of(rows)
    coordinates = chart.coordinates(rows.matrix)
    if not np.isfinite(coordinates).all():  # a model has a signed number that `_LOCATIONS` does not name
        return adaptive.estimate(run, rows, share)
    axes = _axes(coordinates)
    if not axes:
        return take(adaptive.estimate(run, rows.take(np.zeros(1, int)), share), np.zeros(count, int))
    leading = coordinates[:, [axis[0] for axis in axes]]
    low, spans = leading.min(0), np.ptp(leading, axis=0)
    for column, first, span in zip(leading.T, low, spans, strict=True):
        # A few far rows would spread the nodes over empty space, and make every row pay for their deep chain.
        if span > _WIDE and len(axes) <= 3 and np.count_nonzero(np.histogram(column, 8)[0]) <= 4:
            return _in_halves(run, rows, share, column > first + span / 2)
    sizes = np.clip(np.ceil(5 + 4.5 * spans), 6, 33 // len(axes) + 1).astype(int)
    if len(axes) > 3 or 1.5 * sizes.prod(dtype=float) > count:
        return adaptive.estimate(run, rows, share)

    knots = [chebyshev.chebpts2(size) for size in sizes]
    nodes = np.repeat(coordinates[:1], sizes.prod(), 0)
    for axis, grid, first, span in zip(axes, np.meshgrid(*knots, indexing="ij"), low, spans, strict=True):
        nodes[:, axis] += (first + span * (grid.ravel() + 1) / 2 - coordinates[0, axis[0]])[:, None]
    positions = 2 * (leading - low) / spans - 1
    del coordinates, leading
    # Interpolation adds a little error, and can raise the noise between nodes.
    tighter = run.goal._replace(se=0.9 * run.goal.se)
    at_nodes = adaptive.estimate(dataclasses.replace(run, goal=tighter), chart.rows_at(nodes, rows), share)

    inverses = [np.linalg.inv(chebyshev.chebvander(points, len(points) - 1)) for points in knots]
    log_ratio, errors = _interpolate(at_nodes.log_ratio, inverses, positions)
    slope, allowed = None, max(run.goal.se, 0 if run.goal.insist else np.median(at_nodes.log_ratio.se))
    if at_nodes.slope is not None:
        slope, slope_errors = _interpolate(at_nodes.slope, inverses, positions)
        errors = np.maximum(errors, slope_errors / budget.SLOPE_FACTOR)
    sound = at_nodes.diagnostics.settled & at_nodes.diagnostics.well_weighted
    overshoots = run.goal.insist and log_ratio.se.max() > run.goal.se
    if errors.sum() <= 0.3 * allowed and sound.all() and not overshoots:
        return Outcome(log_ratio, slope, *_worst(at_nodes, count))
    if not at_nodes.diagnostics.settled.any() and np.isfinite(errors).all():
        return Outcome(log_ratio, slope, *_worst(at_nodes, count))

    upper = positions[:, np.argmax(errors if sound.all() else spans)] > 0
    del log_ratio, slope, positions
    return _in_halves(run, rows, share, upper)


def _in_halves(run: Run, rows: Rows, share: float, upper: np.ndarray) -> Outcome:
    halves = [np.flatnonzero(~upper), np.flatnonzero(upper)]
    return adaptive.in_order([estimate(run, rows.take(half), share / 2) for half in halves], halves)


def _worst(outcome: Outcome, count: int) -> tuple:
    """Every row leans on every node, so each takes the worst node's diagnostics."""
    rhat, drift, ess, tail_weight, replicates, unresolved = outcome.diagnostics
    worst = Diagnostics(rhat.max(), drift.max(), ess.min(), tail_weight.max(), replicates.min(), unresolved.max())
    return jax.tree.map(lambda value: np.broadcast_to(value, count), (worst, jax.tree.map(np.max, outcome.effort)))
