"""Normal models whose mean, or difference of two means, lies on one side of a boundary."""

import jax.numpy as jnp

from ipjax.models.contrast import ContrastModel
from ipjax.numerics import special
from ipjax.numerics.lanes import larger, once
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import truncated_normal


class SidedNormalModel(ContrastModel):
    """The contrast is positive."""

    def nearest(self, contrast: Array) -> Array:
        return larger(contrast, 0)

    def admissible(self, contrast: Array) -> Array:
        return jnp.abs(contrast)

    def arc(self, center: Array, width: Array) -> Array:
        return once(jnp.arctan2(width, -center))

    def cauchy_draw(self, u: Array, center: Array, width: Array) -> tuple[Array, Array]:
        arc = self.arc(center, width)
        sine = jnp.sin(u * arc)
        contrast = width * jnp.sin((1 - u) * arc) / (sine * jnp.maximum(jnp.sin(arc), 1e-30))
        contrast = jnp.where(arc > 2, center + width * jnp.cos(u * arc) / sine, contrast)  # sin(arc) loses digits
        return contrast, 1 / jnp.maximum(sine, 1e-30)

    def log_mild_mass(self, mean: Array, sd: Array) -> Array:
        return special.log_scaled_normal_tail(-mean / sd)

    def normal_draw(self, u: Array, mean: Array, sd: Array) -> tuple[Array, Array]:
        return truncated_normal(mean, sd, 0, self.nearest(mean) + 12 * sd).draw(u), 0.0
