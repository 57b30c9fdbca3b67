"""How much work to start with, and where to stop. Costs are nominal, so results never depend on a clock."""

import math
from typing import NamedTuple

import jax
import numpy as np

from ipjax.core.model import Pair
from ipjax.estimators import overlap
from ipjax.estimators.ensemble import BLOCK, REPLICATES
from ipjax.estimators.method import CHAINLESS, Estimator, Method
from ipjax.estimators.stages import AVERAGES, POINTS
from ipjax.models.normal import NormalModel
from ipjax.numerics.noise import NESTED
from ipjax.numerics.tracing import Array, namespace
from ipjax.quality import Effort

DEFAULT_SE = 0.002
SLOPE_FACTOR = 5  # a derivative's standard error may be this many times the target
DEFAULT_SECONDS = np.array([3.0, 1.5])  # for the chains, and for the integration
MOST_TRANSITIONS = 10**12
MOST_CHAINS = 2**22
MOST_STEPS = 2**30


class Goal(NamedTuple):
    """A standard error to aim at, or a fixed amount of work."""

    se: float = DEFAULT_SE
    insist: bool = False
    chains: int | None = None
    steps: int | None = None
    least_steps: int = 0  # kept steps that are there already


class Schedule(NamedTuple):
    burn_in: Array
    middle: Array  # the steps before and after this are compared, to check the burn-in
    steps: Array
    blocks: Array  # of integration points
    nested: Array = NESTED  # blocks that make one lattice


def _has_location_table(estimator: Estimator, pair: Pair) -> bool:
    return estimator == "two-sided" and pair.chart is not None and pair.chart.located


def method_for(estimator: Estimator, pair: Pair, goal: Goal) -> Method:
    se = goal.se if goal.chains is None or goal.chains * (goal.steps or 0) < 10**8 else 1e-4
    refinement = 1 if se >= 1e-3 or estimator != "two-sided" else 2 if se >= 1e-4 else 4
    if goal.chains is not None:
        divisors = [count for count in range(REPLICATES, REPLICATES // 2 - 1, -1) if goal.chains % count == 0]
        replicates = min(goal.chains, divisors[0] if divisors else REPLICATES)
        return Method(estimator, replicates, -(-goal.chains // replicates), refinement)
    lanes = 512 if _has_location_table(estimator, pair) else 128
    if pair.null.nanoseconds + pair.alternative.nanoseconds > 2000:  # then the burn-in of many chains is the main cost
        lanes = 16
    elif pair.relays(estimator):
        lanes = 64
    return Method(estimator, REPLICATES, lanes if jax.default_backend() == "cpu" else 4096, refinement)


def costs(method: Method, pair: Pair, splits: bool, observations: int) -> np.ndarray:
    """Nominal seconds for a step of all the chains, and for a block of integration points."""
    located, averages = _has_location_table(method.estimator, pair), method.estimator in AVERAGES
    splits = splits and not method.solved
    transition = (pair.null.nanoseconds + pair.alternative.nanoseconds + 15 * located + 15 * splits) * (
        2.5 if averages else 1
    ) + observations
    if method.table == "integrated":
        transition = 120
    if pair.relays(method.estimator):
        transition = 300 + 1.2 * transition
    step = transition * method.replicates * min(method.lanes, 512 if located else 128)
    block = (10 + 2 * (pair.null.nanoseconds + pair.alternative.nanoseconds)) * 2 * method.replicates * POINTS
    return 1e-9 * np.array([step * (method.estimator not in CHAINLESS), block * (not averages)])


def effort(method: Method, plan: Schedule) -> Effort:
    chained, points = method.estimator not in CHAINLESS, 2.0 * POINTS * method.replicates * plan.blocks
    return Effort(
        chained * method.chains,
        chained * plan.steps,
        chained * plan.burn_in,
        points * (method.estimator not in AVERAGES),
    )


def round_up(count: float) -> int:
    """To a sparse ladder of whole blocks, so that similar needs share a simulation."""
    blocks = math.ceil(count / BLOCK)
    grain = 1 << max(blocks.bit_length() - 3, 0)
    return BLOCK * grain * math.ceil(blocks / grain)


def whole_lattices(blocks: float) -> int:
    """Up to a count of blocks that leaves no lattice half refined."""
    return 1 << math.ceil(math.log2(blocks)) if blocks <= NESTED else NESTED * math.ceil(blocks / NESTED)


def with_more_points(plan: Schedule, factor: float) -> Schedule:
    """To divide the integration's variance by `factor`.

    A finer lattice can do far better than asked, and then two keys would end with very different errors. So it is
    refined less than it might be, and repeated for the rest.
    """
    nested = min(plan.nested, plan.blocks)
    finer = min(nested << int(math.log2(factor) / 2.3), NESTED)
    repeats = math.ceil(plan.blocks / nested * factor / (finer / nested) ** 1.6)
    return plan._replace(blocks=finer * repeats, nested=finer)


def _first_burn_in(method: Method, depth: Array) -> Array:
    """With splitting, the weights must find their levels all the way down."""
    if method.estimator != "two-sided" or method.solved:
        return 0 if method.solved else 4 * BLOCK
    xp = namespace(depth)
    return BLOCK * (1 + xp.ceil(depth * 0.75)).astype(xp.int32)


def plan_for(burn_in: int, kept: int, blocks: int) -> Schedule:
    return Schedule(
        burn_in,
        burn_in + max(BLOCK, burn_in // 2),
        burn_in + max(kept, round_up(max(2 * BLOCK, burn_in)) if burn_in else 0),
        blocks,
    )


def _affordable_steps(method: Method, pair: Pair) -> float:
    return DEFAULT_SECONDS[0] / max(costs(method, pair, splits=False, observations=0)[0], 1e-9)


def _usual_blocks(pair: Pair, goal: Goal) -> float:
    """What the integration needs on ordinary data."""
    if not overlap.serves(pair):
        return (2 if pair.null.size == 1 else 16) * (DEFAULT_SE / goal.se) ** 2
    assert isinstance(pair.alternative, NormalModel)
    return (1 if pair.null.size == 2 and pair.alternative.gap_is_sufficient else 4) * DEFAULT_SE / goal.se


def _usual_transitions(method: Method, pair: Pair, depth: float) -> float:
    """What the default standard error needs on ordinary data."""
    if method.table == "integrated":
        return 1024 * 2 ** min(depth / 2, 3)
    if method.solved:
        return 2.5e5 * math.exp(0.35 * (depth - 2))
    return 1.2e6 if _has_location_table(method.estimator, pair) else 3e5


def first_plan(method: Method, pair: Pair, goal: Goal, depth: float, rows: int = 1) -> Schedule:
    """A table is simulated generously where it serves many rows, or later calls, so that each needs one round."""
    power = 1 if method.table == "integrated" else 2  # its lattice converges much faster
    transitions = _usual_transitions(method, pair, depth) * (DEFAULT_SE / goal.se) ** power
    if method.estimator == "two-sided" and pair.chart is not None:
        reused = not goal.insist and not pair.chart.bounded  # a boundary gives each default box its own prior
        transitions *= 3 if reused and pair.chart.located else 2 if reused or rows > 8 else 1
    steps = min(min(transitions, 4e6) / method.chains, _affordable_steps(method, pair) / 2)
    blocks = whole_lattices(max(1, min(_usual_blocks(pair, goal), NESTED)))
    return plan_for(int(_first_burn_in(method, np.float64(depth))), max(round_up(steps), goal.least_steps), blocks)


def longer_burn_in(plan: Schedule, step_cost: float) -> Schedule | None:
    """A fresh start with three times the burn-in, if that is affordable."""
    if 6 * plan.burn_in * step_cost > DEFAULT_SECONDS[0]:
        return None
    return plan_for(3 * plan.burn_in, plan.steps - plan.burn_in, plan.blocks)._replace(nested=plan.nested)


def fixed(method: Method, pair: Pair, goal: Goal, depth: Array) -> Schedule:
    """The work when nothing adapts: the caller's own, or a traced call's."""
    size = pair.null.size
    if goal.steps is not None:
        burn_in = goal.steps // 4
        blocks = whole_lattices(max(1, goal.steps * method.chains / 2**20) * _usual_blocks(pair, goal))
        return Schedule(burn_in, (burn_in + goal.steps) // 2, goal.steps, blocks)
    precision, hardness = (DEFAULT_SE / goal.se) ** 2, 1 if size == 2 else min(max(size, 2), 6)
    transitions = precision * hardness * (2**20 if method.estimator == "two-sided" else 2**21)
    burn_in = 2 * _first_burn_in(method, depth)
    steps = (
        transitions / method.chains
        if goal.insist
        else min(transitions / method.chains, _affordable_steps(method, pair))
    )
    kept = namespace(depth).maximum(round_up(steps) * (1 + 2 * (depth > 0)), 2 * BLOCK)
    return Schedule(
        burn_in, burn_in + kept // 2, burn_in + kept, whole_lattices(max(1, 2 * hardness * _usual_blocks(pair, goal)))
    )


def refuse_hopeless(transitions: float, goal: Goal) -> None:
    if transitions > MOST_TRANSITIONS:
        raise ValueError(
            f"target_se={goal.se:g} would take about {transitions:.0e} transitions, and the limit is "
            f"{MOST_TRANSITIONS:.0e}; ask for a larger one"
        )
