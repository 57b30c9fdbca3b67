"""Traced calls: the same stages with a fixed budget, as one pure function."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.estimators import diagnostics, ensemble, stages
from ipjax.estimators.diagnostics import Outcome
from ipjax.estimators.method import Method
from ipjax.estimators.row import Bulk, Direction, Kernel, Row
from ipjax.numerics.packing import take
from ipjax.numerics.tracing import Array, PyTree
from ipjax.run import budget

_ROWS_AT_ONCE = 8  # on an accelerator; a CPU is fastest with one


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def estimate(
    method: Method,
    goal: budget.Goal,
    direction: Direction | None,
    work: tuple[Kernel, Array, Row, Bulk],
    data_set: Array,
    key: Array,
    prior: PyTree = None,
) -> Outcome:
    """The kernels have a leading axis of rows, or of one if all rows share a chain, which `prior` replaces."""
    (kernels, depth, rows, bulk), prior = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), (work, prior))
    plan = budget.fixed(method, kernels.pair, goal, depth)
    averages, shared = method.estimator in stages.AVERAGES, len(jax.tree.leaves(kernels)[0]) == 1

    def simulate(kernel: Kernel, row: Row | None, bulk: Bulk) -> PyTree:
        if method.estimator == "closed-form":
            return None, 1.0, 0.0
        tally, everyone = stages.tally_for(method, kernel, depth, row, bulk), np.arange(method.replicates)
        state = stages.start(method, kernel, tally, key, everyone)
        span = ensemble.Span(*map(jnp.asarray, (0, plan.steps, plan.burn_in, plan.middle)))
        state = stages.advance(method, kernel, tally, key, everyone, state, span)
        total = state.total if averages else stages.compress(method, kernel, depth, state.total)
        return total, *diagnostics.mixing(state.moments)

    def every_row(nudge: Array = None) -> PyTree:
        def moved(part: PyTree) -> PyTree:
            return part if direction is None else part.nudged(direction, nudge)

        common = prior or (simulate(moved(take(kernels, 0)), None, Bulk()) if shared and not averages else None)

        def one(index: Array) -> PyTree:
            row, own = moved(take(rows, index)), take(bulk, data_set[index])
            total, rhat, drift = common or simulate(moved(take(kernels, 0 if shared else index)), row, own)
            if averages:
                return total, rhat, drift, 1.0
            sums = stages.evaluate(method, row, own, total, key, (0, plan.blocks, plan.nested))
            return take(sums, np.s_[:, 0]).merge(take(sums, np.s_[:, 1])), rhat, drift, stages.covered(row, own, total)

        at_once = None if jax.default_backend() == "cpu" else _ROWS_AT_ONCE
        return jax.lax.map(one, np.arange(len(data_set)), batch_size=at_once)

    if direction is None:
        (sums, rhat, drift, covered), slopes = every_row(), None
    else:
        (sums, rhat, drift, covered), tangents = jax.jvp(every_row, (0.0,), (1.0,))
        slopes = tangents[0].total
    return diagnostics.conclude(sums, slopes, rhat, drift, covered, budget.effort(method, plan))
