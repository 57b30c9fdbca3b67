"""Splitting by scale: weighted chains that spend equal effort on scales that a plain chain would seldom visit.

This is the weighted ensemble method. Each stratum keeps its total weight exactly and each
chain's expected weight is unchanged, so nothing is biased. The choices are frozen under differentiation, which
leaves the derivative unbiased too.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core import transition
from ipjax.core.constraint import Constraint
from ipjax.core.model import Chart, Pair
from ipjax.core.values import Theta
from ipjax.data import Spread
from ipjax.estimators.table import Grid
from ipjax.models.linear import LinearModel
from ipjax.numerics import splines
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array, is_traced, namespace

STRATA = 16
LEANING_DEGREES = 5  # of a training sample, from which `leaning` pays
_WORTHWHILE = 3.5  # split when a plain chain would spend less than exp(-this) of its time at the data's scale
_ERRATIC_REACH = 6  # in the same terms; beyond it, the weights of an erratic chart get a heavy tail


def depth_for(chart: Chart, shortfall: Array) -> Array:
    """How far below the bulk the strata must reach, for data `shortfall` below it in log scale; 0 for no splitting.

    Depths are rounded, so that similar data share a simulation.
    """
    xp = namespace(shortfall)
    grain = 1 / chart.rarity
    depth = xp.ceil((shortfall + 2 * chart.degrees**-0.5) / grain) * grain
    return xp.where((shortfall * chart.rarity > _WORTHWHILE) & (not chart.bounded), depth, 0)


def reaches(pair: Pair, constraint: Constraint, spread: Spread) -> bool:
    """Whether splitting finds the data's scale, as far as is known before a trace runs."""
    if pair.chart is None or not pair.chart.erratic or not constraint.bounded or is_traced(constraint, spread):
        return True
    shortfall = np.log(np.max(constraint.b) / np.min(spread.rms) / 3**0.5)
    return bool(shortfall * pair.chart.rarity < _ERRATIC_REACH)


def leaning(
    pair: Pair, constraint: Constraint, grid: Grid, theta0: Theta, weight: Array, u: Array, offset: Array
) -> tuple[transition.Step, Array]:
    """A transition that leans toward a tight training sample when the chain is deep, and the new weights.

    With many values a sample is seldom tight, and the deep strata would be filled by a few lucky chains.
    """
    below_bulk = jax.lax.stop_gradient(grid.bulk - jnp.log(theta0.scale))
    strength = jnp.clip(2 * below_bulk - 1, 0, 1) * (grid.depth > 0) * min(grid.chart.rarity / grid.chart.degrees, 0.45)
    narrower = theta0._replace(scale=once(theta0.scale * jnp.sqrt(1 - strength)))
    x, design, theta1 = transition.outward(pair, constraint, narrower, u)
    true, used = (
        pair.null.log_density(x, theta, design) - pair.null.restrict(constraint, theta, design).log_mass
        for theta in (theta0, narrower)
    )
    weight *= once(jnp.exp(jnp.where(strength > 0, true - used, 0)))
    weight /= weight.sum()
    if isinstance(pair.alternative, LinearModel) and grid.chart.erratic:
        # The luck is in the fit, which is seldom tame, and it strikes chains of every scale alike.
        wildness = jnp.log(pair.alternative.scatter(theta1)) / 2 - grid.bulk
        theta1, weight = jax.lax.cond(
            grid.depth > 0,
            lambda: resample(theta1, weight, 0.5 - wildness, grid.depth, offset, by_weight=0.5),
            lambda: (theta1, weight),
        )
    return transition.Step(theta0, x, design, theta1, *transition.homeward(pair, constraint, theta1, u)), weight


def resample(
    theta: Theta, weight: Array, below_bulk: Array, depth: Array, u: Array, by_weight: float = 0
) -> tuple[Theta, Array]:
    """Deal a share of the lanes to the strata by weight and the rest equally, and resample systematically in each."""
    live, weight = weight, jax.lax.stop_gradient(weight)
    lanes = weight.shape[0]
    stratum = jnp.clip(jnp.ceil(jax.lax.stop_gradient(below_bulk) / depth * (STRATA - 2)), 0, STRATA - 1).astype(int)
    running = jnp.cumsum(jnp.where(stratum[:, None] == np.arange(STRATA), weight[:, None], 0), axis=0)
    masses, occupied = running[-1], running[-1] > 0
    shares = jnp.cumsum((1 - by_weight) * occupied / occupied.sum() + by_weight * masses / masses.sum())
    ends = jnp.cumsum(occupied) + jnp.round(shares * (lanes - occupied.sum())).astype(int)
    sizes = jnp.diff(ends, prepend=0)

    mass, slots, end = (splines.lookup(part, stratum) for part in (masses, sizes, ends))
    after = splines.lookup(running.ravel(), np.arange(lanes) * STRATA + stratum)
    first, last = (jnp.floor(total / jnp.where(mass > 0, mass, 1) * slots + u) for total in (after - weight, after))
    slot = jnp.where((last > first) & (first < slots), end - slots + jnp.maximum(first, 0).astype(int), lanes)
    starts = jnp.zeros(lanes, int).at[slot].max(stratum * lanes + np.arange(lanes), mode="drop")
    home, parent = jnp.divmod(jax.lax.cummax(starts), lanes)
    change = live / jnp.where(weight > 0, weight, 1)  # 1, with the weight's own derivative
    return jax.tree.map(lambda leaf: leaf[..., parent], theta), (masses / jnp.maximum(sizes, 1))[home] * change[parent]
