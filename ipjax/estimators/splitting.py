"""Splitting by scale: weighted chains that spend equal effort on scales that a plain chain would seldom visit.

This is the weighted ensemble method. Each stratum keeps its total weight exactly and each
chain's expected weight is unchanged, so nothing is biased. The choices are frozen under differentiation, which
leaves the derivative unbiased too.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import chain
from ipjax.constraints import Constraint
from ipjax.estimators.table import Grid
from ipjax.models.protocol import Chart, Pair, Theta
from ipjax.numerics import splines
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array, namespace

STRATA = 16
LEANING_DEGREES = 5  # of a training sample, from which `leaning` pays
_WORTHWHILE = 3.5  # split when a plain chain would spend less than exp(-this) of its time at the data's scale


def depth_for(chart: Chart, shortfall: Array) -> Array:
    """How far below the bulk the strata must reach, for data `shortfall` below it in log scale; 0 for no splitting.

    Depths are rounded, so that similar data share a simulation.
    """
    xp = namespace(shortfall)
    grain = 1 / chart.rarity
    depth = xp.ceil((shortfall + 2 * chart.degrees**-0.5) / grain) * grain
    return xp.where((shortfall * chart.rarity > _WORTHWHILE) & (not chart.bounded), depth, 0)


def leaning(pair: Pair, constraint: Constraint, grid: Grid, theta0: Theta, u: Array) -> tuple[chain.Step, Array]:
    """A transition that leans toward a tight training sample when the chain is deep, and its weight.

    With many values a sample is seldom tight, and the deep strata would be filled by a few lucky chains.
    """
    below_bulk = jax.lax.stop_gradient(grid.bulk - jnp.log(theta0.scale))
    strength = jnp.clip(2 * below_bulk - 1, 0, 1) * (grid.depth > 0) * min(grid.chart.rarity / grid.chart.degrees, 0.45)
    narrower = theta0._replace(scale=once(theta0.scale * jnp.sqrt(1 - strength)))
    step = chain.transition(pair, constraint, narrower, u)
    true, used = (
        pair.null.log_density(step.x, theta, step.design) - pair.null.restrict(constraint, theta, step.design).log_mass
        for theta in (theta0, narrower)
    )
    return step, once(jnp.exp(jnp.where(strength > 0, true - used, 0)))


def resample(theta: Theta, weight: Array, below_bulk: Array, depth: Array, u: Array) -> tuple[Theta, Array]:
    """Give every stratum the same number of lanes, by systematic resampling within it."""
    live, weight = weight, jax.lax.stop_gradient(weight)
    lanes = weight.shape[0]
    slots = lanes // STRATA
    stratum = jnp.clip(jnp.ceil(jax.lax.stop_gradient(below_bulk) / depth * (STRATA - 2)), 0, STRATA - 1).astype(int)
    running = jnp.cumsum(jnp.where(stratum[:, None] == np.arange(STRATA), weight[:, None], 0), axis=0)
    mass = splines.lookup(running[-1], stratum)
    after = splines.lookup(running.ravel(), np.arange(lanes) * STRATA + stratum)
    first, last = (jnp.floor(total / jnp.where(mass > 0, mass, 1) * slots + u) for total in (after - weight, after))
    slot = jnp.where((last > first) & (first < slots), stratum * slots + jnp.maximum(first, 0).astype(int), lanes)
    starts = jnp.zeros(lanes, int).at[slot].max(np.arange(lanes), mode="drop")
    parent = jax.lax.cummax(starts.reshape(STRATA, slots), axis=1).ravel()
    change = live / jnp.where(weight > 0, weight, 1)  # 1, with the weight's own derivative
    return jax.tree.map(lambda leaf: leaf[..., parent], theta), jnp.repeat(running[-1] / slots, slots) * change[parent]
