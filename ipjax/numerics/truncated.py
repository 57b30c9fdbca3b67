"""Truncated draws as smooth functions of uniform noise, accurate for any location and scale.

`loc + scale * z` loses every digit when the interval is far out in a tail or is tiny beside the scale, and the chain
visits both. There the draw is measured from the interval's edge instead.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc

from ipjax.numerics.lanes import once
from ipjax.numerics.special import LOG_SQRT_2PI, bounded_exp, normal_quantile
from ipjax.numerics.tracing import Array


class Truncation(NamedTuple):
    draw: Callable[[Array], Array]  # the quantile function
    log_mass: Array


def inside(x: Array, low: Array, high: Array) -> Array:
    """Undo a last-digit excursion past an edge. Plain clipping would also change the derivative."""
    frozen = jax.lax.stop_gradient(x)
    return jax.lax.stop_gradient(jnp.clip(frozen, low, high)) + (x - frozen)


def truncated_normal(loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
    single = jnp.result_type(loc, scale, low, high) == jnp.float32
    # A quotient's derivatives take powers of the divisor, so tail probabilities are lifted away from underflow.
    far_from, narrow_below, lift = (8.0, 0.1, 2.0**26) if single else (30.0, 1e-3, 1e60)
    # Reflect, so that the interval is [start, start + width] with its middle at or above the mean.
    reflected = loc - low > high - loc
    edge, sign = jnp.where(reflected, high, low), jnp.where(reflected, -1, 1).astype(jnp.result_type(loc, scale))
    start, width = sign * (edge - loc) / scale, (high - low) / scale
    far = start > far_from
    from_edge = far | (width < narrow_below)

    # Each branch sees harmless values where the other is used, which keeps derivatives finite.
    near = jnp.where(far, 0, start)
    tail = 0.5 * erfc(jnp.abs(near) * 0.5**0.5)
    below, above = jnp.where(near < 0, tail, 1 - tail), jnp.where(near < 0, 1 - tail, tail)
    end = jnp.where(reflected, loc - low, high - loc) / scale
    beyond = 0.5 * erfc(jnp.where(from_edge, jnp.abs(near) + 1, jnp.minimum(end, 40)) * 0.5**0.5)

    # From the edge, the cumulative hazard is a cubic in the offset t, to working precision.
    inverse = 1 / jnp.where(far, start, far_from)
    q = inverse * inverse
    series = 1 - q * (2 - q * (10 - q * (74 - q * (706 - q * 8162))))
    central_hazard = jnp.exp(-0.5 * jnp.maximum(near, -1) ** 2 - LOG_SQRT_2PI) * lift / (above * lift)
    central_slope = central_hazard * (central_hazard - jnp.maximum(near, -1))
    hazard = jnp.where(far, start + inverse * series, central_hazard)
    slope = jnp.where(far, 1 - q * (1 - q * (6 - q * (50 - q * 518))), central_slope)
    central_bend = central_slope * (2 * central_hazard - near) - central_hazard
    bend = jnp.where(far, inverse * q * (2 - q * (24 - q * 300)), jnp.where(from_edge, central_bend, 0))
    reach = jnp.where(width < 8, width, 8)
    kept = -jnp.expm1(-reach * (hazard + reach * (slope / 2 + reach * bend / 6)))

    def draw(u: Array) -> Array:
        v, rest = jnp.where(reflected, 1 - u, u), jnp.where(reflected, u, 1 - u)
        upper, lower = above * rest + beyond * v, below * rest + (1 - beyond) * v
        # At a tie, minimum would average opposite derivatives.
        z = normal_quantile(jnp.where(upper < lower, upper, lower))
        central = loc + sign * scale * jnp.where(upper < lower, -z, z)

        target = -jnp.log1p(-v * kept) / hazard
        t = 2 * target / (1 + jnp.sqrt(1 + 2 * slope * target / hazard))
        t -= bend * t**3 / (6 * (hazard + slope * t + 0.75 * t))  # the last term stands for a far tail's quartic
        return inside(jnp.where(from_edge, edge + sign * scale * t, central), low, high)

    log_far_tail = -0.5 * jnp.where(far, start, 0) ** 2 - LOG_SQRT_2PI
    mass = jnp.where(from_edge, kept * jnp.where(far, 1 / hazard, above), above - beyond)
    return Truncation(draw, jnp.log(mass) + jnp.where(far, log_far_tail, 0))


def normal_draw_about(loc: Array, scale: Array, low: Array, high: Array, u: Array) -> Array:
    """The draw of `truncated_normal` for one location that all lanes share.

    If it is inside the interval, no digits cancel at any scale, and the plain inverse is a third of the work.
    """

    def plain() -> Array:
        unit = 2**0.5 * scale
        first, last = (once(jax.lax.erf((edge - loc) / unit)) for edge in (low, high))
        limit = 1 - jnp.finfo(u.dtype).epsneg
        return inside(loc + unit * jax.lax.erf_inv(inside(first * (1 - u) + last * u, -limit, limit)), low, high)

    return jax.lax.cond((low < loc) & (loc < high), plain, lambda: truncated_normal(loc, scale, low, high).draw(u))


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
        return inside(anchor + radius * rise / jnp.maximum(cosine * run - sine * rise, 1e-8 * cosine), low, high)

    return Truncation(draw, jnp.log((last - first) / math.pi))


def _minus_log(taken: Array, left: Array) -> Array:
    """-log(left), where taken + left = 1, from whichever of the two has more digits."""
    small = taken < 0.5
    return -jnp.where(small, jnp.log1p(-jnp.where(small, taken, 0)), jnp.log(jnp.where(small, 1, left)))


def _one_minus_exp(x: Array) -> Array:
    """1 - exp(-x). JAX differentiates expm1 as expm1 + 1, which has no digits left for large x."""
    return jnp.where(x < 1, -jnp.expm1(-x), 1 - jnp.exp(-x))


def _decay(u: Array, rest: Array, width: Array) -> Array:
    """The quantile of the standard exponential law truncated to [0, width]; `rest` is 1 - u."""
    return _minus_log(u * _one_minus_exp(width), rest + u * jnp.exp(-width))


def _reflect(loc: Array, scale: Array, low: Array, high: Array) -> tuple[Array, Array, Array, Array, Array]:
    """For a symmetric law: whether to reflect, the edge nearer to loc, the signed scale and the standard interval."""
    reflected = loc - low > high - loc
    edge, step = jnp.where(reflected, high, low), jnp.where(reflected, -scale, scale)
    return reflected, edge, step, (edge - loc) / step, (jnp.where(reflected, low, high) - loc) / step


def truncated_exponential(loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
    """An interval below `loc` has no mass, and its draws are its upper edge."""
    empty = high <= loc
    start = jnp.where(empty, high, jnp.where(low < loc, loc, low))
    width = jnp.where(empty, 1, (high - start) / scale)
    log_mass = jnp.where(empty, -jnp.inf, (loc - start) / scale + jnp.log(_one_minus_exp(width)))
    return Truncation(lambda u: inside(start + scale * _decay(u, 1 - u, width), low, high), log_mass)


def truncated_laplace(loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
    reflected, edge, step, start, end = _reflect(loc, scale, low, high)
    width, in_tail = (high - low) / scale, start >= 0
    depth = jnp.where(in_tail, 1, -start)
    below, above = _one_minus_exp(depth), _one_minus_exp(end)

    def draw(u: Array) -> Array:
        v, rest = jnp.where(reflected, 1 - u, u), jnp.where(reflected, u, 1 - u)
        past = v * above - rest * below  # twice the probability between the peak and the draw
        sign = jnp.where(past < 0, -1, 1).astype(past.dtype)
        outer = jnp.where(past < 0, jnp.exp(-depth) + v * (below + above), jnp.exp(-end) + rest * (below + above))
        central = loc + step * sign * _minus_log(sign * past, outer)
        return inside(jnp.where(in_tail, edge + step * _decay(v, rest, width), central), low, high)

    mass = jnp.where(in_tail, _one_minus_exp(width), below + above) / 2
    return Truncation(draw, jnp.log(mass) - jnp.where(in_tail, start, 0))


def truncated_logistic(loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
    reflected, edge, step, start, end = _reflect(loc, scale, low, high)
    width, from_edge = (high - low) / scale, start > -1
    # The odds against the start, or for it where it is far below the centre, and against the end: none overflows.
    first, last = jnp.exp(jnp.where(from_edge, -start, start)), jnp.exp(-end)
    kept = _one_minus_exp(width) / (1 + last)  # of the probability above the start

    def draw(u: Array) -> Array:
        v, rest = jnp.where(reflected, 1 - u, u), jnp.where(reflected, u, 1 - u)
        lost = jnp.exp(-width) * (1 + first) / (1 + last)
        offset = jnp.log1p(v * kept * first) + _minus_log(v * kept, rest + v * lost)
        early, late = rest / (1 + first), v / (1 + last)
        central = loc + step * (jnp.log(early * first + late) - jnp.log(early + late * last))
        return inside(jnp.where(from_edge, edge + step * offset, central), low, high)

    return Truncation(draw, jnp.log(kept) - jnp.log1p(first) - jnp.where(from_edge, start, 0))


def truncated_log_exponential(loc: Array, scale: Array, low: Array, high: Array, mirror: bool = False) -> Truncation:
    """exp(z) is a truncated exponential variable. With `mirror`, exp(-z) is."""
    step, (start, end) = (-scale, (high, low)) if mirror else (scale, (low, high))
    first, last, width = (start - loc) / step, (end - loc) / step, (high - low) / scale
    limits = jnp.finfo(first.dtype)
    log_span = last + jnp.log(_one_minus_exp(width))  # of exp(z)
    flat = log_span < 2 * math.log(limits.eps)
    span = jnp.exp(jnp.where(flat, 2 * math.log(limits.eps), jnp.minimum(log_span, 7)))

    def draw(u: Array) -> Array:
        v, rest = (1 - u, u) if mirror else (u, 1 - u)
        excess = _decay(v, rest, span)
        share = excess / span
        from_end = end - step * _decay(1 - share, share, width)
        from_start = start + step * jnp.log1p(excess * jnp.exp(-jnp.maximum(first, -2)))
        central = loc + step * jnp.log(jnp.exp(jnp.minimum(first, 0)) + excess)
        return inside(jnp.where(last < 1, from_end, jnp.where(first > -1, from_start, central)), low, high)

    return Truncation(draw, jnp.where(flat, log_span, jnp.log(_one_minus_exp(span))) - bounded_exp(first))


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
    precision = max(float(jnp.finfo(first.dtype).eps), 1e-11)  # of the log odds, which may come from a table
    narrow = width < precision ** (1 / 3) * (1 + jnp.abs(first))

    # Over a narrow interval the log-density is a straight line.
    heights = log_density(first), log_density(last)
    rising = heights[1] > heights[0]
    top, fall = jnp.where(rising, heights[1], heights[0]), jnp.where(rising, 1, -1) * (heights[1] - heights[0])
    level = fall < jnp.finfo(first.dtype).eps ** (1 / 3)  # where ratios to the fall have no accurate derivative
    steep = jnp.where(level, 1, fall)
    log_mean = jnp.where(level, -fall / 2, jnp.log(_one_minus_exp(steep) / steep))

    odds = log_odds(jnp.where(narrow, -0.5, first)), log_odds(jnp.where(narrow, 0.5, last))
    below, above = [jax.nn.log_sigmoid(o) for o in odds], [jax.nn.log_sigmoid(-o) for o in odds]

    def draw(u: Array) -> Array:
        log_u, log_rest = jnp.log(u), jnp.log1p(-u)
        mixed = [jnp.logaddexp(side[0] + log_rest, side[1] + log_u) for side in (below, above)]
        wide = loc + scale * from_log_odds(mixed[0] - mixed[1])
        v, rest = jnp.where(rising, 1 - u, u), jnp.where(rising, u, 1 - u)
        offset = jnp.where(level, v * (1 - fall * rest / 2), _decay(v, rest, steep) / steep) * (high - low)
        return inside(jnp.where(narrow, jnp.where(rising, high - offset, low + offset), wide), low, high)

    wide_mass = below[1] + above[0] + jnp.log(-jnp.expm1(jnp.minimum(odds[0] - odds[1], -1e-30)))
    return Truncation(draw, jnp.where(narrow, top + jnp.log(width) + log_mean, wide_mass))
