"""The stages compiled for concrete calls, on packed arguments, with a forward-mode derivative on request.

A value travels as a pair (primal, tangent), whose tangent is None where it does not depend on the box.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ipjax.estimators import ensemble, stages
from ipjax.estimators.method import Method
from ipjax.estimators.row import Bulk, Direction, Kernel, Row
from ipjax.numerics.packing import Layout
from ipjax.numerics.tracing import Array, PyTree
from ipjax.run import placement

Dual = tuple[PyTree, PyTree | None]


class Form(NamedTuple):
    method: Method
    layout: Layout
    direction: Direction | None


class Setting(NamedTuple):
    """All that one simulation depends on, apart from its key. Averages also see the data."""

    kernel: Kernel
    depth: Array
    row: Row | None

    def nudged(self, direction: Direction, nudge: Array) -> "Setting":
        row = None if self.row is None else self.row.nudged(direction, nudge)
        return Setting(self.kernel.nudged(direction, nudge), self.depth, row)


def _push(function: Callable[[PyTree, PyTree], PyTree], form: Form, packed: Array, carried: Dual) -> Dual:
    value, (primal, tangent) = form.layout.unpack(packed), carried
    if form.direction is None:
        return function(value, primal), None
    if tangent is None:
        return jax.jvp(lambda nudge: function(value.nudged(form.direction, nudge), primal), (0.0,), (1.0,))
    return jax.jvp(lambda nudge, it: function(value.nudged(form.direction, nudge), it), (0.0, primal), (1.0, tangent))


@placement.Compiled
def start(form: Form, packed: Array, bulk: Bulk, key: Array, which: Array) -> Dual:
    def run(setting: Setting, _: None) -> ensemble.Ensemble:
        tally = stages.tally_for(form.method, *setting, bulk)
        return stages.start(form.method, setting.kernel, tally, key, which)

    return _push(run, form, packed, (None, None))


@placement.Compiled
def advance(form: Form, packed: Array, bulk: Bulk, key: Array, which: Array, state: Dual, span: Array) -> Dual:
    def run(setting: Setting, state: ensemble.Ensemble) -> ensemble.Ensemble:
        tally, own = stages.tally_for(form.method, *setting, bulk), placement.sharded(which)
        return stages.advance(
            form.method, setting.kernel, tally, key, own, placement.sharded(state), ensemble.Span(*span)
        )

    return _push(run, form, packed, state)


@placement.Compiled
def compress(form: Form, packed: Array, bins: Dual) -> Dual:
    def run(setting: Setting, bins: Array) -> PyTree:
        return stages.compress(form.method, setting.kernel, setting.depth, bins)

    return _push(run, form, packed, bins)


@placement.Compiled
def evaluate(form: Form, packed: Array, bulk: Bulk, table: Dual, key: Array, blocks: Array) -> Array:
    """The three sums, the derivative of the first, and whether the table covers the row, stacked."""

    def run(row: Row, table: PyTree) -> PyTree:
        return placement.sharded(stages.evaluate(form.method, row, bulk, table, key, blocks))

    sums, tangent = _push(run, form, packed, table)
    slope = jnp.zeros_like(sums.total) if tangent is None else tangent.total
    return jnp.stack([*sums, slope, jnp.full_like(slope, stages.covered(form.layout.unpack(packed), bulk, table[0]))])
