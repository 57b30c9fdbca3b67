"""The null of the Cauchy location test.

Its posterior depends on the logs of the distances from its location. When the box moves, a value that crosses the
location gives those logs a derivative with no variance, so two methods here steer the derivative round that point.
Neither changes a value, or the mean of a derivative.
"""

import math

import jax
import jax.numpy as jnp

from ipjax.core.capabilities import PriorShape, TabulatedPrior
from ipjax.core.constraint import Constraint
from ipjax.core.values import Theta
from ipjax.core.vectorised import VectorisedModel
from ipjax.models.location_scale import LocationScaleModel, apart
from ipjax.numerics import special
from ipjax.numerics.derivatives import with_slope_of
from ipjax.numerics.lanes import larger, once, row_sum
from ipjax.numerics.tracing import Array, namespace


class CauchyScaleModel(LocationScaleModel, TabulatedPrior):
    """A Cauchy model with a fixed location, for training samples of two values.

    Given them, log σ is a uniform draw between their log distances from the location, plus half a logistic one.
    """

    def _log_distances(self, x: Array) -> Array:
        return once(jnp.log(apart(x, self.loc)))

    def scale_statistic(self, x: Array, u: Array) -> Array:
        first, second = self._log_distances(x)
        return first + u[0] * (second - first)

    def scale_kernel(self, offset: Array) -> Array:
        return 2 * jnp.exp(special.logistic_log_density(2 * offset))

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        return self.at(self.loc, self.scale_statistic(x, u) + special.logit(u[1]) / 2)

    def log_marginal(self, x: Array, design: Array) -> Array:
        first, second = self._log_distances(x)
        gap = 2 * jnp.abs(first - second) + 1e-12
        return jnp.log(gap / -jnp.expm1(-gap)) - 2 * larger(first, second) - math.log(2 * math.pi**2)

    @property
    def prior_shape(self) -> PriorShape:
        return PriorShape(degrees=2, lower_rate=0.46, bounded=False, located=False)

    def typical_log_scale(self) -> Array:
        assert self.loc is not None
        return 0.5 * namespace(self).log(0.15 + self.loc**2)

    def _about_location(
        self, source: VectorisedModel, theta: Theta, box: Constraint
    ) -> tuple[Array, Array, Array] | None:
        """The source's location and the box's edges, measured from this model's location."""
        if not isinstance(source, LocationScaleModel) or box.interval is None:
            return None
        return theta.loc - self.loc, box.center - box.b - self.loc, box.center + box.b - self.loc

    def with_stable_tangent(self, x: Array, source: VectorisedModel, theta: Theta, constraint: Constraint) -> Array:
        """A distance moves so as to keep its own quantile, which averages over the two sides that it could be on."""
        if not (frame := self._about_location(source, theta, constraint)):
            return x
        (loc, low, high), family = frame, source.family  # type: ignore[attr-defined]
        offset = jax.lax.stop_gradient(x - self.loc)
        # At the rounding of the location a derivative is noise, and a chain forgets it on its way back up.
        least = 30 * jnp.finfo(x.dtype).eps * jnp.abs(jax.lax.stop_gradient(self.fixed_location)) + 1e-12
        resolved = (jnp.abs(offset) > least) & (theta.scale > least)
        offset, scale = jnp.where(resolved, offset, 1), jnp.where(resolved, theta.scale, 1)

        reach = jnp.abs(offset)
        inner = jnp.where(-reach > low, -reach, low), jnp.where(reach < high, reach, high)
        log_inner, log_whole = (family.truncated(loc, scale, *ends).log_mass for ends in (inner, (low, high)))
        here, mirrored = (family.log_density((value - loc) / scale) for value in (offset, -offset))
        log_density = jnp.logaddexp(here, jnp.where((low < -offset) & (-offset < high), mirrored, -jnp.inf))
        speed = jax.lax.stop_gradient(jnp.sign(offset) * scale * jnp.exp(log_inner - log_density))
        moved = self.fixed_location + jnp.where(resolved, speed * (log_whole - log_inner), 0)
        return with_slope_of(jnp.where((low < 0) & (high > 0), moved, x), x)  # from outside the box, nothing crosses

    def reparameterised_noise(
        self, u: Array, source: VectorisedModel, theta: Theta, constraint: Constraint
    ) -> tuple[Array, Array]:
        """Noise that keeps each value on its side of the location, and a weight for how the sides' chances change."""
        if not (frame := self._about_location(source, theta, constraint)):
            return u, 0.0
        (loc, low, high), family = frame, source.family  # type: ignore[attr-defined]
        holds = (low < 0) & (high > 0)
        cut = jnp.where(holds, 0, (low + high) / 2)
        odds = jnp.subtract(*(family.truncated(loc, theta.scale, *ends).log_mass for ends in ((low, cut), (cut, high))))
        odds = jnp.where(holds, odds, jax.lax.stop_gradient(odds))
        below = u < jax.nn.sigmoid(odds)
        log_side = jax.nn.log_sigmoid(jnp.where(below, odds, -odds))
        change = log_side - jax.lax.stop_gradient(log_side)
        return with_slope_of(jnp.where(below, u, u - 1) * jnp.exp(change), u), row_sum(change)
