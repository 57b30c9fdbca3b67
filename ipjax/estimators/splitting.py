"""Splitting by scale: weighted chains that spend equal effort on scales that a plain chain would seldom visit.

This is the weighted ensemble method of Huber and Kim (1996). Each stratum keeps its total weight exactly and each
chain's expected weight is unchanged, so nothing is biased. The choices are frozen under differentiation, which
leaves the derivative unbiased too.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.models.protocol import Chart, Theta
from ipjax.numerics import splines
from ipjax.numerics.tracing import Array, namespace

STRATA = 16
_WORTHWHILE = 3.5  # split when a plain chain would spend less than exp(-this) of its time at the data's scale


def depth_for(chart: Chart, shortfall: Array) -> Array:
    """How far below the bulk the strata must reach, for data `shortfall` below it in log scale; 0 for no splitting.

    Depths are rounded, so that similar data share a simulation.
    """
    xp = namespace(shortfall)
    grain = 1 / chart.rarity
    depth = xp.ceil((shortfall + 2 * chart.degrees**-0.5) / grain) * grain
    return xp.where((shortfall * chart.rarity > _WORTHWHILE) & (not chart.bounded), depth, 0)


def resample(theta: Theta, weight: Array, below_bulk: Array, depth: Array, u: Array) -> tuple[Theta, Array]:
    """Give every stratum the same number of lanes, by systematic resampling within it."""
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
    return jax.tree.map(lambda leaf: leaf[..., parent], theta), jnp.repeat(running[-1] / slots, slots)
