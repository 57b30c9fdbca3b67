"""Concrete calls: check the burn-in, and add work until the standard error is reached."""

from typing import NamedTuple

import numpy as np

from ipjax import quality
from ipjax.core.model import Pair
from ipjax.estimators.diagnostics import Outcome
from ipjax.estimators.ensemble import BLOCK
from ipjax.estimators.row import Bulk, Kernel
from ipjax.estimators.stages import AVERAGES
from ipjax.numerics.packing import concatenate, take
from ipjax.run import budget
from ipjax.run.budget import Schedule
from ipjax.run.groups import Group, Rows, Run
from ipjax.run.simulation import Simulation, Stage

_GROUP = 256  # rows that share one schedule
_MARGIN = 0.85  # aim this far below the target's variance, so that one more round usually suffices
_NEAR = 0.99  # of the target, which leaves room for the errors of approximations
_LONG_SECONDS = 1.0
_PATIENCE = 4  # times the default budget, for a row that would otherwise be unreliable
_RELAY_PATIENCE = 8  # times the default work, where a relay needs it to be reliable
_POOLED_PATIENCE = 30  # times that work
_LONGEST_LEAP = 30  # a rough estimate of the error should not commit more work than this factor


class _Limits(NamedTuple):
    """Each field holds a number for the chains' steps, and one for the integration's blocks."""

    prices: np.ndarray  # nominal seconds, for the whole group
    alone: np.ndarray  # what a default call may spend on a single row
    shared: np.ndarray  # and on each of these, beyond what reliability needs

    @staticmethod
    def of(group: Group, pair: Pair, share: float) -> "_Limits":
        method, rows = group.run.method, group.rows
        observations = 0 if rows.bulk.sample is None else rows.bulk.sample.values.shape[-1]
        costs, counts = budget.costs(method, pair, group.depth > 0, observations), [len(group.leaders), group.count]
        alone = budget.DEFAULT_SECONDS / np.maximum(costs, 1e-12)
        shared = alone * np.where([len(rows.kernels) == 1 and not group.averages, False], 1, share / np.array(counts))
        patience = _RELAY_PATIENCE if pair.relays(method.estimator) else 1
        return _Limits(costs * counts, alone * patience, shared)


def _fixed_plan(run: Run, pair: Pair) -> Schedule | None:
    """A chain with no stationary law gains nothing from more steps, so it gets a short run to show that."""
    if run.goal.steps is None and run.settles:
        return None
    return budget.fixed(run.method, pair, run.goal._replace(steps=run.goal.steps or 4 * BLOCK), np.float64(0))


def settle(run: Run, kernel: Kernel) -> tuple[Simulation, int, Stage]:
    """Simulate with no data, lengthening the burn-in until the chains pass its checks."""
    fixed = _fixed_plan(run, kernel.pair)
    plan: Schedule | None = fixed or budget.first_plan(run.method, kernel.pair, run.goal, 0.0)
    while plan is not None:
        simulation, steps = run.simulation(kernel, 0.0, plan, None, Bulk()), int(plan.steps)
        stage = simulation.reach(steps, run.store, run.progress("simulating", 1))
        cost = budget.costs(run.method, kernel.pair, splits=False, observations=0)[0]
        plan = None if fixed or quality.has_settled(stage.rhat, stage.drift) else budget.longer_burn_in(plan, cost)
    return simulation, steps, stage


def _needs(outcome: Outcome, own: np.ndarray, target: float, costs: np.ndarray) -> np.ndarray:
    """For each row, the factors on the chains' work and the integration's that reach the target at least cost."""
    factors = []
    for estimate, own_variance, goal in zip(outcome[:2], own, (target, budget.SLOPE_FACTOR * target), strict=True):
        if estimate is not None:
            variance = quality.spread_se(estimate.deviations) ** 2
            # The split is itself an estimate, so neither side is ever taken to be blameless.
            own_part = np.clip(own_variance, 0.02 * variance, variance)
            parts = np.stack([np.maximum(variance - own_part, np.minimum(0.15 * variance, 0.5 * goal**2)), own_part])
            parts = np.where(costs[:, None] > 0, parts if costs.all() else variance, 0)
            prices = np.maximum(costs, 1e-12)[:, None]
            best = np.sqrt(parts / prices) * np.sqrt(parts * prices).sum(0) / (_MARGIN * goal**2)
            factors.append(np.where(variance > (_NEAR * goal) ** 2, np.maximum(best, 1), 1))
    needed = np.max(factors, axis=0)
    needed = np.where(outcome.diagnostics.well_weighted | (costs[:, None] == 0), needed, np.maximum(needed, 3))
    return np.where(np.isfinite(needed).all(0) & np.isfinite(outcome.log_ratio.value), needed, 1)


def in_order(outcomes: list[Outcome], indices: list[np.ndarray]) -> Outcome:
    return take(concatenate(outcomes), np.argsort(np.concatenate(indices)))


def _growth(run: Run, pair: Pair, outcome: Outcome, own: np.ndarray, work: np.ndarray, limits: _Limits) -> np.ndarray:
    """For each row, the factors on the kept steps and on the blocks that its next round should have."""
    goal, checks, work, alone = run.goal, outcome.diagnostics, work[:, None], limits.alone[:, None]
    costs = work[:, 0] * limits.prices
    wanted = work * _needs(outcome, own, goal.se, costs)
    if goal.insist:
        wanted = np.where(checks.well_weighted & checks.settled, wanted, np.minimum(wanted, _PATIENCE * alone))
        if pair.pooled:  # no amount of work removes the pool's own error
            wanted = np.minimum(wanted, _POOLED_PATIENCE * alone)
        budget.refuse_hopeless(wanted[0].max() * run.method.chains, goal)
    else:
        # A last small step up to the cap would repeat the integration for almost nothing.
        wanted = np.minimum(wanted, np.where(work < 0.7 * limits.shared[:, None], limits.shared[:, None], work))
    if goal.se < quality.LARGEST_SE:
        needed = work * _needs(outcome, own, 0.85 * quality.LARGEST_SE, costs)
        wanted = np.maximum(wanted, np.minimum(needed, _PATIENCE * alone))
    growth = np.minimum(wanted / work, _LONGEST_LEAP)
    # Steps are never wasted, and one large weight can inflate the error for a while, so a long way is gone in parts.
    long = costs[0] * growth[0].max() > max(_LONG_SECONDS, 5 * costs[1] * growth[1].max())
    return np.minimum(growth, np.maximum(1.4, growth / 3)) if long else growth


def _finished(outcome: Outcome, target: float) -> bool:
    checks, estimates = outcome.diagnostics, zip(outcome[:2], (target, budget.SLOPE_FACTOR * target), strict=True)
    precise = all((one.se <= _NEAR * goal).all() for one, goal in estimates if one is not None)
    return precise and bool((checks.settled & checks.well_weighted).all())


def _pursue(run: Run, rows: Rows, share: float, plan: Schedule | None = None) -> Outcome:
    """`share` is these rows' part of the whole call."""
    group, pair = Group(run, rows), rows.kernel(0).pair
    if fixed := _fixed_plan(run, pair):
        return group.evaluate(fixed)[0]

    plan = plan or budget.first_plan(run.method, pair, run.goal, group.depth, group.count // len(group.leaders))
    while True:
        outcome, own = group.evaluate(plan)
        if _finished(outcome, run.goal.se):
            return outcome
        limits, work = _Limits.of(group, pair, share), np.array([plan.steps - plan.burn_in, plan.blocks])
        unfinished = ~outcome.diagnostics.settled & np.isfinite(outcome.log_ratio.value)
        following = budget.longer_burn_in(plan, limits.prices[0] / len(group.leaders)) if unfinished.any() else None
        if following is None:
            growth = _growth(run, pair, outcome, own, work, limits)
            unfinished = (growth > 1).any(0)
            if not unfinished.any():
                return outcome
            more_steps, more_blocks = growth.max(1)
            kept = budget.round_up(work[0] * max(more_steps, 1.15)) if more_steps > 1 else work[0]
            following = budget.with_more_points(plan, max(more_blocks, 1))._replace(steps=plan.burn_in + kept)
        plan = following

        # A sweep's points stay together while that is affordable, which keeps its curve smooth.
        affordable = ([plan.steps - plan.burn_in, plan.blocks] <= 1.3 * limits.shared).all()
        if not unfinished.all() and not (affordable and np.ptp(rows.data_set) == 0):
            done, rest = np.flatnonzero(~unfinished), np.flatnonzero(unfinished)
            remaining = rows.take(rest)._replace(depths=np.full(len(rest), group.depth))
            return in_order([take(outcome, done), _pursue(run, remaining, share, plan)], [done, rest])


def estimate(run: Run, rows: Rows, share: float = 1.0) -> Outcome:
    """Every row directly, in groups of bounded size."""
    count = len(rows.matrix)
    size = _GROUP if len(rows.kernels) == 1 and run.method.estimator not in AVERAGES else _GROUP // 8
    with np.errstate(all="ignore"):
        if count <= size:
            return _pursue(run, rows, share)
        order = np.lexsort((rows.depths, *(rows.kernels.T if len(rows.kernels) > 1 else ())))
        groups = np.array_split(order, -(-count // size))
        return in_order([_pursue(run, rows.take(group), share / len(groups)) for group in groups], groups)
