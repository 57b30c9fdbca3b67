"""Grids that follow a log-density in one variable, at any place and scale. Nodes run along the first axis."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array, is_traced, namespace

_GOLDEN = 0.381966
_MOST_PROBES = 120
_OUTWARD = 3  # the ratio of successive distances from the mode
_BLIND = 0, 2, -2, 16, -16, 1e9, -1e9  # tried in turn while no point has a positive density


class Peak(NamedTuple):
    """Of a density with one mode, or with two that have the same width."""

    first: Array
    last: Array
    width: Array  # about a standard deviation, for a normal density
    low: Array  # beyond these, the density is negligible
    high: Array

    def merged(self) -> "Peak":
        """For the product of the densities along the first axis."""
        return Peak(self.first.min(0), self.last.max(0), self.width.min(0), self.low.min(0), self.high.max(0))

    def grid(self, cells: int, fineness: Array = 1) -> tuple[Array, Array]:
        """Nodes that are even in s = Σ asinh((t - mode) / width) / 2, and their log weights by the trapezoid rule.

        A traced `fineness` of 1 or 2 multiplies the cells, so that one program serves both. Spare cells are empty.
        """

        def stretch(t: Array) -> Array:
            return once(jnp.arcsinh((t - self.first) / self.width) + jnp.arcsinh((t - self.last) / self.width)) / 2

        start, end = stretch(self.low), stretch(self.high)
        xp, index = namespace(fineness), np.arange(cells * (1 + is_traced(fineness)) + 1, dtype=start.dtype)
        index, cells = index.reshape(-1, *[1] * start.ndim), cells * fineness
        places = xp.where(index < cells, index / cells, 1)
        shares = ((index < cells) / 2 + ((index > 0) & (index <= cells)) / 2).astype(start.dtype) / cells
        growth, half = once(jnp.exp(start + places * (end - start))), (self.last - self.first) / 2
        cosh, sinh = (growth + 1 / growth) / 2, (growth - 1 / growth) / 2
        root = once(jnp.sqrt(self.width**2 + (half / cosh) ** 2))
        slope = (self.width**2 * cosh + half**2 / cosh**3) / root
        nodes = jnp.where(places == 0, self.low, jnp.where(places == 1, self.high, self.first + half + sinh * root))
        return once(nodes), jnp.log(slope * (end - start) * shares)


def finite(log_density: Array) -> Array:
    """Users' densities overflow or are undefined far from their mass. There they count as negligible."""
    return once(jnp.where(jnp.isfinite(log_density), log_density, -1e30))


def find(
    log_density: Callable[[Array], Array], start: Array, step: Array, low: Array, high: Array, depth: float | None
) -> Peak:
    """Golden-section search in [low, high], with steps that grow from `step` until the mode is bracketed.

    The bracket shrinks until the log-density falls by less than 1 at both its ends. Then the search goes outward, to
    where it falls by `depth`. With no depth it keeps the whole interval, and takes more care over the mode. It needs
    no derivative, and gives none.
    """
    start, step, low, high = jnp.broadcast_arrays(*jax.lax.stop_gradient((jnp.clip(start, low, high), step, low, high)))
    unseen, eps = -jnp.finfo(start.dtype).max, jnp.finfo(start.dtype).eps
    sides = np.array([-1, 1], start.dtype).reshape(2, *[1] * start.ndim)

    def probe(state: tuple) -> tuple:
        # Each side has the bracket's end and its height, the furthest point that matters and the nearest that does not.
        count, _, best, top, ends, heights, within, beyond = state
        least, blind = 8 * eps * (jnp.abs(best) + eps * step), top == unseen
        lengths, further = jnp.abs(ends - best), _OUTWARD * jnp.maximum(jnp.abs(within - best), least)
        # A positive move shrinks the bracket, and a negative one goes outward.
        falls, outward = top - heights, jnp.where(1.2 * further < jnp.abs(beyond - best), -further, 0)
        too_long = falls > 1
        if depth is None:
            # A heavy-tailed peak can hide in a long side whose end is high. The other side's slope shows that.
            hides = (falls[::-1] <= 1) & (falls[::-1] * lengths > 2.5 * lengths[::-1])
            too_long, outward = too_long | hides, jnp.zeros_like(outward)
        moves = once(jnp.where(too_long & (lengths > least), lengths, outward))
        shrinks = (jnp.maximum(*moves) > 0) & ~blind
        rightward = (moves[1] > moves[0]) == shrinks
        move, share = jnp.where(rightward, moves[1], moves[0]), jnp.where(rightward, heights[1], heights[0]) == unseen
        stride = jnp.where(
            shrinks, jnp.minimum(2 * jnp.abs(best - start) + step, jnp.where(share, 1, _GOLDEN) * move), -move
        )
        anywhere = jnp.where(count == 0, start, jnp.array(_BLIND, start.dtype).at[count - 1].get(mode="clip"))
        at = once(jnp.clip(jnp.where(blind, anywhere, best + jnp.where(rightward, stride, -stride)), low, high))
        height = jax.lax.stop_gradient(log_density(at))
        height = once(jnp.where(jnp.isfinite(height), height, unseen / 2))

        better, busy = (height > jnp.maximum(top, unseen / 2)) & (shrinks | blind), (move != 0) & ~blind
        point, point_height = jnp.where(better, best, at), jnp.where(better, top, height)
        best, top = jnp.where(better, at, best), jnp.where(better, height, top)
        chosen, matters = (
            busy & ((sides > 0) == (rightward != better)),
            top - point_height <= (jnp.inf if depth is None else depth),
        )
        is_end = chosen & (shrinks | (top - height <= 1))
        ends, heights = jnp.where(is_end, point, ends), jnp.where(is_end, point_height, heights)
        within, beyond = (
            jnp.where(chosen & (matters | shrinks), point, within),
            jnp.where(chosen & ~matters, point, beyond),
        )
        going = (busy | (blind & (better | (count < len(_BLIND))))).any() & (count < _MOST_PROBES)
        return count + 1, going, best, top, ends, heights, within, beyond

    limits = jnp.stack([low, high])
    first = 0, True, start, jnp.full_like(start, unseen), limits, jnp.full_like(limits, unseen), limits, limits
    _, _, best, _, ends, _, _, (low, high) = jax.lax.while_loop(lambda state: state[1], probe, first)
    least = 0 if depth is None else 1e-6 * (high - low)
    return Peak(best, best, jnp.maximum((ends[1] - ends[0]) / 2, least) + eps**2, low, high)
