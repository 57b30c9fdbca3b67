"""Draws that are kept on request: paths of the chain, and weighted points of the alternative's posterior."""

import jax
import numpy as np

from ipjax.core import transition
from ipjax.core.values import Theta
from ipjax.estimators import two_sided
from ipjax.estimators.averages import Bridge
from ipjax.estimators.method import CHAINLESS
from ipjax.estimators.relay import Relay
from ipjax.estimators.row import Bulk, Kernel
from ipjax.numerics import noise
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, PyTree
from ipjax.run import placement
from ipjax.run.compiled import Form

_FIRST_COUNTER = np.uint32(2**30)  # apart from the noise of the chain and of the integration
_POSTERIOR_POINTS = 2048
_POSTERIOR_STEPS = 32


def _walk(kernel: Kernel, key: Array, theta0: Theta, counters: Array, spare: int, record: PyTree) -> PyTree:
    """`record(step, u)` after each row of counters, with axes (rows, replicates, ...)."""
    replicates, lanes = theta0.scale.shape
    dimensions = sum(transition.noise_sizes(kernel.pair)) + spare

    def move(theta0: Theta, shift: Array) -> tuple[Theta, PyTree]:
        u = noise.uniforms(shift, lanes, theta0.scale.dtype)
        step = transition.transition(*kernel, theta0, u)
        return step.theta0, record(step, u)

    def one(theta0: Theta, counter: Array) -> tuple[Theta, PyTree]:
        return jax.vmap(move)(theta0, noise.shifts(key, _FIRST_COUNTER + counter, replicates, dimensions))

    def several(theta0: Theta, row: Array) -> tuple[Theta, PyTree]:
        theta0, records = jax.lax.scan(one, theta0, row)
        return theta0, jax.tree.map(lambda leaf: leaf[-1], records)

    return jax.lax.scan(several, theta0, counters.astype(np.uint32))[1]


@placement.Compiled
def paths(shape: tuple[Form, int, int], packed: Array, key: Array, theta0: Theta) -> tuple[Theta, Theta]:
    """Both models' parameters in the box's frame, with axes (..., replicates, lanes, steps)."""
    form, steps, every = shape
    counters = np.arange(steps * every).reshape(steps, every)
    thetas = _walk(
        form.layout.unpack(packed).kernel, key, theta0, counters, 0, lambda step, _: (step.theta0, step.theta1)
    )
    return jax.tree.map(lambda leaf: leaf.transpose(*range(2, leaf.ndim - 1), 1, -1, 0), thetas)


def _relayed(relay: Relay, kernel: Kernel, key: Array, theta0: Theta) -> tuple[Theta, Array]:
    """The first half of the steps fills the relay's filter."""
    counters = np.arange(4 * _POSTERIOR_STEPS)[:, None]
    walked = _walk(kernel, key, theta0, counters, relay.noise_size, lambda step, u: (step, u))
    unfilled = jax.vmap(relay.unfilled)(theta0.scale)
    found = jax.lax.scan(lambda paths, now: jax.vmap(relay.advance)(paths, *now), unfilled, walked)[1][1]
    return jax.tree.map(lambda leaf: jax.numpy.concatenate(leaf[len(counters) // 2 :], -1), found)


@placement.Compiled
def posterior(form: Form, packed: Array, bulk: Bulk, prior: PyTree, key: Array) -> tuple[Theta, Array]:
    """Draws in the data's frame and log weights, with axes (..., replicates, points).

    `prior` is a table, or the places of settled chains, or nothing where the prior has a closed form.
    """
    row, method = form.layout.unpack(packed), form.method
    if method.estimator == "idle" and row.pair.relayed:
        found = _relayed(
            Relay(row, bulk, method.replicates), Kernel(row.pair, row.constraint).in_frame(row.box), key, prior
        )
    elif method.estimator == "idle":
        bridge, kernel = Bridge(row, bulk), Kernel(row.pair, row.constraint).in_frame(row.box)
        counters = np.arange(_POSTERIOR_STEPS)[:, None]
        found = _walk(kernel, key, prior, counters, bridge.noise_size, lambda step, u: bridge.weighted(step, u)[1])
        found = jax.tree.map(lambda leaf: jax.numpy.concatenate(leaf, -1), found)
    else:

        def replicate(ratio: Array, shift: Array) -> tuple[Theta, Array]:
            u = noise.uniforms(shift, _POSTERIOR_POINTS, packed.dtype)
            if method.estimator in CHAINLESS:
                return two_sided.reciprocal(row.pair.alternative, bulk.alternative_nodes, row, bulk, u)
            return two_sided.alternative_draws(row, bulk, replace(prior, ratio=ratio), u)

        shifts = noise.shifts(key, _FIRST_COUNTER, method.replicates, sum(two_sided.noise_sizes(row.pair)))
        found = jax.vmap(replicate)(None if prior is None else prior.ratio, shifts)
    return jax.tree.map(lambda leaf: jax.numpy.moveaxis(leaf, 0, -2), found)
