"""A heavy-tailed importance proposal about a mode: a mixture of normal laws that grow ever wider."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from ipjax.numerics import noise
from ipjax.numerics.tracing import Array

_SCALES = np.array([1, 1.25, 1.6, 2.2, 3.2, 5, 8, 16, 40, 160])


class Mixture(NamedTuple):
    """Component j has weight ∝ rateʲ, is sⱼ times as wide as the first, and is moved by (sⱼ - 1) `outward`."""

    place: Array
    root: Array  # the lower Cholesky factor of the first component's precision
    inverse_root: Array
    outward: Array
    rate: Array

    @property
    def _weights(self) -> Array:
        weights = self.rate ** np.arange(len(_SCALES))
        return weights / weights.sum()

    def draw(self, u: Array) -> Array:
        """From one more uniform than there are coordinates. Arrays end in an axis of lanes."""
        scale = jnp.asarray(_SCALES, u.dtype)[(u[0] > self._weights.cumsum()[:-1, None]).sum(0)]
        center = self.place[:, None] + (scale - 1) * self.outward[:, None]
        return center + scale * (self.inverse_root.T @ noise.normal(u[1:]))

    def log_density(self, x: Array) -> Array:
        scales = jnp.asarray(_SCALES, x.dtype)[:, None]
        z, direction = self.root.T @ (x - self.place[:, None]), self.root.T @ self.outward
        squares = ((z[:, None] - direction[:, None, None] * (scales - 1)) ** 2).sum(0)
        each = jnp.log(self._weights)[:, None] - len(x) * jnp.log(scales) - squares / (2 * scales**2)
        return special.logsumexp(each, 0) + jnp.log(jnp.diag(self.root) / math.sqrt(2 * math.pi)).sum()
