"""Traced calls: the same stages with a fixed budget, as one pure function."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.estimators import budget, diagnostics, ensemble, stages
from ipjax.estimators.diagnostics import Outcome
from ipjax.estimators.row import Bulk, Kernel, Row
from ipjax.numerics.packing import take
from ipjax.numerics.tracing import Array, PyTree
from ipjax.quality import Effort

_ROWS_AT_ONCE = 8


@functools.partial(jax.jit, static_argnums=(0, 1))
def estimate(
    method: stages.Method,
    goal: budget.Goal,
    kernels: Kernel,
    depth: Array,
    rows: Row,
    bulk: Bulk,
    data_set: Array,
    key: Array,
) -> Outcome:
    """`kernels` has a leading axis of rows, or of one if they all share a chain."""
    kernels, depth, rows, bulk = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), (kernels, depth, rows, bulk))
    plan = budget.fixed(method, kernels.pair, goal, depth)
    chained, averages = method.estimator != "closed-form", method.estimator in stages.AVERAGES

    def simulate(kernel: Kernel, row: Row | None, bulk: Bulk) -> PyTree:
        if not chained:
            return None, 1.0, 0.0
        tally, everyone = stages.tally_for(method, kernel, depth, row, bulk), np.arange(method.replicates)
        state = ensemble.start(kernel.pair, tally, key, everyone, method.replicates, method.lanes)
        span = ensemble.Span(*map(jnp.asarray, (0, plan.steps, plan.burn_in, plan.middle)))
        state = ensemble.advance(*kernel, tally, key, everyone, method.replicates, state, span)
        total = state.total if averages else stages.compress(method, kernel, depth, state.total)
        return total, *diagnostics.mixing(state.moments)

    shared = len(jax.tree.leaves(kernels)[0]) == 1
    common = simulate(take(kernels, 0), None, Bulk()) if shared and not averages else None

    def one(index: Array) -> Outcome:
        row, own = take(rows, index), take(bulk, data_set[index])
        total, rhat, drift = common or simulate(take(kernels, 0 if shared else index), row, own)
        sums, covered = total, 1.0
        if not averages:
            halves = jax.lax.map(
                lambda half: stages.evaluate(method, row, own, total, key, half, plan.blocks), np.arange(2)
            )
            sums, covered = take(halves, 0).merge(take(halves, 1)), stages.covered(row, own, total)
        points = 2.0 * stages.POINTS * method.replicates * plan.blocks * (not averages)
        effort = Effort(
            chained * method.replicates * method.lanes, chained * plan.steps, chained * plan.burn_in, points
        )
        return diagnostics.conclude(sums, None, rhat, drift, covered, effort)

    at_once = None if jax.default_backend() == "cpu" else _ROWS_AT_ONCE
    return jax.lax.map(one, np.arange(len(data_set)), batch_size=at_once)
