"""The normal mean's transfer matrix with both training samples integrated out, which leaves only θ₁ to sample.

The product f₀(x | σ₀) f₁(x | θ₁) is a normal density in x. Over the set, 1 / m₁ᴺ(x) = 2 |x₁ - x₂| and
1 / m₀ᴺ(x) = 2π |x - μ₀|² both have closed-form means under it. So one θ₁ links every node to every other.
"""

import math

import jax
import jax.numpy as jnp

from ipjax.core.constraint import Constraint
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array


def _propose(typical: Array, depth: Array, u: Array) -> tuple[Array, Array, Array]:
    """θ₁ in polar form about the null's mean, at every scale down to the data's, and its weight for dμ dσ / σ."""
    down, up = 1.5 + 0.35 * depth, 1.2
    offset = jnp.clip(down * jnp.log(u[0]) - up * jnp.log1p(-u[0]), -18, 14)  # beyond these there is no weight
    radius, sine = once(jnp.exp(typical + offset)), once(jnp.maximum(jnp.sin(math.pi * u[1]), 1e-4))
    weight = math.pi * radius / sine * (down / u[0] + up / (1 - u[0]))
    return once(radius * jnp.cos(math.pi * u[1])), once(radius * sine), once(weight)


def density(mean: Array, constraint: Constraint, nodes: Array, typical: Array, depth: Array, u: Array) -> Array:
    """See `TabulatedPrior.transfer_density`. Locations are measured from the null's `mean`."""
    (loc, scale, weight), null_scale = _propose(typical, depth, u), once(jnp.exp(nodes))[:, None]
    inverse = once(jax.lax.rsqrt(null_scale**2 + scale**2))
    overlap = once(jnp.exp(-((loc * inverse) ** 2)) * inverse**2)
    product = constraint.normal_pair_moments((null_scale * inverse) ** 2 * loc, null_scale * inverse * scale, mean)

    null_mass = once(constraint.normal_pair_moments(0.0, null_scale, mean).mass)
    alternative_mass = once(jnp.maximum(constraint.normal_pair_moments(loc, scale, mean).mass, 1e-10))
    outward = overlap * jnp.maximum(product.gap, 0) * weight / (math.pi * null_mass)
    homeward = overlap * jnp.maximum(product.squares, 0) / alternative_mass
    return outward @ homeward.T
