"""Concrete calls: simulate, check the burn-in, evaluate, and add work until the standard error is reached."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ipjax.constraints import Frame
from ipjax.estimators import budget, compiled, diagnostics, placement
from ipjax.estimators.budget import Goal, Schedule
from ipjax.estimators.compiled import Form, Setting
from ipjax.estimators.diagnostics import Outcome
from ipjax.estimators.ensemble import BLOCK
from ipjax.estimators.row import Bulk, Direction, Kernel, Row
from ipjax.estimators.simulation import Simulation, Stage, Store, digest
from ipjax.estimators.stages import AVERAGES, POINTS, Method
from ipjax.estimators.sums import Sums
from ipjax.numerics.packing import Layout, concatenate, pack, take
from ipjax.numerics.tracing import Array
from ipjax.quality import LARGEST_SE, Effort, spread_se

_CHUNK = 256  # rows that share one schedule
_MARGIN = 0.85  # aim this far below the target's variance, so that one more round usually suffices
_LONGEST_LEAP = 30  # a rough estimate of the error should not commit more work than this factor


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
        return self._replace(
            matrix=self.matrix[index], kernels=kernels, depths=self.depths[index], data_set=self.data_set[index]
        )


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

    def aiming_at(self, goal: Goal) -> "Run":
        return dataclasses.replace(self, goal=goal)


def _chain_direction(run: Run, kernel: Kernel) -> Direction | None:
    """Where the standardised chain is the same for every box, only the evaluation needs differentiating."""
    if run.direction is None or run.method.estimator in AVERAGES:
        return run.direction
    origin, unit = (np.float64(value) for value in ((0, 2) if run.direction == "b" else (1, 1)))
    moved = kernel.with_box(Frame(origin, unit))
    same = all(np.all(a == b) for a, b in zip(jax.tree.leaves(moved), jax.tree.leaves(kernel), strict=True))
    return None if same else run.direction


def simulation_for(run: Run, kernel: Kernel, depth: float, row: Row | None, bulk: Bulk, plan: Schedule) -> Simulation:
    """`kernel` and `row` have a leading axis of one."""
    layout, packed = pack(Setting(kernel, np.array([depth], float), row))
    form = Form(run.method, layout, _chain_direction(run, kernel))
    dtype = jax.dtypes.canonicalize_dtype(float)
    return Simulation(form, packed[0].astype(dtype), bulk, run.key, int(plan.burn_in), int(plan.middle))


class _Group:
    """Rows that are estimated together, and the distinct chains that they need."""

    def __init__(self, run: Run, rows: Rows) -> None:
        self.run, self.rows, self.count = run, rows, len(rows.matrix)
        self.averages, self.depth = run.method.estimator in AVERAGES, float(rows.depths.max())
        self.first, self.chain_of = np.zeros(1, int), np.zeros(self.count, int)
        if self.averages:
            self.first = self.chain_of = np.arange(self.count)
        elif len(rows.kernels) > 1 and run.method.estimator == "two-sided":
            _, self.first, self.chain_of = np.unique(rows.kernels, axis=0, return_index=True, return_inverse=True)

    def _bulk(self, index: int) -> Bulk:
        return take(self.rows.bulk, self.rows.data_set[index])

    def simulate(self, plan: Schedule) -> list[Stage]:
        if self.run.method.estimator == "closed-form":
            return [Stage((None, None), (None, None), np.float64(1), np.float64(0))]
        run, rows, stages = self.run, self.rows, []
        report = run.progress("simulating", len(self.first))
        for index in self.first:
            kernel = rows.kernel_layout.unpack(rows.kernels[min(index, len(rows.kernels) - 1)][None])
            row, bulk = (
                (rows.layout.unpack(rows.matrix[index][None]), self._bulk(index)) if self.averages else (None, Bulk())
            )
            stages.append(
                simulation_for(run, kernel, self.depth, row, bulk, plan).reach(int(plan.steps), run.store, report)
            )
        return stages

    def _integrate(self, stages: list[Stage], blocks: int) -> np.ndarray:
        run, form = self.run, Form(self.run.method, self.rows.layout, self.run.direction)
        matrix = self.rows.matrix.astype(jax.dtypes.canonicalize_dtype(float))
        report = run.progress("integrating", 2 * self.count)

        def one(item: int) -> np.ndarray:
            index, half = divmod(item, 2)
            table, effort = stages[self.chain_of[index]].table, np.array([half, blocks], np.int32)
            sums = compiled.evaluate(form, matrix[index], self._bulk(index), table, run.key, effort)
            report(1)
            return sums

        def name() -> str:
            return digest(matrix, self.rows.data_set, blocks, [stage.table for stage in stages])

        halves = run.store.remember(name, lambda: np.array(placement.each(one, range(2 * self.count))))
        return halves.astype(float).reshape(self.count, 2, *halves.shape[1:])

    def evaluate(self, stages: list[Stage], plan: Schedule) -> tuple[Outcome, np.ndarray]:
        """The outcome, and the part of each row's variance, and its slope's, that the integration adds."""
        method, slopes, own = self.run.method, None, np.zeros((2, self.count))
        if self.averages:
            sums, covered = Sums(*np.array([stage.state[0].total for stage in stages], float).swapaxes(0, 1)), 1
            if self.run.direction:
                slopes = np.array([stage.state[1].total.total for stage in stages], float)
        else:
            total, squares, largest, slope, flags = np.moveaxis(self._integrate(stages, int(plan.blocks)), 2, 0)
            sums = Sums(np.logaddexp.reduce(total, 1), np.logaddexp.reduce(squares, 1), largest.max(1))
            covered, share = flags[:, 0, 0, 0], np.exp(total - diagnostics.shares(sums.total)[1][:, None, None])
            parts = [share]
            if self.run.direction:
                slopes = (np.exp(total - sums.total[:, None]) * slope).sum(1)
                parts.append(share * (slope - (share * slope).sum((1, 2), keepdims=True)))
            for which, part in enumerate(parts):
                own[which] = (np.diff(np.diff(part, axis=1), axis=3) ** 2).sum((1, 2, 3))
        rhat, drift = np.array([stage[2:] for stage in stages])[self.chain_of].T
        chained, points = method.estimator != "closed-form", 2 * POINTS * method.replicates * (not self.averages)
        effort = Effort(
            chained * method.replicates * method.lanes,
            chained * plan.steps,
            chained * plan.burn_in,
            points * plan.blocks,
        )
        return diagnostics.conclude(sums, slopes, rhat, drift, covered, effort), own


def first_plan(method: Method, goal: Goal, depth: float) -> Schedule:
    burn_in = int(budget.first_burn_in(method, np.float64(depth)))
    transitions = min(3e5 * (budget.DEFAULT_SE / goal.se) ** 2, 2e6)
    kept = budget.round_up(max(transitions / (method.replicates * method.lanes), 2 * BLOCK, burn_in))
    return Schedule(burn_in, burn_in + kept // 2, burn_in + max(kept, goal.least_steps), 1)


def _needs(outcome: Outcome, own: np.ndarray, target: float, costs: tuple[float, float]) -> np.ndarray:
    """For each row, the factors on the chains' work and the integration's that reach the target at least cost."""
    factors = []
    for estimate, own_variance, goal in zip(outcome[:2], own, (target, budget.SLOPE_FACTOR * target), strict=True):
        if estimate is not None:
            variance = spread_se(estimate.deviations) ** 2
            own_variance = np.minimum(own_variance, variance) if costs[0] else variance
            parts = np.stack([np.maximum(variance - own_variance, 0.15 * variance * bool(costs[0])), own_variance])
            prices = np.maximum(costs, 1e-12)[:, None]
            best = np.sqrt(parts / prices) * np.sqrt(parts * prices).sum(0) / (_MARGIN * goal**2)
            factors.append(np.where(variance > goal**2, np.maximum(best, 1), 1))
    needed = np.nan_to_num(np.max(factors, axis=0), nan=1)
    return np.where(outcome.diagnostics.well_weighted, needed, np.maximum(needed, 3))


def _estimate_group(run: Run, rows: Rows, share: float) -> Outcome:
    """`share` is this group's part of the whole call."""
    group, goal, method = _Group(run, rows), run.goal, run.method
    pair = rows.kernel_layout.unpack(rows.kernels[0]).pair
    if goal.steps is not None or not run.settles:
        plan = budget.fixed(method, pair, goal._replace(steps=goal.steps or 4 * BLOCK), np.float64(0))
        return group.evaluate(group.simulate(plan), plan)[0]

    observations = 0 if rows.bulk.sample is None else rows.bulk.sample.values.shape[-1]
    step_cost = budget.seconds_per_step(method, pair, group.depth > 0, observations) * (
        method.estimator != "closed-form"
    )
    block_cost = budget.seconds_per_block(method, pair) * (not group.averages)
    one_row = np.array(
        [budget.DEFAULT_SECONDS / max(step_cost, 1e-12), budget.DEFAULT_SECONDS / 2 / max(block_cost, 1e-12)]
    )
    # Beyond what reliability needs, a default call shares its few seconds among all its chains and rows.
    shared = one_row * [
        1 if len(rows.kernels) == 1 and not group.averages else share / len(group.first),
        share / group.count,
    ]

    plan = first_plan(method, goal, group.depth)
    while True:
        stages = group.simulate(plan)
        outcome, own = group.evaluate(stages, plan)
        kept, finite = plan.steps - plan.burn_in, np.isfinite(outcome.log_ratio.value)
        if not outcome.diagnostics.settled[finite].all() and 8 * plan.burn_in <= one_row[0]:
            burn_in = 3 * plan.burn_in
            plan = Schedule(burn_in, burn_in + burn_in // 2, burn_in + budget.round_up(max(kept, burn_in)), plan.blocks)
            continue
        work = np.array([kept, plan.blocks])
        costs = kept * step_cost * len(group.first), plan.blocks * block_cost * group.count
        wanted = work[:, None] * _needs(outcome, own, goal.se, costs)
        needed = np.minimum(work[:, None] * _needs(outcome, own, 0.75 * LARGEST_SE, costs), one_row[:, None])
        if goal.insist:
            trusted = outcome.diagnostics.well_weighted & outcome.diagnostics.settled
            wanted = np.where(trusted, wanted, np.minimum(wanted, one_row[:, None]))
            _refuse_hopeless(wanted[0].max() * method.replicates * method.lanes, goal)
        else:
            wanted = np.maximum(np.minimum(wanted, shared[:, None]), needed)
        growth = np.where([step_cost, block_cost], np.minimum(wanted.max(1) / work, _LONGEST_LEAP), 1)
        if growth.max() <= 1:
            return outcome
        more_kept = budget.round_up(kept * max(growth[0], 1.2)) if growth[0] > 1 else kept
        plan = plan._replace(
            steps=plan.burn_in + more_kept, blocks=max(plan.blocks, math.ceil(plan.blocks * growth[1]))
        )


def _refuse_hopeless(transitions: float, goal: Goal) -> None:
    if transitions > budget.MOST_TRANSITIONS:
        raise ValueError(
            f"target_se={goal.se:g} would take about {transitions:.0e} transitions, and the limit is "
            f"{budget.MOST_TRANSITIONS:.0e}; ask for a larger one"
        )


def estimate(run: Run, rows: Rows, share: float = 1.0) -> Outcome:
    """Every row directly, in groups of bounded size."""
    count = len(rows.matrix)
    size = _CHUNK if len(rows.kernels) == 1 and run.method.estimator not in AVERAGES else _CHUNK // 4
    with np.errstate(all="ignore"):
        if count <= size:
            return _estimate_group(run, rows, share)
        order = (
            np.lexsort((rows.depths, *rows.kernels.T))
            if len(rows.kernels) > 1
            else np.argsort(rows.depths, stable=True)
        )
        groups = np.array_split(order, -(-count // size))
        outcomes = [_estimate_group(run, rows.take(group), share / len(groups)) for group in groups]
    return take(concatenate(outcomes), np.argsort(order))
