"""Untraced calls: choose the chunks, run a round, and add work until the standard error is reached."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from ipjax.estimators import diagnostics
from ipjax.estimators.base import Estimator
from ipjax.estimators.diagnostics import Outcome
from ipjax.estimators.ensemble import BLOCK
from ipjax.estimators.goal import Goal
from ipjax.estimators.row import DataArrays, Direction
from ipjax.numerics.devices import chunk_size
from ipjax.numerics.packing import concatenate, padded, take
from ipjax.run import batch, budget, interpolation, placement, scattered
from ipjax.run.batch import Static
from ipjax.run.budget import Plan
from ipjax.run.job import Rows
from ipjax.run.simulation import Simulation, Stage, Store, digest

_GROUP = 256  # rows that share one plan on a CPU; an eighth of that where each has its own chain
_PIECES = 4  # of a lone row's integration, for threads to share
_CHEAP_GRID = 0.01  # nominal seconds of integration at a product grid's nodes, below which no other nodes are sought


@dataclasses.dataclass
class Run:
    """What all the rows of one call share."""

    estimator: Estimator
    goal: Goal
    direction: Direction | None
    recurrent: bool  # whether the chain is known to have a stationary law
    store: Store
    progress: Callable[[str, int], Callable[[float], object]]
    allowance: budget.Allowance

    @property
    def dtype(self) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(float)

    def chunk(self, rows: Rows) -> int:
        return chunk_size(self.estimator.bytes_for(rows.kernel))


class Group:
    """Rows that are estimated together, and the distinct chains that they need."""

    def __init__(self, run: Run, rows: Rows, depth: float | None = None) -> None:
        self.run, self.rows, self.count, self.kernel = run, rows, len(rows.matrix), rows.kernel
        self.chunk = run.chunk(rows)
        if depth is None:
            depth = run.estimator.depth(self.kernel.pair, rows.shortfalls.max()) if run.goal.steps is None else 0
        self.depth = np.float64(depth)
        self.leaders, self.chain_of = np.zeros(1, int), np.zeros(self.count, int)
        if run.estimator.sees_data:
            self.leaders = self.chain_of = np.arange(self.count)
        elif run.estimator.simulates and not rows.share_chain:
            _, self.leaders, self.chain_of = np.unique(rows.chains(), axis=0, return_index=True, return_inverse=True)
        self.together = self.chunk > 1 and len(self.leaders) > 1 and run.store.takes_chunks

    def _simulation(self, index: np.ndarray, plan: Plan) -> Simulation:
        estimator, direction = self.run.estimator, self.run.direction
        rows = self.rows if self.count == 1 else self.rows.take(index)
        if direction is not None:
            direction = batch.chain_direction(estimator, rows.kernel_layout.unpack(rows.kernels), direction)
        layout, packed = rows.settings(self.depth, with_rows=estimator.sees_data, count=len(index))
        arrays = rows.arrays if estimator.sees_data else DataArrays(covariates=rows.arrays.covariates)
        inputs = (
            packed.astype(self.run.dtype),
            arrays.of_data_sets(rows.data_set),
            np.broadcast_to(rows.keys, (len(index), 2)),
        )
        packed, arrays, keys = inputs if self.together else take(inputs, 0)
        static, seconds = Static(estimator, layout, direction), estimator.step_seconds(self.kernel, False, 0)
        return Simulation(static, packed, arrays, keys, int(plan.burn_in), int(plan.middle), seconds)

    def simulations(self, plan: Plan) -> list[Simulation]:
        """One for each distinct chain, or one for all of them together."""
        return [
            self._simulation(index, plan)
            for index in ([padded(self.leaders)] if self.together else self.leaders[:, None])
        ]

    def simulate(self, plan: Plan) -> list[batch.Prior]:
        if not self.run.estimator.simulates:
            return [batch.NO_PRIOR]
        simulations = self.simulations(plan)
        report = self.run.progress("simulating", len(simulations))
        return [simulation.reach(int(plan.steps), self.run.store, report).prior for simulation in simulations]

    def _by_row(self, parts: list) -> object:
        """From one part for each simulation to arrays with an axis of rows."""
        stacked = parts[0] if self.together else jax.tree.map(lambda *leaves: np.array(leaves), *parts)
        return take(stacked, self.chain_of)

    def _integrate(self, tables: list[batch.Dual], plan: Plan) -> np.ndarray:
        """Axes (rows, pieces of the work, fields, replicates, halves, models)."""
        run, rows, blocks, nested = self.run, self.rows, int(plan.blocks), int(plan.nested)
        static, matrix = Static(run.estimator, rows.layout, run.direction), rows.matrix.astype(run.dtype)
        keys, at_once = np.broadcast_to(rows.keys, (self.count, 2)), self.chunk > 1 and self.count > 1
        pieces = min(blocks, _PIECES) if self.count < _PIECES and not at_once else 1
        report = run.progress("integrating", pieces * self.count)

        def one(item: int) -> np.ndarray:
            index, piece = divmod(item, pieces)
            span = np.array([piece * blocks // pieces, (piece + 1) * blocks // pieces, nested], np.int32)
            arrays, table = take(rows.arrays, rows.data_set[index]), tables[self.chain_of[index]]
            sums = batch.evaluate(static, matrix[index], arrays, keys[index], table, span)
            report(1)
            return np.asarray(sums)

        def compute() -> np.ndarray:
            if not at_once:
                return np.array(placement.each(one, range(pieces * self.count)))
            index, shared = padded(np.arange(self.count)), len(self.leaders) == 1
            table = tables[0] if shared else take(self._by_row(tables), index)
            inputs = matrix[index], take(rows.arrays, rows.data_set[index]), keys[index], table
            span, axes = np.array([0, blocks, nested], np.int32), (0, 0, 0, None if shared else 0, None)
            return np.asarray(batch.evaluate(static, *inputs, span, axes=axes))[: self.count]

        found = run.store.remember(
            lambda: digest(matrix, rows.data_set, blocks, nested, tables, *rows.keys[1:]), compute
        )
        return found.astype(float).reshape(self.count, pieces, *found.shape[1:])

    def evaluate(self, plan: Plan) -> tuple[Outcome, np.ndarray]:
        """The outcome, and the part of each row's variance, and of its slope's, that the integration adds."""
        priors, sloped = self.simulate(plan), self.run.direction is not None
        summaries = [prior.summary for prior in priors]
        if self.run.estimator.sees_data:
            sums = jax.tree.map(lambda leaf: np.asarray(leaf, float), self._by_row(summaries))
            pooled = diagnostics.Pooled.of_sums(*sums)
        else:
            pooled = diagnostics.Pooled.of_integrals(self._integrate(summaries, plan), sloped)
        mixing = np.array([(prior.rhat, prior.drift) for prior in priors])
        rhat, drift = (mixing[0] if self.together else mixing.T)[:, self.chain_of]
        return diagnostics.conclude(pooled, rhat, drift, plan.effort(self.run.estimator)), pooled.integration_variances

    def prices(self, share: float) -> budget.Prices:
        """`share` is this group's part of the whole call. A table that every row reads is paid for only once."""
        estimator, sample = self.run.estimator, self.rows.arrays.sample
        step = estimator.step_seconds(self.kernel, bool(self.depth), 0 if sample is None else sample.values.shape[-1])
        counts = np.array([len(self.leaders), self.count])
        shares = np.where([self.rows.share_chain and not estimator.sees_data, False], 1, share / counts)
        return budget.Prices(np.array([step, estimator.block_seconds(self.kernel)]), counts, shares)

    def fixed_plan(self) -> Plan | None:
        """A chain with no stationary law gains nothing from more steps, so it gets a short run to show that."""
        if self.run.goal.steps is None and self.run.recurrent:
            return None
        return budget.given_plan(self.run.estimator, self.kernel, self.run.goal, self.run.goal.steps or 4 * BLOCK)

    def first_plan(self) -> Plan:
        run = self.run
        return budget.first_plan(run.estimator, self.kernel, run.goal, self.depth, self.count // len(self.leaders))

    def settled(self) -> tuple[Simulation, Plan, Stage]:
        """Simulate one chain with no data, lengthening the burn-in until it passes its checks."""
        fixed = self.fixed_plan()
        plan = fixed or self.first_plan()
        while True:
            (simulation,) = self.simulations(plan)
            stage = simulation.reach(int(plan.steps), self.run.store, self.run.progress("simulating", 1))
            finished = fixed or stage.prior.settled
            if finished or not (longer := budget.longer_burn_in(plan, self.prices(1).each[0])):
                return simulation, plan, stage
            plan = longer


def _in_order(outcomes: list[Outcome], indices: list[np.ndarray]) -> Outcome:
    return take(concatenate(outcomes), np.argsort(np.concatenate(indices)))


def pursue(group: Group, share: float = 1.0, plan: Plan | None = None) -> tuple[Outcome, Plan]:
    """Add rounds until the goal or a limit is reached. The plan is that of the last round."""
    run, rows = group.run, group.rows
    if fixed := group.fixed_plan():
        return group.evaluate(fixed)[0], fixed
    plan = plan or group.first_plan()
    while True:
        outcome, variances = group.evaluate(plan)
        if budget.is_met(outcome, run.goal.se):
            return outcome, plan
        prices = group.prices(share)
        unfinished = ~outcome.diagnostics.settled & np.isfinite(outcome.log_ratio.value)
        following = budget.longer_burn_in(plan, prices.each[0]) if unfinished.any() else None
        if following is None:
            factors = budget.growth(run.goal, run.estimator.chains, outcome, variances, plan, prices)
            unfinished = (factors > 1).any(0)
            following = budget.enlarged(plan, *np.nan_to_num(factors, nan=1).max(1))
        added = following.steps - plan.steps * (following.burn_in == plan.burn_in), following.blocks
        counts = np.minimum(prices.counts, unfinished.sum())
        if not unfinished.any() or not run.allowance.spend(added @ (prices.each * counts)):
            return outcome, plan
        plan = following

        # A sweep's points stay together while that is affordable, which keeps its curve smooth.
        affordable = (plan.work <= 1.3 * prices.shared).all()
        if not unfinished.all() and not (affordable and np.ptp(rows.data_set) == 0):
            done, rest = np.flatnonzero(~unfinished), np.flatnonzero(unfinished)
            further, plan = pursue(Group(run, rows.take(rest), group.depth), share, plan)
            return _in_order([take(outcome, done), further], [done, rest]), plan


def directly(run: Run, rows: Rows, share: float = 1.0) -> Outcome:
    """Every row by itself, in groups of bounded size. `share` is these rows' part of the whole call."""
    count = len(rows.matrix)
    chunk = run.chunk(rows) if count > 1 else 1
    size = chunk if chunk > 1 else _GROUP if rows.share_chain and not run.estimator.sees_data else _GROUP // 8
    if count <= size:
        return pursue(Group(run, rows), share)[0]
    depths = run.estimator.depth(rows.kernel.pair, rows.shortfalls)
    order = np.lexsort((depths, *(() if rows.share_chain else rows.chains().T)))
    groups = np.array_split(order, -(-count // size))
    return _in_order([pursue(Group(run, rows.take(group)), share / len(groups))[0] for group in groups], groups)


def _in_parts(run: Run, rows: Rows, share: float, labels: np.ndarray) -> Outcome:
    parts = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return _in_order([estimate(run, rows.take(part), share / len(parts)) for part in parts], parts)


def _among_rows(run: Run, rows: Rows, share: float, design: interpolation.Design) -> Outcome | None:
    """See `scattered`. None where it does not serve."""
    estimator, nodes = run.estimator, design.grid.sizes.prod() if design.covers_rows else len(rows.matrix)
    if estimator.sees_data or not rows.share_chain or run.direction is not None or not run.recurrent:
        return None
    seconds = nodes * estimator.usual_blocks(rows.kernel.pair, run.goal.se) * estimator.block_seconds(rows.kernel)
    if seconds < _CHEAP_GRID or (basis := scattered.basis_for(rows)) is None:
        return None
    depth, tighter = estimator.depth(rows.kernel.pair, rows.shortfalls.max()), _tighter(run)

    def group(places: list[int]) -> Group:
        return Group(tighter, rows.take(np.array(places)), depth)

    first, plan = pursue(group(basis.nodes), share, Group(run, rows, depth).first_plan())
    found = scattered.interpolate(
        basis,
        first,
        lambda places: group(places).evaluate(plan._replace(blocks=1))[0],
        lambda places: pursue(group(places), share, plan)[0],
        run.goal.se,
    )
    if found is None:
        return None
    short = found.log_ratio.se > run.goal.se
    if not run.goal.insist and short.sum() > len(basis.nodes):  # a default call cannot afford to repeat them all
        short = found.log_ratio.se > 1.5 * max(run.goal.se, first.log_ratio.se.max())
    if not short.any():
        return found
    done, rest = np.flatnonzero(~short), np.flatnonzero(short)
    return _in_order([take(found, done), directly(run, rows.take(rest), share)], [done, rest])


def _node_seconds(run: Run, rows: Rows) -> float:
    """Nominal, for the first round at one more node. It is next to nothing where the nodes share a chain."""
    if rows.share_chain and not run.estimator.sees_data:
        return 0.0
    steps = budget.first_plan(run.estimator, rows.kernel, run.goal, np.float64(0)).steps
    return steps * run.estimator.step_seconds(rows.kernel, False, 0)


def _tighter(run: Run) -> Run:
    """For nodes: interpolation adds a little error, and can raise the noise between them."""
    return dataclasses.replace(run, goal=run.goal._replace(se=0.9 * run.goal.se))


def estimate(run: Run, rows: Rows, share: float = 1.0) -> Outcome:
    """By interpolation where that serves, cutting the batch in two until it does."""
    count = len(rows.matrix)
    if not interpolation.may_serve(run.estimator, run.goal, rows, count):
        return directly(run, rows, share)
    if len(rows.keys) > 1:
        keys, labels = np.unique(rows.keys, axis=0, return_inverse=True)
        if len(keys) > 1:
            few = interpolation.may_serve(run.estimator, run.goal, rows, count // len(keys))
            return _in_parts(run, rows, share, labels) if few else directly(run, rows, share)
        rows = rows._replace(keys=keys)

    price = _node_seconds(run, rows)
    design = interpolation.Design.of(rows, 3, run.allowance.seconds / price if price else np.inf)
    if design.covers_rows and (far := design.beyond_gap()) is not None:
        return _in_parts(run, rows, share, far)
    if (outcome := _among_rows(run, rows, share, design)) is not None:
        return outcome
    if not design.pays():
        return directly(run, rows, share)
    at_nodes = directly(_tighter(run), design.nodes(), share)
    found = design.interpolate(at_nodes, run.goal)
    hopeless = not at_nodes.diagnostics.settled.any() and np.isfinite(found.errors).all()
    overshoots = run.goal.insist and found.outcome.log_ratio.se.max() > run.goal.se
    if (found.accurate and not overshoots) or hopeless or not len(design.spans):
        return found.outcome
    if np.isfinite(found.errors).all() and not run.allowance.spend(2 * price * design.grid.sizes.prod()):
        return found.outcome
    upper = design.positions[:, np.argmax(found.errors if found.sound else design.spans)] > 0
    del found, design
    return _in_parts(run, rows, share, upper)
