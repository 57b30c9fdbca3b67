"""Many chains in independent replicates, compressed as they run, so that memory does not grow with the steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core import transition
from ipjax.core.constraint import Constraint
from ipjax.core.model import Pair
from ipjax.core.values import Theta
from ipjax.estimators import splitting
from ipjax.estimators.averages import Average
from ipjax.estimators.relay import Relay
from ipjax.estimators.row import Kernel
from ipjax.estimators.table import Tabulation
from ipjax.numerics import noise
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array, PyTree

Tally = Tabulation | Average | Relay
REPLICATES = 32
BLOCK = noise.NESTED  # steps whose shifts come from one call of the generator
_MONITOR_EVERY = 4


class Ensemble(NamedTuple):
    """Every field begins with an axis of replicates. A solved table has no chains, and so only a `total`."""

    theta0: PyTree  # a `Theta`
    weight: Array  # sums to 1 in each replicate
    total: PyTree  # what the tally has gathered
    moments: Array  # (halves of the kept steps, powers 0 to 2, monitors)
    paths: PyTree = None  # a relay's filter


class Span(NamedTuple):
    """Steps `start` to `stop` of a run that keeps those from `keep`, and begins its second half at `middle`."""

    start: Array
    stop: Array
    keep: Array
    middle: Array


def start(kernel: Kernel, tally: Tally, key: Array, which: Array, replicates: int, lanes: int) -> Ensemble:
    """Replicates start at different scales, so that a short burn-in shows as disagreement between them.

    Averages start them at different places too. A table starts each one evenly across the box, which is what a
    slowly mixing location converges to.
    """
    offset, dispersal = 2 * (which + 0.5) / replicates - 1, 2 * ((which * 0.618034 + 0.5) % 1) - 1

    def one(shift: Array, offset: Array, dispersal: Array) -> Ensemble:
        u = noise.uniforms(shift, lanes, offset.dtype)
        loc, log_scale, weight = 0.9 * offset + 0.1 * (2 * u[0] - 1), dispersal + u[1] - 1.5, jnp.ones(lanes)
        if isinstance(tally, Tabulation):
            grid = tally.grid
            plain = 0.5 * dispersal + jnp.log(u[1]) / grid.chart.rarity - jnp.log1p(-u[1]) / grid.chart.degrees
            loc, log_scale = 2 * u[0] - 1, grid.bulk + jnp.where(grid.depth > 0, -grid.depth * u[1], plain)
            weight = jnp.exp(-grid.chart.rarity * grid.depth * u[1])
        return Ensemble(
            kernel.pair.null.start(loc, log_scale, kernel.constraint),
            weight / weight.sum(),
            tally.empty(),
            jnp.zeros((2, 3, 3)),
            tally.unfilled(weight) if isinstance(tally, Relay) else None,
        )

    return jax.vmap(one)(noise.shifts(key, np.uint32(2**32 - 1), replicates, 2)[which], offset, dispersal)


def _moments(pair: Pair, tally: Tally, theta0: Theta, weight: Array) -> Array:
    loc, log_scale = pair.null.coordinates(theta0)
    deep = jnp.zeros_like(loc)
    if isinstance(tally, Tabulation):
        deep = ((tally.grid.depth > 0) & (log_scale < tally.grid.bulk - 0.8 * tally.grid.depth)).astype(loc.dtype)
    # The squashing tames heavy tails, yet a walk that escapes keeps growing.
    values = loc * jax.lax.rsqrt(jnp.sqrt(1 + loc * loc)), log_scale, deep
    sums = [once(jnp.stack([weight * value**power for value in map(once, values)])).sum(-1) for power in (1, 2)]
    return jnp.stack([jnp.ones(3), *sums])


def _offset(shift: Array) -> Array:
    """The uniform number of a systematic resampling."""
    return (shift[0] >> 8) * 2.0**-24


def advance(
    pair: Pair,
    constraint: Constraint,
    tally: Tally,
    key: Array,
    which: Array,
    replicates: int,
    state: Ensemble,
    span: Span,
) -> Ensemble:
    """Run some of the replicates, in the frame of the box.

    The noise depends on the numbers of the replicate and the step alone, not on how the work is divided.
    """
    lanes = state.weight.shape[1]
    chain_noise = sum(transition.noise_sizes(pair))
    dimensions = chain_noise + tally.noise_size

    def move(state: Ensemble, shift: Array, replicate: Array, kept: Array) -> PyTree:
        theta0, weight, total, _, paths = state
        u = noise.uniforms(shift[1:], lanes, weight.dtype)
        u = pair.own_designs(u, slice(chain_noise - 2, chain_noise), replicate, replicates)
        if isinstance(tally, Tabulation) and tally.grid.chart.degrees >= splitting.LEANING_DEGREES:
            step, weight = splitting.leaning(pair, constraint, tally.grid, theta0, weight, u, _offset(shift))
        else:
            step = transition.transition(pair, constraint, theta0, u)
        if isinstance(tally, Relay):
            return step.theta0, weight, *tally.gather(total, paths, step, u, weight * kept)
        return step.theta0, weight, tally.add(total, pair, constraint, step, u, weight * kept), None

    def split(theta0: Theta, weight: Array, shift: Array) -> tuple[Theta, Array]:
        assert isinstance(tally, Tabulation)
        below_bulk = tally.grid.bulk - pair.null.coordinates(theta0)[1]
        return splitting.resample(theta0, weight, below_bulk, tally.grid.depth, _offset(shift))

    def monitor(moments: Array, theta0: Theta, weight: Array, half: Array) -> Array:
        now = jax.vmap(lambda *lanes: _moments(pair, tally, *lanes))(*jax.lax.stop_gradient((theta0, weight)))
        return moments + jnp.where(np.arange(2)[:, None, None] == half, now[:, None], 0)

    def one_step(number: Array, state: Ensemble, shifts: Array) -> Ensemble:
        shift, kept = shifts[number % BLOCK], number >= span.keep
        theta0, weight, total, paths = jax.vmap(move, (0, 0, 0, None))(state, shift, which, kept)
        due = kept & (((number - span.keep) % _MONITOR_EVERY == 0) | (number == span.middle))
        moments = jax.lax.cond(
            due, monitor, lambda *same: same[0], state.moments, theta0, weight, number >= span.middle
        )
        if isinstance(tally, Tabulation) and not (tally.grid.chart.bounded or tally.grid.chart.erratic):
            splits = tally.grid.depth > 0
            theta0, weight = jax.lax.cond(splits, jax.vmap(split), lambda *same: same[:2], theta0, weight, shift)
        return Ensemble(theta0, weight, total, moments, paths)

    empty = jax.vmap(lambda _: tally.empty())(state.weight)

    def one_block(block: Array, state: Ensemble) -> Ensemble:
        shifts = noise.shifts(key, block, BLOCK * replicates, dimensions + 1).reshape(BLOCK, replicates, -1)[:, which]
        first, last = jnp.maximum(block * BLOCK, span.start), jnp.minimum((block + 1) * BLOCK, span.stop)
        # Gathering a block apart from the total keeps float32 sums accurate over long runs.
        end = jax.lax.fori_loop(
            first, last, lambda number, now: one_step(number, now, shifts), state._replace(total=empty)
        )
        return end._replace(total=tally.merge(state.total, end.total))

    # A span that starts in the burn-in forgets whatever was gathered before.
    total, moments = jax.tree.map(
        lambda old, none: jnp.where(span.start > span.keep, old, none), state[2:4], (empty, 0)
    )
    state = state._replace(total=total, moments=moments)
    return jax.lax.fori_loop(span.start // BLOCK, -(-span.stop // BLOCK), one_block, state)
