"""Many chains in independent replicates, summarised as they run, so that memory does not grow with the steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core import transition
from ipjax.core.transition import Step
from ipjax.core.values import Theta
from ipjax.estimators.row import Kernel
from ipjax.estimators.sums import Sums
from ipjax.numerics import noise
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import Module
from ipjax.numerics.tracing import Array, PyTree

REPLICATES = 32  # their spread gives a standard error to about an eighth
BLOCK = noise.NESTED  # steps whose shifts come from one call of the generator
_MONITOR_EVERY = 4  # steps, since monitoring costs about as much as a transition


class Ensemble(NamedTuple):
    """Every field begins with an axis of replicates. A solved table has no chains, and so only a `total`."""

    theta0: PyTree  # a `Theta`
    weight: Array  # sums to 1 in each replicate
    total: PyTree  # what the tally has gathered
    moments: Array  # (halves of the kept steps, powers 0 to 2, monitors)
    paths: PyTree = None  # what a tally carries from step to step


class Span(NamedTuple):
    """Steps `start` to `stop` of a run that keeps those from `keep`, and begins its second half at `middle`."""

    start: Array
    stop: Array
    keep: Array
    middle: Array


class Tally(Module):
    """What an estimator does beside one replicate's chains. As it stands, it runs plain chains and gathers nothing."""

    @property
    def noise_size(self) -> int:
        """The uniforms that it needs at each step, after the transition's."""
        return 0

    def empty(self) -> PyTree:
        return Sums.empty()

    def merge(self, first: PyTree, second: PyTree) -> PyTree:
        return first.merge(second)

    def dispersed(self, u: Array, place: Array, spread: Array) -> tuple[Array, Array, Array]:
        """The chains' first locations, log scales and weights. `place` and `spread`, in (-1, 1), are the replicate's.

        Replicates start apart, so that a short burn-in shows as disagreement between them.
        """
        return 0.9 * place + 0.1 * (2 * u[0] - 1), spread + u[1] - 1.5, jnp.ones_like(u[0])

    def first_paths(self, like: Array) -> PyTree:
        return None

    def step(self, kernel: Kernel, theta0: Theta, weight: Array, u: Array) -> tuple[Step, Array]:
        """A transition, and the chains' new weights."""
        return transition.transition(*kernel, theta0, u), weight

    def add(self, state: Ensemble, kernel: Kernel, step: Step, u: Array, weight: Array) -> Ensemble:
        """The state with this step in its total. The weights are 0 during the burn-in."""
        return state

    def resampled(self, kernel: Kernel, state: Ensemble, offsets: Array) -> Ensemble:
        """All the replicates after a step. Each has one uniform in `offsets`."""
        return state

    def is_deep(self, log_scale: Array) -> Array:
        """1 for the chains whose total weight is slowest to settle."""
        return jnp.zeros_like(log_scale)


def start(kernel: Kernel, tally: Tally, key: Array, which: Array, replicates: int, lanes: int) -> Ensemble:
    places, spreads = 2 * (which + 0.5) / replicates - 1, 2 * ((which * 0.618034 + 0.5) % 1) - 1  # the golden ratio

    def one(shift: Array, place: Array, spread: Array) -> Ensemble:
        loc, log_scale, weight = tally.dispersed(noise.uniforms(shift, lanes, place.dtype), place, spread)
        theta0 = kernel.pair.null.start(loc, log_scale, kernel.constraint)
        return Ensemble(theta0, weight / weight.sum(), tally.empty(), jnp.zeros((2, 3, 3)), tally.first_paths(weight))

    return jax.vmap(one)(noise.shifts(key, np.uint32(2**32 - 1), replicates, 2)[which], places, spreads)


def _moments(kernel: Kernel, tally: Tally, theta0: Theta, weight: Array) -> Array:
    loc, log_scale = kernel.pair.null.coordinates(theta0)
    # The squashing tames heavy tails, yet a walk that escapes keeps growing.
    values = loc * jax.lax.rsqrt(jnp.sqrt(1 + loc * loc)), log_scale, tally.is_deep(log_scale)
    sums = [once(jnp.stack([weight * value**power for value in map(once, values)])).sum(-1) for power in (1, 2)]
    return jnp.stack([jnp.ones(3), *sums])


def advance(
    kernel: Kernel, tally: Tally, key: Array, which: Array, replicates: int, state: Ensemble, span: Span
) -> Ensemble:
    """Run the replicates `which` over a span of steps, in blocks, so that a new number of steps compiles nothing.

    The noise depends on the numbers of the replicate and the step alone, not on how the work is divided.
    """
    lanes = state.weight.shape[1]
    dimensions = sum(transition.noise_sizes(kernel.pair)) + tally.noise_size

    def move(state: Ensemble, shift: Array, kept: Array) -> Ensemble:
        u = noise.uniforms(shift[1:], lanes, state.weight.dtype)
        step, weight = tally.step(kernel, state.theta0, state.weight, u)
        return tally.add(state, kernel, step, u, weight * kept)._replace(theta0=step.theta0, weight=weight)

    def monitor(moments: Array, theta0: Theta, weight: Array, half: Array) -> Array:
        now = jax.vmap(lambda *lanes: _moments(kernel, tally, *lanes))(*jax.lax.stop_gradient((theta0, weight)))
        return moments + jnp.where(np.arange(2)[:, None, None] == half, now[:, None], 0)

    def one_step(number: Array, state: Ensemble, shifts: Array) -> Ensemble:
        shift, kept = shifts[number % BLOCK], number >= span.keep
        state = jax.vmap(move, (0, 0, None))(state, shift, kept)
        due = kept & (((number - span.keep) % _MONITOR_EVERY == 0) | (number == span.middle))
        watched = state.moments, state.theta0, state.weight, number >= span.middle
        state = state._replace(moments=jax.lax.cond(due, monitor, lambda moments, *_: moments, *watched))
        return tally.resampled(kernel, state, (shift[:, 0] >> 8) * 2.0**-24)

    empty = jax.vmap(lambda _: tally.empty())(state.weight)

    def one_block(block: Array, state: Ensemble) -> Ensemble:
        shifts = noise.shifts(key, block, BLOCK * replicates, dimensions + 1).reshape(BLOCK, replicates, -1)[:, which]
        first, last = jnp.maximum(block * BLOCK, span.start), jnp.minimum((block + 1) * BLOCK, span.stop)
        # Gathering a block apart from the total keeps float32 sums accurate over long runs.
        fresh = state._replace(total=empty)
        end = jax.lax.fori_loop(first, last, lambda number, now: one_step(number, now, shifts), fresh)
        return end._replace(total=tally.merge(state.total, end.total))

    # A span that starts in the burn-in forgets whatever was gathered before.
    total, moments = jax.tree.map(
        lambda old, none: jnp.where(span.start > span.keep, old, none), (state.total, state.moments), (empty, 0)
    )
    state = state._replace(total=total, moments=moments)
    return jax.lax.fori_loop(span.start // BLOCK, -(-span.stop // BLOCK), one_block, state)
