"""Splitting by scale: weighted chains that spend equal effort on scales that a plain chain would seldom visit.

This is the weighted ensemble method. Each stratum keeps its total weight exactly and each
chain's expected weight is unchanged, so nothing is biased. The choices are frozen under differentiation, which
leaves the derivative unbiased too.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.capabilities import PriorShape
from ipjax.core.transition import Step, transition
from ipjax.core.values import Theta
from ipjax.estimators.ensemble import Ensemble, Tally
from ipjax.estimators.histogram import Histogram
from ipjax.estimators.row import Kernel
from ipjax.estimators.table import Grid
from ipjax.numerics import splines
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array, namespace

STRATA = 16
_TILTED_DEGREES = 5  # of a training sample, from which tilting was measured to pay
_WORTHWHILE = 3.5  # split when a plain chain would spend less than exp(-this) of its time at the data's scale


def depth_for(prior_shape: PriorShape, shortfall: Array) -> Array:
    """How far below the bulk the strata must reach, for data `shortfall` below it in log scale; 0 for no splitting.

    Depths are rounded, so that similar data share a simulation.
    """
    xp = namespace(shortfall)
    grain = 1 / prior_shape.lower_rate
    depth = xp.ceil((shortfall + 2 * prior_shape.degrees**-0.5) / grain) * grain
    return xp.where((shortfall * prior_shape.lower_rate > _WORTHWHILE) & (not prior_shape.bounded), depth, 0)


class SplitChains(Tally):
    """Weighted chains that fill a histogram. With a depth of 0 they are plain chains."""

    histogram: Histogram

    @staticmethod
    def on(grid: Grid, dense: bool) -> "SplitChains":
        located, bounded = grid.prior_shape.located, grid.prior_shape.bounded
        bins = grid.refinement * (128 if located and not bounded else 256)
        return SplitChains(Histogram(grid, bins, grid.location_knots + 2 if located else 1, dense))

    @property
    def grid(self) -> Grid:
        return self.histogram.grid

    def empty(self) -> Array:
        return self.histogram.empty()

    def merge(self, first: Array, second: Array) -> Array:
        return first + second

    def dispersed(self, u: Array, place: Array, spread: Array) -> tuple[Array, Array, Array]:
        """Evenly across the set, which is what a slowly mixing location converges to, and with the prior's tails."""
        grid, prior_shape = self.grid, self.grid.prior_shape
        plain = 0.5 * spread + jnp.log(u[1]) / prior_shape.lower_rate - jnp.log1p(-u[1]) / prior_shape.degrees
        log_scale = grid.typical + jnp.where(grid.depth > 0, -grid.depth * u[1], plain)
        return 2 * u[0] - 1, log_scale, jnp.exp(-prior_shape.lower_rate * grid.depth * u[1])

    def step(self, kernel: Kernel, theta0: Theta, weight: Array, u: Array) -> tuple[Step, Array]:
        """A deep chain draws its training sample with a narrower scale, and is weighted back.

        With many values a sample is seldom tight, and the deep strata would be filled by a few lucky chains.
        """
        grid, null = self.grid, kernel.pair.null
        if grid.prior_shape.degrees < _TILTED_DEGREES:
            return super().step(kernel, theta0, weight, u)
        shortfall = jax.lax.stop_gradient(grid.typical - jnp.log(theta0.scale))
        tilt = (
            jnp.clip(2 * shortfall - 1, 0, 1)
            * (grid.depth > 0)
            * min(grid.prior_shape.lower_rate / grid.prior_shape.degrees, 0.45)
        )
        narrower = theta0._replace(scale=once(theta0.scale * jnp.sqrt(1 - tilt)))
        step = transition(*kernel, narrower, u)._replace(origin=theta0)
        true, used = (
            null.log_density(step.x, theta, step.design) - null.restrict(kernel.constraint, theta, step.design).log_mass
            for theta in (theta0, narrower)
        )
        weight *= once(jnp.exp(jnp.where(tilt > 0, true - used, 0)))
        return step, weight / weight.sum()

    def add(self, state: Ensemble, kernel: Kernel, step: Step, u: Array, weight: Array) -> Ensemble:
        return state._replace(total=self.histogram.add(state.total, kernel, step, u, weight))

    def resampled(self, kernel: Kernel, state: Ensemble, offsets: Array) -> Ensemble:
        if self.grid.prior_shape.bounded:
            return state

        def split(theta0: Theta, weight: Array, offset: Array) -> tuple[Theta, Array]:
            _, log_scale = kernel.pair.null.coordinates(theta0)
            return resample(theta0, weight, self.grid.typical - log_scale, self.grid.depth, offset)

        chains = state.theta0, state.weight
        theta0, weight = jax.lax.cond(self.grid.depth > 0, jax.vmap(split), lambda *same: same[:2], *chains, offsets)
        return state._replace(theta0=theta0, weight=weight)

    def is_deep(self, log_scale: Array) -> Array:
        return ((self.grid.depth > 0) & (log_scale < self.grid.typical - 0.8 * self.grid.depth)).astype(log_scale.dtype)


def resample(theta: Theta, weight: Array, shortfall: Array, depth: Array, u: Array) -> tuple[Theta, Array]:
    """Deal the lanes equally to the occupied strata, and resample systematically in each."""
    live, weight = weight, jax.lax.stop_gradient(weight)
    lanes = weight.shape[0]
    stratum = jnp.clip(jnp.ceil(jax.lax.stop_gradient(shortfall) / depth * (STRATA - 2)), 0, STRATA - 1).astype(int)
    running = jnp.cumsum(jnp.where(stratum[:, None] == np.arange(STRATA), weight[:, None], 0), axis=0)
    masses, occupied = running[-1], running[-1] > 0
    shares = jnp.cumsum(occupied / occupied.sum())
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
