"""A normal law N(μ, σ² I) truncated to the unit ball, as a smooth map of uniform noise.

A point has a coordinate t along μ, and a distance sin α from that axis, in a uniform direction. Given α, t is normal,
truncated to ± cos α. With M(h) the probability that |t| ≤ h, the angle has the density

    sin(α)^(d - 2) · exp(-sin(α)² / 2σ²) · M(cos α) · cos α,     0 ≤ α ≤ π/2

which is smooth and periodic. So a few equally spaced nodes give its integral, and its CDF as a Fourier series, with an
error that falls exponentially in their number.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics import noise
from ipjax.numerics.lanes import larger, once, row_sum
from ipjax.numerics.roots import increasing_root
from ipjax.numerics.special import LOG_SQRT_2PI, log_scaled_normal_tail
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation, truncated_normal

_WINDOW = 5.3  # in σ on either side of the typical distance from the axis; under 2e-7 of the mass lies beyond
_TAIL = 1e-4  # the series has an absolute error, so quantiles beyond this follow a power law instead


def node_count(size: int) -> int:
    """Measured, over all means and scales, to keep the CDF's error near 1e-6, and below 1e-4."""
    return 4 * math.ceil(2 + 0.95 * size**0.5 if size > 2 else 3)


def _sine_and_cosine(angle: Array) -> tuple[Array, Array]:
    """On [0, π/2], by Taylor's series, which is several times quicker than XLA's functions."""
    powers = np.arange(11 if angle.dtype == jnp.float32 else 19, 0, -2) + 2
    series = np.array([(-1) ** (power // 2) / math.factorial(power) for power in powers], angle.dtype)

    def sine(x: Array) -> Array:
        return x + x**3 * functools.reduce(lambda total, term: total * x * x + term, series)

    return sine(angle), sine(math.pi / 2 - angle)


def _window(distance: Array, scale: Array, size: int) -> tuple[Array, Array]:
    """The angles that hold the mass. The law is near N(c μ, c σ² I), where c ≤ 1 solves c² ‖μ‖² + c d σ² = 1."""
    ratio = distance / scale
    inverse_square = size / 2 + jnp.hypot(size / 2, ratio / scale)  # 1 / (c σ²)
    sd = jnp.minimum(scale, jax.lax.rsqrt(inverse_square))
    ends = max((size - 2) ** 0.5 - 0.72 * _WINDOW, 0), (size - 2) ** 0.5 + _WINDOW - 0.8 * (size > 2) * (1 - 2 / size)
    low, high = (jnp.arcsin(jnp.minimum(sd * end, 1)) if end else jnp.zeros_like(sd) for end in ends)
    return jax.lax.stop_gradient((once(low), once(high)))


def _log_chord_mass(distance: Array, scale: Array, sine: Array, cosine: Array) -> Array:
    """log M(cos α), without the term -(‖μ‖ - 1)² / 2σ² of a mean outside the ball, which would swamp its digits."""
    gap, middle, half = (distance - 1) / scale, distance / scale, cosine / scale

    def exponent(shift: Array) -> Array:
        return jnp.where(gap > 0, shift * (gap + shift / 2), jax.nn.relu(gap + shift) ** 2 / 2)

    # Each branch sees harmless values where the other is used, which keeps derivatives finite.
    narrow = half * (1 + middle) < 0.1
    shift = sine * sine / (1 + cosine) / scale
    first, last = gap + shift, middle + half
    log_first = once(log_scaled_normal_tail(first))
    fall = log_first - log_scaled_normal_tail(last) + jnp.where(first > 0, 2 * middle * half, last * last / 2)
    wide = log_first - exponent(shift) + jnp.log(1 - jnp.exp(-jnp.where(narrow, 1, -larger(-fall, -50))))

    square, tilt = (jnp.where(narrow, value, 0) ** 2 for value in (half, half * middle))
    series = (tilt - square) / 6 - (tilt * tilt + 4 * tilt * square - 2 * square * square) / 180
    return jnp.where(narrow, jnp.log(2 * half) - LOG_SQRT_2PI - exponent(1 / scale) + series, wide)


def _series_cdf(phase: Array, terms: Array, odd: bool) -> Array:
    """Σ terms[k] (1 - cos((2k + 1) phase)) if odd; otherwise terms[0] phase + Σ terms[k] sin(2k phase)."""
    sine, cosine = _sine_and_cosine(phase)
    twice, nearer, further = 2 - 4 * sine * sine, 0, 0
    for term in terms[::-1] if odd else terms[:0:-1]:  # Clenshaw's recurrence
        nearer, further = term + twice * nearer - further, nearer
    return terms.sum(0) - cosine * (nearer - further) if odd else terms[0] * phase + 2 * sine * cosine * nearer


def _to_terms(count: int, odd: bool) -> np.ndarray:
    """From a density at equally spaced nodes in (0, π/2), times their spacing, to the terms of `_series_cdf`."""
    nodes, frequencies = (np.arange(count) + 0.5) * (np.pi / 2 / count), 2 * np.arange(count)[:, None] + odd
    return (np.sin if odd else np.cos)(frequencies * nodes) * (4 / np.pi) / np.where(frequencies, frequencies, 2)


def _phase_quantile(terms: Array, u: Array, odd: bool) -> Array:
    """The inverse of `_series_cdf`."""
    inner = jnp.clip(u, _TAIL, 1 - _TAIL)
    quarter = math.pi / 4
    phase = quarter + increasing_root(lambda t, a, p: _series_cdf(quarter + t, a, odd) - p, quarter, terms, inner)
    frozen_phase, frozen_terms = jax.lax.stop_gradient((phase, terms))
    density = jax.jvp(lambda t: _series_cdf(t, frozen_terms, odd), (frozen_phase,), (jnp.ones_like(phase),))[1]
    room = jnp.where(u < 0.5, phase, math.pi / 2 - phase)
    power = jnp.maximum(jax.lax.stop_gradient(room) * density / _TAIL, 1)
    left = room * jnp.exp(jnp.log(jnp.minimum(jnp.minimum(u, 1 - u) / _TAIL, 1)) / power)
    return jnp.where(u < 0.5, left, math.pi / 2 - left)


def _across(axis: Array, u: Array) -> Array:
    """A uniform unit vector at right angles to `axis`, from d - 2 uniforms, by Householder's reflection."""
    z = noise.normal(jnp.concatenate([noise.hashed(noise.seed_of(u), 0, 1, u.dtype), u]))
    z = once(z * jax.lax.rsqrt(row_sum(z * z)))
    along, sign = row_sum(axis[1:] * z), jnp.where(axis[0] < 0, -1, 1).astype(z.dtype)
    return jnp.concatenate([(-sign * along)[None], z - axis[1:] * (along / (1 + sign * axis[0]))])


def _axis(loc: Array, size: int) -> tuple[Array, Array]:
    """A unit vector along the mean, and the mean's coordinate on it. Equal means keep one axis as they cross 0."""
    diagonal = jnp.full((size, 1), size**-0.5, loc.dtype)
    if len(loc) == 1:
        return diagonal, loc[0] * size**0.5
    largest = jax.lax.stop_gradient(jnp.abs(loc).max(0))
    direction = jnp.where(largest > 0, loc / jnp.where(largest > 0, largest, 1), diagonal)
    axis = once(direction * jax.lax.rsqrt(row_sum(direction * direction)))
    return axis, once(row_sum(axis * loc))


def normal_in_ball(loc: Array, scale: Array, size: int) -> Truncation:
    """For `size` ≥ 2 values. `loc` is (size, lanes), or (1, lanes) where all are equal, and `scale` is (lanes,)."""
    axis, along = _axis(loc, size)
    distance, scale = jnp.broadcast_arrays(jnp.abs(along), scale)
    (low, high), count = _window(distance, scale, size), node_count(size)
    angles = low + (high - low) * ((np.arange(count, dtype=scale.dtype)[:, None] + 0.5) / count)
    sine, cosine = map(once, _sine_and_cosine(angles))
    offset = sine / scale
    heights = _log_chord_mass(distance, scale, sine, cosine) - offset * offset / 2
    heights = once(heights + (size - 2) * jnp.log(offset) if size > 2 else heights)
    top = jax.lax.stop_gradient(heights.max(0))
    masses = once(jnp.exp(heights - top) * cosine)
    odd = size % 2 == 1  # the density's symmetry about 0
    to_terms = _to_terms(count, odd).astype(scale.dtype)
    total = once((to_terms.sum(0)[:, None] * masses if odd else masses).sum(0))

    def draw(u: Array) -> Array:
        eps = jnp.finfo(u.dtype).eps
        if size == 2:  # the two sides of the axis share one uniform
            share = jnp.clip(jnp.abs(2 * u[1] - 1), eps / 2, 1 - eps)
            across = jnp.where(u[1] < 0.5, -1, 1) * np.array([[0.5**0.5], [-(0.5**0.5)]], u.dtype)
            across = across if len(loc) == 1 else across * 2**0.5 * axis[::-1]
        else:
            share, across = u[1], _across(axis, u[2:])
        terms = jnp.matmul(to_terms, masses / total, precision="highest")
        angle = once(low + (high - low) * (2 / math.pi) * _phase_quantile(terms, share, odd))
        offset, half_chord = _sine_and_cosine(angle)
        half_chord = once(larger(half_chord, eps))
        t = once(truncated_normal(along, scale, -half_chord, half_chord).draw(u[0]))
        return (t * axis + once(offset) * across) * (1 - 4 * eps)  # so that rounding stays inside

    log_chi_constant = (size - 3) / 2 * math.log(2) + math.lgamma((size - 1) / 2)
    outside = jax.nn.relu((distance - 1) / scale) ** 2 / 2
    return Truncation(draw, top + jnp.log(total * (high - low) / (count * scale)) - log_chi_constant - outside)
