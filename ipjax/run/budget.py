"""How much work to start with, how much to add, and where to stop.

Work is counted in the estimators' nominal seconds. Figures without another source were tuned on the benchmark.
"""

import math
from typing import NamedTuple

import numpy as np

from ipjax import quality
from ipjax.estimators.base import DEFAULT_SE, Estimator
from ipjax.estimators.diagnostics import Outcome
from ipjax.estimators.ensemble import BLOCK
from ipjax.estimators.goal import SLOPE_FACTOR, Goal
from ipjax.estimators.row import Kernel
from ipjax.numerics.noise import NESTED
from ipjax.numerics.tracing import Array, namespace

# The documented limits.
MOST_TRANSITIONS = 10**12
MOST_CHAINS = 2**22
MOST_STEPS = 2**30
DEFAULT_SECONDS = np.array([3.0, 1.5])  # of a default call: for the chains, and for the integration
_PATIENCE = 4  # times those, for a row that would otherwise be unreliable
_CAP_SECONDS, _CAP_SECONDS_A_ROW = 30.0, 0.25  # on all the rounds of a default call after the first
_SLOPE_COST = 2.5  # of a step with its derivative, for a model from a density

_MARGIN = 0.85  # aim this far below the target's variance, so that one more round usually suffices
_NEAR = 0.99  # of the target
SLACK = (1 - _NEAR**2) ** 0.5  # which leaves this share of it to the errors of approximations
_LONGEST_LEAP = 30  # a rough estimate of the error should not commit more work than this factor
_LONG_SECONDS = 1.0  # beyond this, the way to the target is gone in parts


class Plan(NamedTuple):
    burn_in: Array
    middle: Array  # the steps before and after this are compared, to check the burn-in
    steps: Array
    blocks: Array  # of integration points
    nested: Array = NESTED  # blocks that make one lattice

    @property
    def work(self) -> np.ndarray:
        """The kept steps and the blocks."""
        return np.array([self.steps - self.burn_in, self.blocks])

    def effort(self, estimator: Estimator) -> quality.Effort:
        chained, transitions = estimator.runs_chains, 1.0 * estimator.simulates * estimator.chains * self.steps
        chains, steps, burn_in = (1.0 * chained * count for count in (estimator.chains, self.steps, self.burn_in))
        return quality.Effort(chains, steps, burn_in, transitions, estimator.points(self.blocks))


class Allowance:
    """What a default call may still spend on refining its first answers, by whatever route."""

    def __init__(self, goal: Goal, rows: int, with_slope: bool = False) -> None:
        seconds = (_CAP_SECONDS + _CAP_SECONDS_A_ROW * rows) / _SLOPE_COST**with_slope
        self.seconds = math.inf if goal.insist else seconds

    def spend(self, seconds: float) -> bool:
        affordable = seconds <= self.seconds
        self.seconds -= seconds * affordable
        return affordable


def round_up(count: Array) -> Array:
    """To a sparse ladder of whole blocks, so that similar needs share a simulation."""
    xp = namespace(count)
    blocks = xp.ceil(count / BLOCK)
    grain = 2.0 ** xp.maximum(xp.floor(xp.log2(blocks + 0.5)) - 2, 0)
    return (BLOCK * grain * xp.ceil(blocks / grain)).astype(int)


def _whole_lattices(blocks: float) -> int:
    """Up to a count of blocks that leaves no lattice half refined."""
    return 1 << math.ceil(math.log2(max(blocks, 1))) if blocks <= NESTED else NESTED * math.ceil(blocks / NESTED)


def plan_for(burn_in: Array, kept: Array, blocks: int) -> Plan:
    xp = namespace(burn_in, kept)
    least = round_up(xp.maximum(2 * BLOCK, burn_in)) * (burn_in > 0)
    return Plan(burn_in, burn_in + xp.maximum(BLOCK, burn_in // 2), burn_in + xp.maximum(kept, least), blocks)


def _within_cap(plan: Plan, step_seconds: float) -> Plan:
    """For a model so costly that even the shortest run is over the cap. Its result says that it has not settled."""
    steps = max(int(_CAP_SECONDS / step_seconds), 4)
    return plan if steps >= 8 * BLOCK else Plan(steps // 4, 5 * steps // 8, steps, plan.blocks)


def first_plan(estimator: Estimator, kernel: Kernel, goal: Goal, depth: Array, rows: int = 1) -> Plan:
    """`rows` share the simulation."""
    xp, pair, step_seconds = namespace(depth), kernel.pair, max(estimator.step_seconds(kernel, False, 0), 1e-9)
    transitions = estimator.usual_transitions(pair, depth) * (DEFAULT_SE / goal.se) ** estimator.convergence
    transitions = xp.minimum(transitions * estimator.generosity(pair, not goal.insist, rows), 4e6)
    steps = round_up(xp.minimum(transitions / estimator.chains, DEFAULT_SECONDS[0] / step_seconds / 2))
    blocks = _whole_lattices(min(estimator.usual_blocks(pair, goal.se), NESTED))
    plan = plan_for(estimator.burn_in(depth), xp.maximum(steps, goal.least_steps), blocks)
    return plan if goal.insist or not estimator.runs_chains else _within_cap(plan, step_seconds)


def given_plan(estimator: Estimator, kernel: Kernel, goal: Goal, steps: int) -> Plan:
    """For `chains=` and `steps=`."""
    blocks = max(1, steps * estimator.chains / 2**20) * estimator.usual_blocks(kernel.pair, goal.se)
    return Plan(steps // 4, (steps // 4 + steps) // 2, steps, _whole_lattices(blocks))


def traced_plan(estimator: Estimator, kernel: Kernel, goal: Goal, depth: Array) -> Plan:
    """A trace gets one round, so chains get a longer burn-in than at first, and more steps where they are split."""
    if goal.steps is not None:
        return given_plan(estimator, kernel, goal, goal.steps)
    xp, pair, step_seconds = namespace(depth), kernel.pair, max(estimator.step_seconds(kernel, False, 0), 1e-9)
    margin = 1.5 * min(max(pair.null.size - 2, 1), 4) * (4 if estimator.sees_data else 1)
    transitions = margin * estimator.usual_transitions(pair, depth) * (DEFAULT_SE / goal.se) ** estimator.convergence
    steps = xp.minimum(
        transitions / estimator.chains, MOST_STEPS / 4 if goal.insist else DEFAULT_SECONDS[0] / step_seconds
    )
    kept = round_up(steps) * (1 + 2 * (depth > 0) * estimator.runs_chains)
    plan = plan_for(
        2 * estimator.burn_in(depth), kept, _whole_lattices(margin / 1.5 * estimator.usual_blocks(pair, goal.se))
    )
    plan = plan._replace(middle=(plan.burn_in + plan.steps) // 2)
    return plan if goal.insist or not estimator.runs_chains else _within_cap(plan, step_seconds)


def longer_burn_in(plan: Plan, step_seconds: float) -> Plan | None:
    """A fresh start with three times the burn-in, if that is affordable."""
    if 6 * plan.burn_in * step_seconds > DEFAULT_SECONDS[0]:
        return None
    return plan_for(3 * plan.burn_in, plan.steps - plan.burn_in, plan.blocks)._replace(nested=plan.nested)


def enlarged(plan: Plan, more_steps: float, more_blocks: float) -> Plan:
    """To divide the variances of the chains and of the integration by these factors.

    A finer lattice can do far better than asked, and then two keys would end with very different errors. So it is
    refined less than it might be, and repeated for the rest.
    """
    kept, nested, factor = plan.steps - plan.burn_in, min(plan.nested, plan.blocks), max(more_blocks, 1)
    kept = round_up(kept * max(more_steps, 1.15)) if more_steps > 1 else kept
    finer = min(nested << int(math.log2(factor) / 2.3), NESTED)
    repeats = math.ceil(plan.blocks / nested * factor / (finer / nested) ** 1.6)
    return plan._replace(steps=plan.burn_in + kept, blocks=finer * repeats, nested=finer)


def _targets(outcome: Outcome, se: float) -> list[tuple]:
    return [(outcome.log_ratio, se), *([] if outcome.slope is None else [(outcome.slope, SLOPE_FACTOR * se)])]


def is_met(outcome: Outcome, se: float) -> bool:
    precise = all((estimate.se <= _NEAR * target).all() for estimate, target in _targets(outcome, se))
    return precise and bool((outcome.diagnostics.settled & outcome.diagnostics.well_weighted).all())


def _needs(outcome: Outcome, integration_variances: np.ndarray, se: float, costs: np.ndarray) -> np.ndarray:
    """For each row, the factors on the chains' work and the integration's that reach `se` at least cost.

    That is Neyman's allocation: each part's work goes as the square root of its variance over its price.
    """
    factors = []
    for (estimate, target), own in zip(_targets(outcome, se), integration_variances, strict=False):
        variance = quality.spread_se(estimate.deviations) ** 2
        # The split is itself an estimate, so neither side is ever taken to be blameless.
        own = np.clip(own, 0.02 * variance, variance)
        parts = np.stack([np.maximum(variance - own, np.minimum(0.15 * variance, 0.5 * target**2)), own])
        parts = np.where(costs[:, None] > 0, parts if costs.all() else variance, 0)
        prices = np.maximum(costs, 1e-12)[:, None]
        best = np.sqrt(parts / prices) * np.sqrt(parts * prices).sum(0) / (_MARGIN * target**2)
        factors.append(np.where(variance > (_NEAR * target) ** 2, np.maximum(best, 1), 1))
    needed = np.max(factors, axis=0)
    needed = np.where(outcome.diagnostics.well_weighted | (costs[:, None] == 0), needed, np.maximum(needed, 3))
    return np.where(np.isfinite(needed).all(0) & np.isfinite(outcome.log_ratio.value), needed, 1)


class Prices(NamedTuple):
    """Each field holds a number for the chains' steps, and one for the integration's blocks."""

    each: np.ndarray  # nominal seconds, for one simulation and one row
    counts: np.ndarray  # of the simulations and the rows in a group
    share: np.ndarray  # of a default call's seconds that each of them gets

    @property
    def alone(self) -> np.ndarray:
        """The work that a default call may do for a single row."""
        return DEFAULT_SECONDS / np.maximum(self.each, 1e-12)

    @property
    def shared(self) -> np.ndarray:
        """And for each row of the group, beyond what reliability needs."""
        return self.alone * self.share


def growth(goal: Goal, chains: int, outcome: Outcome, variances: np.ndarray, plan: Plan, prices: Prices) -> np.ndarray:
    """For each row, the factors on the kept steps and on the blocks that its next round should have."""
    work, patient, shared = plan.work[:, None], _PATIENCE * prices.alone[:, None], prices.shared[:, None]
    checks, costs = outcome.diagnostics, plan.work * prices.each * prices.counts
    wanted = work * _needs(outcome, variances, goal.se, costs)
    if goal.insist:
        wanted = np.where(checks.well_weighted & checks.settled, wanted, np.minimum(wanted, patient))
        refuse_hopeless(wanted[0].max() * chains, goal)
    else:
        # A last small step up to the limit would repeat the integration for almost nothing.
        wanted = np.minimum(wanted, np.where(work < 0.7 * shared, shared, work))
    if goal.se < goal.largest_se:
        needed = work * _needs(outcome, variances, _MARGIN * goal.largest_se, costs)
        wanted = np.maximum(wanted, np.minimum(needed, patient))
    factors = np.minimum(wanted / work, _LONGEST_LEAP)
    # Steps are never wasted, and one large weight can inflate the error for a while, so a long way is gone in parts.
    long = costs[0] * factors[0].max() > max(_LONG_SECONDS, 5 * costs[1] * factors[1].max())
    return np.minimum(factors, np.maximum(1.4, factors / 3)) if long else factors


def refuse_hopeless(transitions: float, goal: Goal) -> None:
    if transitions > MOST_TRANSITIONS:
        raise ValueError(
            f"target_se={goal.se:g} would take about {transitions:.0e} transitions, and the limit is "
            f"{MOST_TRANSITIONS:.0e}; ask for a larger one"
        )
