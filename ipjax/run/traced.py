"""Traced calls: one round of `batch`, as one pure function."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.estimators import diagnostics
from ipjax.estimators.base import Estimator
from ipjax.estimators.diagnostics import Outcome
from ipjax.estimators.goal import Goal
from ipjax.estimators.row import Direction
from ipjax.estimators.transfer import DEEPEST
from ipjax.numerics.devices import chunk_size, map_rows
from ipjax.numerics.packing import Layout, take
from ipjax.numerics.tracing import Array
from ipjax.quality import Effort
from ipjax.run import batch, budget, interpolation
from ipjax.run.batch import Prior, Static
from ipjax.run.job import Job, Rows
from ipjax.run.mapping import mappable, row_count

_LEAST_INTERPOLATED = 128  # rows; for fewer, compiling the interpolation costs more than many calls save


class Call(NamedTuple):
    """What is static in a traced call."""

    estimator: Estimator
    deep_estimator: Estimator | None  # for data that turn out to be beyond a solved table
    goal: Goal
    direction: Direction | None


class _Program(NamedTuple):
    call: Call
    layout: Layout
    kernel_layout: Layout
    chain_direction: Direction | None
    chunk: int


class _Chain(NamedTuple):
    kernel: Array
    key: Array
    stored: tuple[Prior, Effort] | None  # in place of a simulation


def _prior(program: _Program, estimator: Estimator, rows: Rows) -> tuple[Prior, Effort]:
    goal = program.call.goal
    depth = estimator.depth(rows.kernel.pair, rows.shortfalls[0]) * (goal.steps is None)
    plan = budget.traced_plan(estimator, rows.kernel, goal, depth)
    prior = batch.NO_PRIOR
    if estimator.simulates:
        layout, packed = rows.settings(depth, with_rows=estimator.sees_data, count=1)
        static = Static(estimator, layout, program.chain_direction, sharded=False)
        prior = batch.simulate(static, packed[0], take(rows.arrays, 0), rows.keys[0], plan)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), (prior, plan.effort(estimator)))


def _run(program: _Program, chain: _Chain, readers: tuple, shortfall: Array, differentiated: bool) -> Outcome:
    """A `mapping.Unit`. A derivative may point across the axes of an interpolation, so it is never interpolated."""
    (estimator, deep, goal, direction), (matrix, arrays), count = program.call, readers, row_count(readers)
    matrix = jnp.broadcast_to(matrix, (count, matrix.shape[1]))
    kernels = program.kernel_layout, chain.kernel[None], chain.key[None]
    rows = Rows(program.layout, matrix, *kernels, shortfall[None], arrays, jnp.arange(count))
    simulate = [functools.partial(_prior, program, one, rows) for one in (deep, estimator) if one is not None]
    prior, effort = chain.stored or (simulate[0]() if deep is None else jax.lax.cond(shortfall > DEEPEST, *simulate))
    if estimator.sees_data:
        pooled = diagnostics.Pooled.of_sums(*take(prior.summary, None))
        return diagnostics.conclude(pooled, prior.rhat, prior.drift, effort)

    plan = budget.traced_plan(estimator, rows.kernel, goal, np.float64(0))
    static, effort = (
        Static(estimator, program.layout, direction, False),
        effort._replace(points=estimator.points(plan.blocks)),
    )

    def outcomes(rows: Rows, wanted: Array = None) -> Outcome:
        def one(index: Array) -> Outcome:
            arrays = jax.tree.map(lambda leaf: leaf[index if len(leaf) > 1 else 0], rows.arrays)
            blocks = 0, plan.blocks if wanted is None else plan.blocks * wanted[index], plan.nested
            integrals = batch.evaluate.pure(static, rows.matrix[index], arrays, chain.key, prior.summary, blocks)
            pooled = diagnostics.Pooled.of_integrals(integrals[None, None], direction is not None)
            return take(diagnostics.conclude(pooled, prior.rhat, prior.drift, effort), 0)

        return map_rows(one, jnp.arange(len(rows.matrix)), program.chunk)

    if differentiated or count < _LEAST_INTERPOLATED or not interpolation.may_serve(estimator, goal, rows, count):
        return outcomes(rows)
    valid = jnp.isfinite(rows.matrix).all(1) & (rows.layout.unpack(rows.matrix).box.unit > 0)
    stand_ins = jnp.where(valid[:, None], rows.matrix, rows.matrix[jnp.argmax(valid)])
    design = interpolation.Design.of(rows._replace(matrix=stand_ins), most_axes=2)
    found = design.interpolate(outcomes(design.nodes(), design.grid.used & design.pays()), goal)
    outcome = jax.tree.map(lambda leaf: jnp.where(valid, leaf.astype(float).T, jnp.nan).T, found.outcome)
    return jax.lax.cond(design.pays() & found.accurate, lambda: outcome, lambda: outcomes(rows))


@functools.lru_cache(256)
def _compiled(program: _Program) -> Callable:
    return mappable(functools.partial(_run, program), program.chunk, not program.call.estimator.sees_data)


def estimate(call: Call, job: Job, stored: tuple[Prior, Effort] | None) -> Outcome:
    """Every row of the job, flattened."""
    rows, estimator = job.packed(), call.estimator
    direction = batch.chain_direction(estimator, job.kernels, call.direction)
    chunk = chunk_size(estimator.bytes_for(rows.kernel))
    run = _compiled(_Program(call, rows.layout, rows.kernel_layout, direction, chunk))

    chain_of = np.arange(len(rows.matrix)) if estimator.sees_data else job.chain_of()
    order = np.argsort(chain_of, kind="stable").reshape(chain_of.max() + 1, -1)
    floats = rows.matrix, rows.kernels, rows.shortfalls, rows.arrays, stored
    matrix, kernels, shortfalls, arrays, stored = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), floats)
    shortfalls = jax.lax.stop_gradient(
        jnp.where(shortfalls < 80, shortfalls, -80)
    )  # invalid data must not set the depth

    def pick(leaf: Array, index: Array) -> Array:
        return leaf[0] if len(leaf) == 1 else jnp.asarray(leaf)[index]

    def one(index: Array) -> Outcome:
        own = jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else leaf[jnp.asarray(rows.data_set)[index]], arrays)
        chain = _Chain(pick(kernels, index[0]), jnp.asarray(pick(rows.keys, index[0])), stored)
        return run(chain, (matrix[index], own), shortfalls[index].max())

    if len(order) == 1:
        return one(order[0])
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[np.argsort(order.ravel())], jax.vmap(one)(order))
