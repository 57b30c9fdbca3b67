"""Concrete calls: one round of simulation and evaluation, for a group of rows."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ipjax.core.constraint import Frame
from ipjax.estimators import diagnostics
from ipjax.estimators.diagnostics import Outcome
from ipjax.estimators.method import CHAINLESS, Method
from ipjax.estimators.row import Bulk, Direction, Kernel, Row
from ipjax.estimators.stages import AVERAGES
from ipjax.estimators.sums import Sums
from ipjax.numerics.packing import Layout, pack, take
from ipjax.numerics.tracing import Array
from ipjax.run import budget, compiled, placement
from ipjax.run.budget import Goal, Schedule
from ipjax.run.compiled import Form, Setting
from ipjax.run.simulation import Simulation, Stage, Store, digest

_PIECES = 4  # of a lone row's integration, for threads to share


class Rows(NamedTuple):
    """A batch, flattened."""

    layout: Layout
    matrix: np.ndarray  # each line is a `Row`
    kernel_layout: Layout
    kernels: np.ndarray  # each line is a `Kernel`; a single line serves every row
    depths: np.ndarray
    bulk: Bulk  # by data set
    data_set: np.ndarray

    def take(self, index: Array) -> "Rows":
        kernels = self.kernels if len(self.kernels) == 1 else self.kernels[index]
        matrix, depths, data_set = take((self.matrix, self.depths, self.data_set), index)
        return self._replace(matrix=matrix, kernels=kernels, depths=depths, data_set=data_set)

    def kernel(self, index: int) -> Kernel:
        return self.kernel_layout.unpack(self.kernels[min(index, len(self.kernels) - 1)][None])


@dataclasses.dataclass
class Run:
    """What all the rows of one call share."""

    method: Method
    goal: Goal
    key: np.ndarray
    direction: Direction | None
    settles: bool  # whether the chain is known to have a stationary law
    store: Store
    progress: Callable[[str, int], Callable[[float], object]]

    @property
    def dtype(self) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(float)

    def _chain_direction(self, kernel: Kernel) -> Direction | None:
        """Where the standardised chain is the same for every box, only the evaluation needs differentiating."""
        if self.direction is None or self.method.estimator in AVERAGES:
            return self.direction
        moved = kernel.with_box(Frame(*np.array([0.0, 2.0] if self.direction == "b" else [1.0, 1.0])))
        same = all(np.all(a == b) for a, b in zip(jax.tree.leaves(moved), jax.tree.leaves(kernel), strict=True))
        return None if same else self.direction

    def simulation(self, kernel: Kernel, depth: float, plan: Schedule, row: Row | None, bulk: Bulk) -> Simulation:
        """`kernel` and `row` have a leading axis of one."""
        layout, packed = pack(Setting(kernel, np.array([depth], float), row))
        form = Form(self.method, layout, self._chain_direction(kernel))
        return Simulation(form, packed[0].astype(self.dtype), bulk, self.key, int(plan.burn_in), int(plan.middle))


def _between_halves(terms: np.ndarray) -> np.ndarray:
    """The integration's part of the variance of a contrast: a replicate's two halves share its table."""
    gaps = terms.sum(1).reshape(len(terms), -1, 4) @ np.array([1.0, -1, -1, 1])
    return (gaps * gaps).sum(1)


class Group:
    """Rows that are estimated together, and the distinct chains that they need."""

    def __init__(self, run: Run, rows: Rows) -> None:
        self.run, self.rows, self.count = run, rows, len(rows.matrix)
        self.averages, self.depth = run.method.estimator in AVERAGES, float(rows.depths.max())
        self.leaders, self.chain_of = np.zeros(1, int), np.zeros(self.count, int)
        if self.averages:
            self.leaders = self.chain_of = np.arange(self.count)
        elif len(rows.kernels) > 1 and run.method.estimator not in CHAINLESS:
            _, self.leaders, self.chain_of = np.unique(rows.kernels, axis=0, return_index=True, return_inverse=True)

    def _bulk(self, index: int) -> Bulk:
        return take(self.rows.bulk, self.rows.data_set[index])

    def simulate(self, plan: Schedule) -> list[Stage]:
        run, rows, stages = self.run, self.rows, []
        if run.method.estimator in CHAINLESS:
            return [Stage((None, None), (None, None), np.float64(1), np.float64(0))]
        report = run.progress("simulating", len(self.leaders))
        for index in self.leaders:
            data = (
                (rows.layout.unpack(rows.matrix[index][None]), self._bulk(index)) if self.averages else (None, Bulk())
            )
            simulation = run.simulation(rows.kernel(index), self.depth, plan, *data)
            stages.append(simulation.reach(int(plan.steps), run.store, report))
        return stages

    def _integrate(self, stages: list[Stage], plan: Schedule) -> np.ndarray:
        """Axes (fields, rows, pieces of the work, replicates, halves, models)."""
        run, form = self.run, Form(self.run.method, self.rows.layout, self.run.direction)
        blocks, nested = int(plan.blocks), int(plan.nested)
        pieces = min(blocks, _PIECES) if self.count < _PIECES else 1
        matrix, report = self.rows.matrix.astype(run.dtype), run.progress("integrating", pieces * self.count)

        def one(item: int) -> np.ndarray:
            index, piece = divmod(item, pieces)
            span = np.array([piece * blocks // pieces, (piece + 1) * blocks // pieces, nested], np.int32)
            table = stages[self.chain_of[index]].table
            sums = compiled.evaluate(form, matrix[index], self._bulk(index), table, run.key, span)
            report(1)
            return sums

        def name() -> str:
            return digest(matrix, self.rows.data_set, blocks, nested, [stage.table for stage in stages])

        found = run.store.remember(name, lambda: np.array(placement.each(one, range(pieces * self.count))))
        return found.astype(float).reshape(self.count, pieces, *found.shape[1:]).transpose(2, 0, 1, 3, 4, 5)

    def evaluate(self, plan: Schedule) -> tuple[Outcome, np.ndarray]:
        """The outcome, and the part of each row's variance, and of its slope's, that the integration adds."""
        stages, slopes, own = self.simulate(plan), None, np.zeros((2, self.count))
        if self.averages:
            sums, covered = Sums(*np.array([stage.state[0].total for stage in stages], float).swapaxes(0, 1)), 1
            if self.run.direction:
                slopes = np.array([stage.state[1].total.total for stage in stages], np.float64)  # type: ignore[union-attr]
        else:
            total, squares, largest, slope, flags = self._integrate(stages, plan)
            top = largest.max((1, 3), keepdims=True)
            weights = np.exp(total - top)
            mass, squares = weights.sum((1, 3)), np.exp(squares - 2 * top).sum((1, 3))
            top, covered = top[:, 0, :, 0], flags[:, 0, 0, 0, 0]
            sums = Sums(top + np.log(mass), 2 * top + np.log(squares), top)
            share = weights * (diagnostics.shares(sums.total)[0] / mass)[:, None, :, None]
            own[0] = _between_halves(share)
            if self.run.direction:
                slopes = (weights * slope).sum((1, 3)) / mass
                own[1] = _between_halves(share * (slope - (share * slope).sum((1, 2, 3), keepdims=True)))
        rhat, drift = np.array([stage[2:] for stage in stages])[self.chain_of].T
        return diagnostics.conclude(sums, slopes, rhat, drift, covered, budget.effort(self.run.method, plan)), own
