"""How much work to start with, and where to stop. Costs are nominal, so results never depend on a clock."""

import math
from typing import NamedTuple

import jax

from ipjax.estimators.ensemble import BLOCK, REPLICATES
from ipjax.estimators.stages import POINTS, Estimator, Method
from ipjax.models.protocol import Pair
from ipjax.numerics.tracing import Array, namespace

DEFAULT_SE = 0.002
SLOPE_FACTOR = 5  # a derivative's standard error may be this many times the target
DEFAULT_SECONDS = 3.5  # for the chains; the integration gets half as much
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
    middle: Array
    steps: Array
    blocks: Array


def method_for(estimator: Estimator, pair: Pair, goal: Goal) -> Method:
    # The table's interpolation error falls 16-fold with each doubling of its nodes.
    refinement = 1 if goal.se >= 1e-3 else 2 if goal.se >= 1e-4 else 4
    if goal.chains is not None:
        divisors = [count for count in range(REPLICATES, REPLICATES // 2 - 1, -1) if goal.chains % count == 0]
        replicates = min(goal.chains, divisors[0] if divisors else REPLICATES)
        return Method(estimator, replicates, -(-goal.chains // replicates), refinement)
    lanes = 512 if estimator == "two-sided" and pair.chart and pair.chart.located else 128
    return Method(estimator, REPLICATES, lanes if jax.default_backend() == "cpu" else 4096, refinement)


def seconds_per_step(method: Method, pair: Pair, splits: bool, observations: int) -> float:
    located = method.estimator == "two-sided" and pair.chart is not None and pair.chart.located
    nanoseconds = 8 * pair.null.size + 20 * located + 15 * splits + observations
    if method.estimator != "two-sided":
        nanoseconds *= 3
    return 1e-9 * nanoseconds * method.replicates * min(method.lanes, 512 if located else 128)


def seconds_per_block(method: Method, pair: Pair) -> float:
    return 1e-9 * (20 + 15 * pair.null.size) * 2 * method.replicates * POINTS


def round_up(count: float) -> int:
    """To a sparse ladder of whole blocks, so that similar needs share a simulation."""
    blocks = math.ceil(count / BLOCK)
    grain = 1 << max(blocks.bit_length() - 3, 0)
    return BLOCK * grain * math.ceil(blocks / grain)


def first_burn_in(method: Method, depth: Array) -> Array:
    """With splitting, the weights must find their levels all the way down."""
    if method.estimator != "two-sided":
        return 4 * BLOCK
    xp = namespace(depth)
    return BLOCK * (1 + xp.ceil(depth * 0.75)).astype(xp.int32)


def fixed(method: Method, pair: Pair, goal: Goal, depth: Array) -> Schedule:
    """The work when nothing adapts: the caller's own, or a traced call's."""
    chains = method.replicates * method.lanes
    if goal.steps is not None:
        burn_in = goal.steps // 4
        blocks = max(1, goal.steps * chains // (128 * method.replicates * POINTS)) * (1 if pair.null.size < 3 else 4)
        return Schedule(burn_in, (burn_in + goal.steps) // 2, goal.steps, blocks)
    effort = (DEFAULT_SE / goal.se) ** 2
    hardness = (pair.null.size - 1) ** 1.5 if pair.null.size > 2 else 1
    transitions = effort * min(hardness, 8) * (2**20 if method.estimator == "two-sided" else 2**22)
    burn_in = first_burn_in(method, depth) * 2
    kept = namespace(depth).maximum(round_up(transitions / chains) * (1 + 3 * (depth > 0)), 2 * BLOCK)
    return Schedule(burn_in, burn_in + kept // 2, burn_in + kept, math.ceil(2 * effort * hardness**2))
