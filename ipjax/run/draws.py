"""Draws that are kept on request: paths of the chain, and weighted points of the alternative's posterior."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core import transition
from ipjax.core.transition import Step
from ipjax.core.values import Theta
from ipjax.estimators.averages import Bridge
from ipjax.estimators.row import DataArrays, Kernel, Row, Setting
from ipjax.estimators.two_sided import Integrating
from ipjax.numerics import noise
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, PyTree
from ipjax.run import adaptive, budget, placement
from ipjax.run.batch import Static

_FIRST_COUNTER = np.uint32(2**30)  # apart from the noise of the chain and of the integration
_POSTERIOR_POINTS = 2048  # in each replicate
_POSTERIOR_STEPS = 32
_ENOUGH_EFFECTIVE = 4000  # draws


def _walk(
    kernel: Kernel, key: Array, start: tuple[Theta, PyTree], counters: Array, spare: int, record: Callable
) -> PyTree:
    """What `record(carried, step, u)` gives after each row of counters, with axes (rows, replicates, ...)."""
    replicates, lanes = start[0].scale.shape
    dimensions = sum(transition.noise_sizes(kernel.pair)) + spare

    def move(state: tuple, shift: Array) -> tuple[tuple, PyTree]:
        theta0, carried = state
        u = noise.uniforms(shift, lanes, theta0.scale.dtype)
        step = transition.transition(*kernel, theta0, u)
        recorded, carried = record(carried, step, u)
        return (step.theta0, carried), recorded

    def one(state: tuple, counter: Array) -> tuple[tuple, PyTree]:
        return jax.vmap(move)(state, noise.shifts(key, _FIRST_COUNTER + counter, replicates, dimensions))

    def several(state: tuple, row: Array) -> tuple[tuple, PyTree]:
        state, records = jax.lax.scan(one, state, row)
        return state, jax.tree.map(lambda leaf: leaf[-1], records)

    return jax.lax.scan(several, start, counters.astype(np.uint32))[1]


@placement.Compiled
def paths(shape: tuple[Static, int, int, bool], packed: Array, covariates: PyTree, key: Array, theta0: Theta) -> Step:
    """Every `every`-th of the transitions, in the set's frame, with axes (..., replicates, lanes, steps)."""
    static, steps, every, with_samples = shape

    def record(_: None, step: Step, u: Array) -> tuple[Step, None]:
        x, x_back = (step.x, step.x_back) if with_samples else (None, None)
        return step._replace(origin=None, x=x, x_back=x_back, design=None, design_back=None), None  # type: ignore[arg-type]

    counters = np.arange(steps * every).reshape(steps, every)
    found = _walk(static.layout.unpack(packed).kernel.given(covariates), key, (theta0, None), counters, 0, record)
    return jax.tree.map(lambda leaf: leaf.transpose(*range(2, leaf.ndim - 1), 1, -1, 0), found)


def _along_chains(bridge: Bridge, row: Row, arrays: DataArrays, theta0: Theta, key: Array) -> tuple[Theta, Array]:
    kernel = Kernel(row.pair, row.constraint).in_frame(row.box)
    tally = bridge.tally(Setting(kernel, 0.0, row), arrays)
    carried = jax.vmap(tally.first_paths)(theta0.scale)
    filling = 0 if carried is None else 2 * _POSTERIOR_STEPS  # a particle filter's first steps are not kept
    counters = np.arange(filling + max(filling, _POSTERIOR_STEPS))[:, None]
    _, alternative = _walk(kernel, key, (theta0, carried), counters, tally.noise_size, tally.weighted)  # type: ignore[attr-defined]
    return jax.tree.map(lambda leaf: jnp.concatenate(leaf[filling:], -1), alternative)


def _posterior(
    static: Static, packed: Array, arrays: DataArrays, prior: PyTree, key: Array, points: int = _POSTERIOR_POINTS
) -> tuple[Theta, Array]:
    """Draws in the data's frame and log weights, with axes (..., replicates, points).

    `prior` is a table, or the places of settled chains, or nothing where the prior has a closed form.
    """
    row, estimator = static.layout.unpack(packed), static.estimator
    if isinstance(estimator, Bridge):
        found = _along_chains(estimator, row, arrays, prior, key)
    else:
        assert isinstance(estimator, Integrating)

        def replicate(ratio: Array, shift: Array) -> tuple[Theta, Array]:
            u = noise.uniforms(shift, points, packed.dtype)
            return estimator.alternative_draws(row, arrays, prior and replace(prior, ratio=ratio), u)

        shifts = noise.shifts(key, _FIRST_COUNTER, estimator.replicates, estimator.noise_size(row.pair))
        found = jax.vmap(replicate)(prior and prior.ratio, shifts)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -2), found)


posterior = placement.Compiled(_posterior)
brief_posterior = placement.Compiled(functools.partial(_posterior, points=128))  # for each row of a large batch


def kept(group: adaptive.Group) -> tuple[Theta, Array]:
    """As `posterior`, for an estimator that `keeps_draws`. Its settled chains go on, a step at a time."""
    simulation, plan, stage = group.settled()
    state, found, first = stage.state, [], int(plan.steps)
    most = int(np.clip(budget.DEFAULT_SECONDS[0] / group.prices(1).each[0], _POSTERIOR_STEPS // 2, 512))
    for step in range(first, first + most):
        state = simulation.advance(state, step, step + 1)
        found.append(jax.tree.map(np.asarray, state.value.paths))
        if len(found) % _POSTERIOR_STEPS == 0:
            logs = np.array([log_weights for _, log_weights in found], float)
            weights = np.exp(logs - logs.max())
            if not weights.sum() ** 2 < _ENOUGH_EFFECTIVE * (weights**2).sum():
                break
    return jax.tree.map(lambda *leaves: np.moveaxis(np.concatenate(leaves, -1), 0, -2), *found)
