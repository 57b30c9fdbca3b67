"""Integrals of a normal law over the unit disc, cheap enough for every entry of a transfer matrix.

The law is N((mean, 0), sd² I). The first coordinate, t, is integrated in closed form over each chord, and the second,
s, by Gauss's rule in τ, where s = 2τ / (1 + τ²). That takes away the square root at the disc's edge.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.lanes import larger, once
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import truncated_normal

_NODES, _REACH = 9, 4.8  # the reach is in sd; together they keep the errors near 1e-5


def _moment_across(distance: Array, sd: Array) -> Array:
    """Over a chord, |s| integrates to a multiple of 1 - exp(-(1 - t²) / 2 sd²), which cancels the t² in t's density."""
    inverse, rate = 0.5**0.5 / sd, larger(2 * distance / (sd * sd), 1e-10)
    inside = (jax.lax.erf((1 - distance) * inverse) + jax.lax.erf((1 + distance) * inverse)) / 2
    lost = jnp.exp(-(((1 - distance) * inverse) ** 2)) * -jnp.expm1(-rate) / rate
    return once(sd * math.sqrt(2 / math.pi) * inside - 2 / math.pi * lost)


def moments(mean: Array, sd: Array, origin: Array) -> tuple[Array, Array, Array]:
    """Of 1, |s| and (t - origin)² + s². `mean` is measured from `origin`."""
    reach = -larger(-_REACH * sd, -1)
    top, inverse = once(reach / (1 + jnp.sqrt(larger(1 - reach * reach, 1e-12)))), once(0.5**0.5 / sd)
    mass = squares = 0
    for node, weight in np.transpose(np.polynomial.legendre.leggauss(_NODES)).tolist():
        tau = top * ((node + 1) / 2)
        stretch = 2 / (1 + tau * tau)
        s, half_chord = tau * stretch, stretch - 1
        low, high = -half_chord - origin, half_chord - origin
        a, b = (low - mean) * inverse, (high - mean) * inverse
        chord = (jax.lax.erf(b) - jax.lax.erf(a)) / 2
        edges = ((mean + low) * jnp.exp(-a * a) - (mean + high) * jnp.exp(-b * b)) * sd / math.sqrt(2 * math.pi)
        density = weight * half_chord * stretch * jnp.exp(-((s * inverse) ** 2))
        mass += density * chord
        squares += density * ((s * s + mean * mean + sd * sd) * chord + edges)
    factor = top * inverse / math.sqrt(math.pi)
    return once(factor * mass), _moment_across(jnp.abs(mean + origin), sd), once(factor * squares)


def log_moment_across(mean: Array, sd: Array, u: Array) -> Array:
    """The log of an unbiased estimate of the integral of |s|, however far the law is: only t is drawn."""
    # t is measured from the nearer edge, where a far law's draws keep their digits.
    draw, log_mass = truncated_normal(jnp.abs(mean) - 1, sd, -2, 0)
    t = once(draw(u))
    exponent = -larger(-larger(-t * (2 + t) / sd / sd / 2, 1e-30), -40)  # (half chord / sd)² / 2
    return log_mass + jnp.log(-jnp.expm1(-exponent) * sd * math.sqrt(2 / math.pi))
