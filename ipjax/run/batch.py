"""The pure functions that do all the work, for traced and untraced calls alike.

`simulate` is `start`, `advance` and `compress` in a row; an untraced call makes the same three calls itself, so that
it can stop and go on. Each function takes one packed setting or row, and is mapped over chunks of them.

A value travels as a `Dual`, with its forward-mode derivative in the call's direction.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import quality
from ipjax.estimators import diagnostics
from ipjax.estimators.base import Estimator
from ipjax.estimators.ensemble import Ensemble, Span
from ipjax.estimators.row import DataArrays, Direction, Kernel, Row, Setting
from ipjax.numerics.packing import Layout
from ipjax.numerics.tracing import Array, PyTree, is_traced
from ipjax.run import placement
from ipjax.run.budget import Plan


class Dual(NamedTuple):
    value: PyTree = None
    tangent: PyTree = None  # None where the value does not depend on the set


class Static(NamedTuple):
    """All that decides the compiled code."""

    estimator: Estimator
    layout: Layout
    direction: Direction | None
    sharded: bool = True  # the replicates are spread over the devices

    def spread(self, tree: PyTree) -> PyTree:
        return placement.sharded(tree) if self.sharded else tree


class Prior(NamedTuple):
    """What the rows need of a simulation."""

    summary: Dual  # the table or, for an estimator that sees the data, its sums
    rhat: Array
    drift: Array

    @property
    def settled(self) -> Array:
        return quality.has_settled(self.rhat, self.drift)


NO_PRIOR = Prior(Dual(), np.float64(1), np.float64(0))


def chain_direction(estimator: Estimator, kernels: Kernel, direction: Direction | None) -> Direction | None:
    """None where the standardised chain does not move with the set, so that only `evaluate` is differentiated."""
    if direction is None or estimator.sees_data or is_traced(kernels):
        return direction
    pairs = zip(jax.tree.leaves(kernels.nudged(direction, 0.5)), jax.tree.leaves(kernels), strict=True)
    return None if all(np.all(moved == same) for moved, same in pairs) else direction


def _push(function: Callable[[PyTree, PyTree], PyTree], static: Static, packed: Array, carried: Dual) -> Dual:
    """`function(unpacked, carried.value)`, with its derivative."""
    unpacked = static.layout.unpack(packed)
    if static.direction is None:
        return Dual(function(unpacked, carried.value))

    def nudged(nudge: Array, value: PyTree = carried.value) -> PyTree:
        return function(unpacked.nudged(static.direction, nudge), value)

    if carried.tangent is None:
        return Dual(*jax.jvp(nudged, (0.0,), (1.0,)))
    return Dual(*jax.jvp(nudged, (0.0, carried.value), (1.0, carried.tangent)))


@placement.Compiled
def start(static: Static, packed: Array, arrays: DataArrays, key: Array, which: Array) -> Dual:
    return _push(lambda setting, _: static.estimator.start(setting, arrays, key, which), static, packed, Dual())


@placement.Compiled
def advance(
    static: Static, packed: Array, arrays: DataArrays, key: Array, which: Array, state: Dual, span: Array
) -> Dual:
    def run(setting: Setting, state: Ensemble) -> Ensemble:
        return static.estimator.advance(setting, arrays, key, static.spread(which), static.spread(state), Span(*span))

    return _push(run, static, packed, state)


@placement.Compiled
def compress(static: Static, packed: Array, total: Dual) -> Dual:
    return _push(static.estimator.compress, static, packed, total)


@placement.Compiled
def evaluate(static: Static, packed: Array, arrays: DataArrays, key: Array, table: Dual, blocks: Array) -> Array:
    """The fields that `Pooled.of_integrals` reads, stacked, since each output of a compiled call costs time."""

    def run(row: Row, table: PyTree) -> PyTree:
        return static.spread(static.estimator.evaluate(row, arrays, table, key, blocks))

    sums, tangent = _push(run, static, packed, table)
    slope = jnp.zeros_like(sums.total) if tangent is None else tangent.total
    covered = static.estimator.covers(static.layout.unpack(packed), arrays, table.value)
    return jnp.stack([*sums, slope, jnp.full_like(slope, covered)])


def totals_of(state: Dual) -> Dual:
    return Dual(*(part and part.total for part in state))


def mixing_of(estimator: Estimator, moments: Array) -> tuple[Array, Array]:
    return diagnostics.mixing(moments) if estimator.runs_chains else (NO_PRIOR.rhat, NO_PRIOR.drift)


def simulate(static: Static, packed: Array, arrays: DataArrays, key: Array, plan: Plan) -> Prior:
    estimator, everyone = static.estimator, np.arange(static.estimator.replicates)
    state = start.pure(static, packed, arrays, key, everyone)
    span = jnp.stack([0, plan.steps, plan.burn_in, plan.middle])
    state = advance.pure(static, packed, arrays, key, everyone, state, span)
    summary = compress.pure(static, packed, totals_of(state)) if estimator.tabulates else totals_of(state)
    return Prior(summary, *mixing_of(estimator, state.value.moments))
