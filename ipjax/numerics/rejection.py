"""Rejection sampling for many lanes at once, in a bounded loop.

A lane's proposals come from a hash of its own seed, and it keeps the first that is accepted, so its draw does not
depend on the other lanes. The work does: each round deals a fixed number of proposals among the lanes that still wait,
so one unlucky lane does not hold up thousands.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ipjax.numerics import noise
from ipjax.numerics.tracing import Array, PyTree

_LEAST_PROPOSALS = 512  # in a round; fewer would cost less than the loop's own overhead
_FEW = 32  # lanes, which fill the vector registers
_LANES_PER_PROPOSAL = 4  # measured to be the quickest for sets that fill about half of their box


class _Round(NamedTuple):
    x: Array
    accepted: Array
    tries: Array


def over_all_lanes(function: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
    """Under `vmap`, make the batch part of the last axis, so that the function's loops and branches stay single."""
    joined = jax.custom_batching.custom_vmap(function)

    @joined.def_vmap
    def rule(size: int, batched: list[PyTree], lanes: PyTree) -> tuple[PyTree, PyTree]:
        def merge(leaf: Array, has_axis: bool) -> Array:
            leaf = jnp.moveaxis(leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape)), 0, -2)
            return leaf.reshape(*leaf.shape[:-2], leaf.shape[-2] * leaf.shape[-1])

        found = joined(jax.tree.map(merge, lanes, batched[0]))
        found = jax.tree.map(lambda leaf: jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], size, -1), -2, 0), found)
        return found, jax.tree.map(lambda _: True, found)

    return joined


def first_accepted(
    propose: Callable[[PyTree, Array], tuple[Array, Array]], parameters: PyTree, u: Array, most_tries: int
) -> tuple[Array, Array]:
    """Each lane's draw, and whether it was accepted within `most_tries`. Every array ends in the axis of lanes.

    `propose(parameters, u)` gives a sample and whether it is accepted. The first proposal uses `u` itself.
    """
    lanes, seed = u.shape[-1], noise.seed_of(u)
    proposals = max(lanes // _LANES_PER_PROPOSAL, _LEAST_PROPOSALS)
    slot = jnp.arange(proposals, dtype=jnp.int32)

    def waiting(now: _Round) -> Array:
        return ~now.accepted & (now.tries < most_tries)

    def one_round(now: _Round) -> _Round:
        queue = _first_indices(waiting(now), proposals)
        count = (queue < lanes).sum(dtype=jnp.int32)
        turn = jax.lax.div(slot, count)
        place = slot - turn * count
        lane = queue[place]
        number = now.tries[lane] + turn
        fresh = noise.hashed(seed[lane], number, len(u), u.dtype)
        x, accepted = propose(jax.tree.map(lambda leaf: leaf[..., lane], parameters), fresh)
        accepted &= number < most_tries
        winner = jnp.full_like(slot, proposals).at[place].min(jnp.where(accepted, slot, proposals))
        served = jnp.where(winner < proposals, queue, lanes)
        return _Round(
            now.x.at[:, served].set(x[:, jnp.minimum(winner, proposals - 1)], mode="drop"),
            now.accepted.at[served].set(True, mode="drop"),
            now.tries.at[queue].add(jax.lax.div(proposals - 1 - slot, count) + 1, mode="drop"),
        )

    x, accepted = propose(parameters, u)
    hopeless = jnp.isnan(x).any(0)  # from invalid parameters
    first = _Round(x, accepted, jnp.where(hopeless, most_tries, 0).astype(jnp.int32))
    last = jax.lax.while_loop(lambda now: waiting(now).any(), one_round, first)
    return last.x, last.accepted


def for_few(function: Callable[[PyTree], Array], inputs: PyTree, flags: Array, others: Array) -> Array:
    """`function(inputs)` in the flagged lanes and `others` in the rest, at a cost that follows the number flagged."""

    def some(state: tuple[Array, Array]) -> tuple[Array, Array]:
        found, left = state
        queue = _first_indices(left, _FEW)
        lanes = jnp.where(queue < len(left), queue, queue[0])
        values = function(jax.tree.map(lambda leaf: leaf[..., lanes], inputs))
        return found.at[..., queue].set(values, mode="drop"), left.at[queue].set(False, mode="drop")

    return jax.lax.while_loop(lambda state: state[1].any(), some, (others, flags))[0]


def _first_indices(flags: Array, count: int) -> Array:
    """Where the first `count` flags are set, padded with the length. `jnp.nonzero` makes two running sums, not one."""
    rank = jnp.where(flags, jnp.cumsum(flags, dtype=jnp.int32) - 1, count)
    index = jnp.arange(len(flags), dtype=jnp.int32)
    return jnp.full(count, len(flags), jnp.int32).at[rank].set(index, mode="drop")
