"""What all users' models share: free parameters held as the rows of `Theta.loc`, and data in their own units."""

import abc
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.core.constraint import Constraint, Frame
from ipjax.core.values import MOST_RAW_OBSERVATIONS, Data, Observed, Sample, Theta
from ipjax.core.vectorised import VectorisedModel
from ipjax.numerics import noise
from ipjax.numerics.fingerprints import retraced
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array, namespace


class OwnModel(VectorisedModel):
    names: tuple[str, ...] = field(static=True)

    @abc.abstractmethod
    def log_prior(self, values: Array) -> Array | None:
        """The default prior, for values of shape (parameters, lanes); None if the user did not give it."""

    @property
    def has_posterior_density(self) -> bool:
        """Against which its sampler can be checked."""
        return self.log_prior(jnp.ones((len(self.names), 1))) is not None

    @abc.abstractmethod
    def resized(self, size: int) -> Self:
        """The same model for training samples of another size."""

    def theta(self, values: Array) -> Theta:
        """A model with no parameters keeps one row of zeros, which stands for the lanes."""
        rows = values if self.names else jnp.zeros((1, values.shape[-1]))
        return Theta(rows, jnp.ones_like(rows[0]))

    def values(self, theta: Theta) -> Array:
        return theta.loc[: len(self.names)]

    def as_of_now(self, observations: int | None) -> Self:
        return retraced(self)

    def check_set(self, constraint: Constraint) -> None:
        """Refuse a constraint that the model cannot draw in."""

    def sample(self, key: Array, theta: Theta, constraint: Constraint) -> Array:
        """A training sample for each lane."""
        return self.restrict(constraint, theta, None).draw(noise.from_key(key, self.sample_noise, theta.scale))

    def sample_posterior(self, key: Array, x: Array) -> Theta:
        return self.posterior(noise.from_key(key, self.posterior_noise, x[0]), x, None)

    def parameters(self, theta: Theta) -> dict[str, Array]:
        return dict(zip(self.names, theta.loc, strict=False))

    def coordinates(self, theta: Theta) -> tuple[Array, Array]:
        """The log shows a last parameter that is a scale sliding toward zero."""
        return jnp.arcsinh(theta.loc[0]), jnp.log(jnp.abs(theta.loc[-1]) + 1e-30)

    def observe(self, raw: Any) -> Observed:
        values = checked.as_values(raw)
        n, spread = values.shape[-1], checked.spread_of(values)
        if not len(self.names) <= n <= MOST_RAW_OBSERVATIONS:
            limits = f"from {max(len(self.names), 1)} to {MOST_RAW_OBSERVATIONS:,}"
            raise ValueError(f"this problem needs {limits} observations, not {n:,}")
        if len(self.names) > 1:
            checked.refuse(
                checked.is_constant(spread.rms, abs(spread.mean)), "the data are constant: they have no spread"
            )
        offset = spread.mean / namespace(spread).where(
            spread.rms > 0, spread.rms, np.inf
        )  # tells when float32 is too coarse
        frame = Frame(np.zeros(np.shape(offset))[()], np.float64(1))
        return Observed(frame, Data(np.full(1, float(n)), offset[..., None], Sample(values, np.ones(n))), spread)
