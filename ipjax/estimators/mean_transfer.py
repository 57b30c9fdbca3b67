"""The normal mean's transfer matrix with both training samples integrated out, which leaves only θ₁ to sample.

As in `overlap`, f₀(x | σ₀) f₁(x | θ₁) is a normal density in x. Over the box, 1 / m₁ᴺ(x) = 2 |x₁ - x₂| and
1 / m₀ᴺ(x) = 2π |x - μ₀|² both have closed-form means under it. So one θ₁ links every node to every other.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.estimators.row import Kernel
from ipjax.estimators.table import Grid
from ipjax.models.normal import NormalModel
from ipjax.numerics.lanes import once
from ipjax.numerics.special import LOG_SQRT_2PI
from ipjax.numerics.tracing import Array


def serves(kernels: Kernel) -> bool:
    """Outside the box, the null's mean would take these formulas far into the tails, where they have no digits."""
    null, alternative = kernels.pair.null, kernels.pair.alternative
    plain = type(null) is type(alternative) is NormalModel and kernels.constraint.interval is not None
    return plain and bool(np.all(abs(null.mean) <= 1))  # type: ignore[attr-defined]


def _between(low: Array, high: Array) -> Array:
    """The standard normal's mass."""
    return (jax.lax.erf(high * 0.5**0.5) - jax.lax.erf(low * 0.5**0.5)) / 2


def _propose(grid: Grid, u: Array) -> tuple[Array, Array, Array]:
    """θ₁ in polar form about the null's mean, at every scale down to the data's, and its weight for dμ dσ / σ."""
    down, up = 1.5 + 0.35 * grid.depth, 1.2
    offset = jnp.clip(down * jnp.log(u[0]) - up * jnp.log1p(-u[0]), -18, 14)  # beyond these there is no weight
    radius, sine = once(jnp.exp(grid.bulk + offset)), once(jnp.maximum(jnp.sin(math.pi * u[1]), 1e-4))
    weight = math.pi * radius / sine * (down / u[0] + up / (1 - u[0]))
    return once(radius * jnp.cos(math.pi * u[1])), once(radius * sine), once(weight)


def moves(kernel: Kernel, grid: Grid, u: Array) -> Array:
    """From noise of shape (2, points): the density of a move from each node to each, summed over the points."""
    assert isinstance(kernel.pair.null, NormalModel)
    low, high = -1 - kernel.pair.null.mean, 1 - kernel.pair.null.mean
    (loc, scale, weight), null_scale = _propose(grid, u), once(jnp.exp(grid.nodes()))[:, None]

    inverse = once(jax.lax.rsqrt(null_scale**2 + scale**2))
    center, width = (null_scale * inverse) ** 2 * loc, null_scale * inverse * scale
    overlap = once(jnp.exp(-((loc * inverse) ** 2)) * inverse**2)
    a, b = once((low - center) / width), once((high - center) / width)
    mass, (at_a, at_b) = once(_between(a, b)), (once(jnp.exp(-z * z / 2 - LOG_SQRT_2PI)) for z in (a, b))
    gap = 2 * width * (_between(2**0.5 * a, 2**0.5 * b) / math.sqrt(math.pi) - (at_a + at_b) * mass)
    square = (center**2 + width**2) * mass + width * ((center + low) * at_a - (center + high) * at_b)

    null_mass = once(_between(low / null_scale, high / null_scale) ** 2)
    alternative_mass = once(jnp.maximum(_between((low - loc) / scale, (high - loc) / scale) ** 2, 1e-10))
    outward = overlap * jnp.maximum(gap, 0) * weight / (math.pi * null_mass)
    homeward = 2 * overlap * mass * jnp.maximum(square, 0) / alternative_mass
    return jnp.matmul(outward, homeward.T, precision="highest")
