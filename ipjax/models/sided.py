"""Normal models whose mean, or difference of two means, lies on one side of a boundary."""

import math

import jax
import jax.numpy as jnp

from ipjax.core.constraint import Constraint
from ipjax.core.values import Data, Nodes, Theta
from ipjax.models.normal import NormalModel
from ipjax.numerics import noise, special
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import truncated_normal


class SidedNormalModel(NormalModel):
    """The contrast, side * (μ - mean) for one group and side * (μ₁ - μ₂) for two, is positive."""

    side: int = field(static=True, default=1)

    @property
    def tabulates(self) -> bool:
        return False

    @property
    def gap_is_sufficient(self) -> bool:
        return False

    @property
    def exchangeable(self) -> bool:
        return False

    def _contrast(self, means: Array) -> Array:
        return self.side * (means[0] - (self.mean if self.groups == 1 else means[1]))

    def _means(self, contrast: Array, means: Array, counts: Array, deviation: Array) -> Array:
        """From the contrast and, for two groups, the overall mean's deviation from the observed one."""
        if self.groups == 1:
            return (self.mean + self.side * contrast)[None]
        total = counts[0] + counts[1]
        overall = (counts[0] * means[0] + counts[1] * means[1]) / total + deviation / jnp.sqrt(total)
        step = self.side * contrast / total
        return jnp.stack([overall + step * counts[1], overall - step * counts[0]])

    def at(self, loc: Array, log_scale: Array) -> Theta:
        theta = super().at(loc, log_scale)
        return theta._replace(loc=self._means(jnp.abs(self._contrast(theta.loc)), theta.loc, jnp.ones(2), 0))

    def _cauchy(self, x: Array, design: Array) -> tuple[Array, Array, Array]:
        """Unrestricted, the contrast is Cauchy: its centre, its scale, and the angle that it spends above zero."""
        means, _, total = self.training_fit(x, design)
        center, width = self._contrast(means), jnp.sqrt(total * (2 * self.groups - 1))
        return center, width, once(jnp.arctan2(width, -center))

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        # The two normal draws behind σ and the contrast, in polar form: only their angle is restricted.
        means, counts, total = self.training_fit(x, design)
        _, width, span = self._cauchy(x, design)
        sine = jnp.sin(u[0] * span)
        contrast = width * jnp.sin((1 - u[0]) * span) / (sine * jnp.maximum(jnp.sin(span), 1e-30))
        center = self._contrast(means)
        contrast = jnp.where(span > 2, center + width * jnp.cos(u[0] * span) / sine, contrast)  # sin(span) loses digits
        scale = jnp.sqrt(total / -jnp.log(u[1])) / jnp.maximum(sine, 1e-30)
        return Theta(once(self._means(contrast, means, counts, scale * noise.normal(u[-1]))), once(scale))

    def log_marginal(self, x: Array, design: Array) -> Array:
        return super().log_marginal(x, design) + jnp.log(self._cauchy(x, design)[2] / math.pi)

    def _restriction(self, data: Data) -> tuple[Array, Array, Array, Array]:
        """The observed contrast, its error per σ, the squares that the wrong side adds, and the mean of what is left.

        The chance of the right side given σ is a Gaussian factor, which joins the sum of squares, times a mild one.
        """
        means, counts, _ = self.data_fit(data)
        contrast, error = self._contrast(means), jnp.sqrt((1 / counts).sum())
        squares = (jnp.minimum(contrast, 0) / error) ** 2
        scales, log_weights = self.scale_given(data, squares).quadrature()
        mild = special.log_scaled_normal_tail(-contrast / (error * scales))
        return contrast, error, squares, jax.nn.logsumexp(log_weights + mild)

    def log_data_marginal(self, data: Data) -> Array:
        _, _, squares, log_mild = self._restriction(data)
        return self.log_marginal_with(data, squares) + log_mild

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        means, counts, _ = self.data_fit(data)
        contrast, error, squares, log_mild = self._restriction(data)
        nearest = self._means(jnp.maximum(contrast, 0), means, counts, 0)
        (scale, _), log_weight = self.draw_scale(u[0], data, squares, self.pull(nearest, counts, toward)[1])
        log_weight += special.log_scaled_normal_tail(-contrast / (error * scale)) - log_mild
        drawn = truncated_normal(contrast, error * scale, 0, jnp.maximum(contrast, 0) + 12 * error * scale).draw(u[1])
        return Theta(once(self._means(drawn, means, counts, scale * noise.normal(u[-1]))), scale), log_weight
