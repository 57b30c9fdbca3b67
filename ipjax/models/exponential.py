"""The exponential model, with its mean on one side of a boundary."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.core.capabilities import PriorShape, TabulatedPrior, closed_form_fit
from ipjax.core.constraint import Constraint, Frame, Law
from ipjax.core.values import Data, Fit, Nodes, Observed, Theta
from ipjax.families import Exponential
from ipjax.models.gamma_scale import DataScale, GammaScale
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, namespace

_DEGREES = 2  # one exponential value is a gamma variable of shape 1


class ExponentialModel(TabulatedPrior):
    scale: GammaScale
    loc: Array  # zero, in the user's frame

    @property
    def posterior_noise(self) -> int:
        return 1

    @property
    def data_noise(self) -> int:
        return 1

    def in_frame(self, frame: Frame) -> Self:
        return replace(self, loc=frame.location(self.loc), scale=self.scale.in_frame(frame))

    def _theta(self, scale: Array, unbounded: Array | None) -> Theta:
        return Theta(jnp.full_like(scale, self.loc)[None], scale, unbounded)

    def at(self, loc: Array, log_scale: Array) -> Theta:
        return self._theta(*self.scale.at(log_scale))

    def parameters(self, theta: Theta) -> dict[str, Array]:
        return {"theta": theta.scale}

    def law(self, theta: Theta, design: Array) -> Law:
        return Law(Exponential(), 1, theta.loc, theta.scale)

    def _total(self, x: Array) -> Array:
        return jnp.maximum(x[0] - self.loc, jnp.finfo(x.dtype).tiny ** 0.42)

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        return self._theta(*self.scale.posterior(u, self._total(x), _DEGREES))

    def log_marginal(self, x: Array, design: Array) -> Array:
        return self.scale.log_marginal(self._total(x), _DEGREES)

    def importance_noise(self, posterior_u: Array, sample_u: Array) -> tuple[Array, Array, Array] | None:
        """Tiny values set the null's prior far below the boundary, and huge means set it just beneath."""
        return posterior_u**3, sample_u**3, 9 * (posterior_u[0] * sample_u[0]) ** 2

    @property
    def prior_shape(self) -> PriorShape:
        return PriorShape(_DEGREES, lower_rate=1, bounded=True, located=False)

    def typical_log_scale(self) -> Array:
        return self.scale.typical_log_scale(namespace(self).log(1 + abs(self.loc)))

    def scale_statistic(self, x: Array, u: Array) -> Array:
        return jnp.log(self._total(x))

    def scale_kernel(self, offset: Array) -> Array:
        return self.scale.kernel(offset, _DEGREES)

    def log_stretch(self, theta: Theta) -> Array:
        return self.scale.log_stretch(theta.scale, theta.unbounded)

    def observe(self, raw: Any) -> Observed:
        spread = checked.spread_of(raw, needs_sd=False)
        checked.refuse(spread.lowest < 0, "exponential data cannot be negative, and these are")
        checked.refuse(spread.mean == 0, "exponential data cannot all be zero")
        n, mean = namespace(spread).broadcast_arrays(spread.n, spread.mean)
        data = Data(n[..., None], np.ones((*n.shape, 1)))
        return Observed(Frame(np.float64(0), mean[()]), data, spread)

    def _given(self, data: Data) -> DataScale:
        """In the data's frame their mean is 1."""
        return DataScale(self.scale, data.counts[0], jnp.zeros_like(data.counts[0]))

    def data_scale(self, data: Data, nodes: Nodes | None) -> Array:
        return data.statistics[0]

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        return data.counts[0] * (1 - jnp.log(theta.scale) - 1 / theta.scale)

    @closed_form_fit
    def fit(self, data: Data) -> Fit:
        log_marginal = self._given(data).log_marginal()
        return Fit(log_marginal, jnp.zeros_like(log_marginal), data.statistics[0])

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        scales, log_weight = self._given(data).draw(u[0])
        return self._theta(*scales), log_weight
