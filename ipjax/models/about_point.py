"""The closed-form integral prior of a location, against a point null (2008, section 3.1)."""

import math
from typing import Self

import jax
import jax.numpy as jnp

from ipjax.core.constraint import Frame
from ipjax.core.values import Data, Theta
from ipjax.families import Cauchy, Gumbel, Laplace, LogExponential, Normal
from ipjax.models.location_scale import LocationScaleModel
from ipjax.numerics import quadrature, special
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array


class AboutPoint(LocationScaleModel):
    """A location model under its integral prior against a point null: the null value plus a difference of two draws."""

    center: Array = None

    @property
    def landmarks(self) -> list[Array]:
        return [self.center]

    def in_frame(self, frame: Frame) -> Self:
        return replace(super().in_frame(frame), center=frame.location(self.center))

    def log_posterior(self, data: Data, theta: Theta) -> Array:
        assert self.scale is not None
        gap = (theta.loc[0] - self.center) / self.scale
        return self.log_likelihood(data, theta) + self._log_difference_density(gap) - jnp.log(self.scale)

    def _log_difference_density(self, gap: Array) -> Array:
        if isinstance(self.family, Normal):
            return self.family.log_density(gap / 2**0.5) - math.log(2) / 2
        if isinstance(self.family, Cauchy):
            return self.family.log_density(gap / 2) - math.log(2)
        if isinstance(self.family, Laplace):
            return jnp.log1p(jnp.abs(gap)) - jnp.abs(gap) - math.log(4)
        if isinstance(self.family, Gumbel | LogExponential):
            return special.logistic_log_density(gap)
        inner, outer, gap = quadrature.tanh_sinh(193, 3.2), quadrature.exp_sinh(129), jnp.abs(gap)[:, None] + 1e-30
        nodes = [-outer.nodes + 0 * gap, gap * inner.nodes, gap + outer.nodes]
        weights = [outer.weights + 0 * gap, gap * inner.weights, outer.weights + 0 * gap]
        z = jnp.concatenate(nodes, 1)
        log_terms = self.family.log_density(z) + self.family.log_density(z - gap) + jnp.log(jnp.concatenate(weights, 1))
        return jax.nn.logsumexp(log_terms, axis=1)
