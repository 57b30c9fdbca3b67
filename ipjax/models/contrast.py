"""Normal models in which a contrast, the mean or the difference of two means, is restricted to a set."""

import abc
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ipjax.core.constraint import Constraint
from ipjax.core.values import Data, Nodes, Theta
from ipjax.models.normal import NormalModel
from ipjax.numerics import noise
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array


class Restriction(NamedTuple):
    """The chance of the set given σ is a Gaussian factor, which joins the sum of squares, times a mild one."""

    contrast: Array  # as observed
    error: Array  # its standard error, per σ
    squares: Array  # that its distance from the set adds
    log_mild: Array  # the mild factor's mean


class ContrastModel(NormalModel):
    """The contrast is side * (μ - mean) for one group, and side * (μ₁ - μ₂) for two."""

    side: int = field(static=True, default=1)

    @abc.abstractmethod
    def nearest(self, contrast: Array) -> Array:
        """The nearest value in the set."""

    @abc.abstractmethod
    def arc(self, center: Array, width: Array) -> Array:
        """π times the set's probability under a Cauchy law."""

    @abc.abstractmethod
    def cauchy_draw(self, u: Array, center: Array, width: Array) -> tuple[Array, Array]:
        """From that law, within the set, and the draw's hypot(contrast - center, width) / width."""

    @abc.abstractmethod
    def log_mild_mass(self, mean: Array, sd: Array) -> Array:
        """The log of the set's probability under a normal law, plus half its squared distance in sd."""

    @abc.abstractmethod
    def normal_draw(self, u: Array, mean: Array, sd: Array) -> tuple[Array, Array]:
        """From that law, within the set, with a log weight."""

    @property
    def nanoseconds(self) -> float:
        return 25 * self.size  # XLA computes sines and arc tangents one value at a time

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
        return theta._replace(loc=self._means(self.admissible(self._contrast(theta.loc)), theta.loc, jnp.ones(2), 0))

    def admissible(self, contrast: Array) -> Array:
        """A value in the set, for a chain to start from."""
        return self.nearest(contrast)

    def _cauchy(self, x: Array, design: Array) -> tuple[Array, Array]:
        """Given a training sample, the unrestricted contrast is Cauchy, with this centre and scale."""
        means, _, total = self.training_fit(x, design)
        return self._contrast(means), jnp.sqrt(total * (2 * self.groups - 1))

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        # The two normal draws behind σ and the contrast, in polar form: only their angle is restricted.
        means, counts, total = self.training_fit(x, design)
        contrast, secant = self.cauchy_draw(u[0], *self._cauchy(x, design))
        scale = jnp.sqrt(total / -jnp.log(u[1])) * secant
        return Theta(once(self._means(contrast, means, counts, scale * noise.normal(u[-1]))), once(scale))

    def log_marginal(self, x: Array, design: Array) -> Array:
        return super().log_marginal(x, design) + jnp.log(self.arc(*self._cauchy(x, design)) / math.pi)

    def _restriction(self, data: Data) -> Restriction:
        means, counts, _ = self.data_fit(data)
        contrast, error = self._contrast(means), jnp.sqrt((1 / counts).sum())
        squares = ((self.nearest(contrast) - contrast) / error) ** 2
        scales, log_weights = self.scale_given(data, squares).quadrature()
        log_mild = jax.nn.logsumexp(log_weights + self.log_mild_mass(contrast, error * scales))
        return Restriction(contrast, error, squares, log_mild)

    def log_data_marginal(self, data: Data) -> Array:
        restriction = self._restriction(data)
        return self.log_marginal_with(data, restriction.squares) + restriction.log_mild

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        means, counts, _ = self.data_fit(data)
        contrast, error, squares, log_mild = self._restriction(data)
        nearest = self._means(self.nearest(contrast), means, counts, 0)
        (scale, _), log_weight = self.draw_scale(u[0], data, squares, self.pull(nearest, counts, toward)[1])
        drawn, log_draw_weight = self.normal_draw(u[1], contrast, error * scale)
        log_weight += log_draw_weight + self.log_mild_mass(contrast, error * scale) - log_mild
        return Theta(once(self._means(drawn, means, counts, scale * noise.normal(u[-1]))), scale), log_weight
