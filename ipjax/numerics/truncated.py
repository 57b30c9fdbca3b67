"""Truncated draws as smooth functions of uniform noise, accurate for any location and scale.

`loc + scale * z` loses every digit when the interval is far out in a tail or is tiny beside the scale, and the chain
visits both. There the draw is measured from the interval's edge instead.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, ndtri

from ipjax.numerics.special import LOG_SQRT_2PI
from ipjax.numerics.tracing import Array


class Truncation(NamedTuple):
    draw: Callable[[Array], Array]  # the quantile function
    log_mass: Array


def _inside(x: Array, low: Array, high: Array) -> Array:
    """Undo a last-digit excursion past an edge. Plain clipping would also change the derivative."""
    frozen = jax.lax.stop_gradient(x)
    return jax.lax.stop_gradient(jnp.clip(frozen, low, high)) + (x - frozen)


def truncated_normal(loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
    single = jnp.result_type(loc, scale, low, high) == jnp.float32
    far_from, narrow_below = (8.0, 0.1) if single else (30.0, 1e-3)
    # Reflect, so that the interval is [start, start + width] with its middle at or above the mean.
    reflected = loc - low > high - loc
    edge, sign = jnp.where(reflected, high, low), jnp.where(reflected, -1, 1).astype(jnp.result_type(loc, scale))
    start, width = sign * (edge - loc) / scale, (high - low) / scale
    far = start > far_from
    from_edge = far | (width < narrow_below)

    # Each branch sees harmless values where the other is used, which keeps derivatives finite.
    near = jnp.minimum(jnp.where(from_edge & far, 0, start), far_from)
    tail = 0.5 * erfc(jnp.abs(near) * 0.5**0.5)
    below, above = jnp.where(near < 0, tail, 1 - tail), jnp.where(near < 0, 1 - tail, tail)
    end = jnp.where(reflected, loc - low, high - loc) / scale
    beyond = 0.5 * erfc(jnp.where(from_edge, jnp.abs(near) + 1, jnp.minimum(end, 40)) * 0.5**0.5)

    # From the edge, the cumulative hazard is a cubic in the offset t, to working precision.
    inverse = 1 / jnp.where(far, start, far_from)
    q = inverse * inverse
    series = 1 - q * (2 - q * (10 - q * (74 - q * (706 - q * 8162))))
    central_hazard = jnp.exp(-0.5 * jnp.maximum(near, -1) ** 2 - LOG_SQRT_2PI) / above
    central_slope = central_hazard * (central_hazard - jnp.maximum(near, -1))
    hazard = jnp.where(far, start + inverse * series, central_hazard)
    slope = jnp.where(far, 1 - q * (1 - q * (6 - q * (50 - q * 518))), central_slope)
    central_bend = central_slope * (2 * central_hazard - near) - central_hazard
    bend = jnp.where(far, inverse * q * (2 - q * (24 - q * 300)), jnp.where(from_edge, central_bend, 0))
    reach = jnp.minimum(width, 8)
    kept = -jnp.expm1(-reach * (hazard + reach * (slope / 2 + reach * bend / 6)))

    def draw(u: Array) -> Array:
        v, rest = jnp.where(reflected, 1 - u, u), jnp.where(reflected, u, 1 - u)
        upper, lower = above * rest + beyond * v, below * rest + (1 - beyond) * v
        z = ndtri(jnp.minimum(upper, lower))
        central = loc + sign * scale * jnp.where(upper < lower, -z, z)

        target = -jnp.log1p(-v * kept) / hazard
        t = 2 * target / (1 + jnp.sqrt(1 + 2 * slope * target / hazard))
        t -= bend * t**3 / (6 * (hazard + slope * t))
        return _inside(jnp.where(from_edge, edge + sign * scale * t, central), low, high)

    log_far_tail = -0.5 * jnp.where(far, start, 0) ** 2 - LOG_SQRT_2PI
    mass = jnp.where(from_edge, kept * jnp.where(far, 1 / hazard, above), above - beyond)
    return Truncation(draw, jnp.log(mass) + jnp.where(far, log_far_tail, 0))


def truncated_cauchy(loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
    # Angles are measured from the interval's nearest point. Any point would do, so it needs no derivative.
    anchor = jax.lax.stop_gradient(jnp.clip(loc, low, high))
    offset = anchor - loc
    radius = jnp.hypot(scale, offset)
    cosine, sine = scale / radius, offset / radius

    def angle(edge: Array) -> Array:
        step = (edge - anchor) / radius
        return jnp.arctan(step * cosine / (1 + step * sine))

    first, last = angle(low), angle(high)

    def draw(u: Array) -> Array:
        turn = first * (1 - u) + last * u
        rise, run = jnp.sin(turn), jnp.cos(turn)  # XLA vectorises these, but not tan
        # Rounding can carry the angle just past the pole, where the draw belongs at the edge.
        return _inside(anchor + radius * rise / jnp.maximum(cosine * run - sine * rise, 1e-8 * cosine), low, high)

    return Truncation(draw, jnp.log((last - first) / math.pi))


def truncated_by_log_odds(
    log_density: Callable[[Array], Array],
    log_odds: Callable[[Array], Array],
    from_log_odds: Callable[[Array], Array],
    loc: Array,
    scale: Array,
    low: Array,
    high: Array,
) -> Truncation:
    """Any continuous law, from the log odds of its CDF, which keep their digits in both tails."""
    first, last, width = (low - loc) / scale, (high - loc) / scale, (high - low) / scale
    narrow = width < jnp.finfo(first.dtype).eps ** (1 / 3) * (1 + jnp.abs(first))

    # Over a narrow interval the log-density is a straight line.
    heights = log_density(first), log_density(last)
    rising = heights[1] > heights[0]
    fall = jnp.maximum(jnp.abs(heights[1] - heights[0]), 1e-10)
    kept = -jnp.expm1(-fall)

    odds = log_odds(jnp.where(narrow, -0.5, first)), log_odds(jnp.where(narrow, 0.5, last))
    below, above = [jax.nn.log_sigmoid(o) for o in odds], [jax.nn.log_sigmoid(-o) for o in odds]

    def draw(u: Array) -> Array:
        log_u, log_rest = jnp.log(u), jnp.log1p(-u)
        mixed = [jnp.logaddexp(side[0] + log_rest, side[1] + log_u) for side in (below, above)]
        wide = loc + scale * from_log_odds(mixed[0] - mixed[1])
        offset = -jnp.log1p(-jnp.where(rising, 1 - u, u) * kept) / fall * (high - low)
        return _inside(jnp.where(narrow, jnp.where(rising, high - offset, low + offset), wide), low, high)

    wide_mass = below[1] + above[0] + jnp.log(-jnp.expm1(jnp.minimum(odds[0] - odds[1], -1e-30)))
    return Truncation(draw, jnp.where(narrow, jnp.maximum(*heights) + jnp.log(width * kept / fall), wide_mass))
