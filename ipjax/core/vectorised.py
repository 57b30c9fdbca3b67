"""A model as the engine runs it: many chains at once, drawn from blocks of uniform noise.

Every draw is a map from noise, smooth where it can be, so that the chain can be differentiated and can use lattice
points. Arrays end in an axis of lanes, one for each chain, because that is the layout that XLA vectorises. The
built-in models are written in this form, and `models.own.functions` puts a user's `Model` into it.
"""

import abc
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from ipjax.core.constraint import Constraint, Frame, Law
from ipjax.core.values import Data, Fit, Observed, Theta
from ipjax.numerics.modules import Module, field
from ipjax.numerics.tracing import Array, PyTree
from ipjax.numerics.truncated import Truncation


class VectorisedModel(Module):
    size: int = field(static=True)  # of a training sample

    # The four methods of a `Model`.

    @abc.abstractmethod
    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        """Where chains begin, from coordinates in the frame of the set."""

    def law(self, theta: Theta, design: Array) -> Law:
        """The law of a training sample. `design` picks its layout, where there is a choice: see `Step`.

        A model whose sample is not one family's location and scale overrides `restrict` and `log_density` instead.
        """
        raise NotImplementedError

    @abc.abstractmethod
    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        """A draw from the default posterior of a training sample."""

    @abc.abstractmethod
    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        """Up to the same term as `Fit.log_marginal`."""

    # The noise, and what a draw costs.

    @property
    def sample_noise(self) -> int:
        """How many uniforms a training sample takes."""
        return self.size

    @property
    @abc.abstractmethod
    def posterior_noise(self) -> int: ...

    @property
    def data_noise(self) -> int:
        """For a `DataPosterior`."""
        return 0

    @property
    def nanoseconds(self) -> float:
        """A nominal cost of this model's half of a transition, for budgeting."""
        return 4 * self.size

    def rounding_risk(self, largest: Array) -> Array:
        """For a set whose numbers are up to `largest`: above 1 where float64 is better, infinite if float32 fails."""
        return 0

    # What follows from the law.

    @property
    def has_normal_law(self) -> bool:
        """Whether `law` is of the normal family, which some sets can truncate exactly."""
        return False

    def restrict(self, constraint: Constraint, theta: Theta, design: Array) -> Truncation:
        """The truncated draw of a training sample, and log P(θ)."""
        return constraint.restrict(self.law(theta, design))

    def log_density(self, x: Array, theta: Theta, design: Array) -> Array:
        return self.law(theta, design).log_density(x)

    def with_stable_tangent(self, x: Array, source: "VectorisedModel", theta: Theta, constraint: Constraint) -> Array:
        """A sample that `source` drew, with the derivative that this model's posterior should see."""
        return x

    # Between the user's terms and the engine's.

    @abc.abstractmethod
    def observe(self, raw: Any) -> Observed:
        """Check the user's data, and move them to their own frame."""

    def check(self, observed: Observed) -> Observed:
        """Refuse data that are impossible, or whose default posterior is improper."""
        return observed

    def fit(self, data: Data, tolerance: float) -> Fit:
        """The default marginals of a batch of data sets, for a `DefaultMarginal`. Every leaf has one leading axis."""
        zeros = np.zeros(len(data.counts))
        return Fit(log_marginal=zeros, error=zeros, scale=zeros + 1)

    def in_frame(self, frame: Frame) -> Self:
        """The same model in other units, for one that fixes a location or a scale."""
        return self

    def as_of_now(self, observations: int | None) -> Self:
        """A model that holds users' functions traces them again, so that no cache takes it for another."""
        return self

    @abc.abstractmethod
    def parameters(self, theta: Theta) -> PyTree:
        """The free parameters by name."""

    def coordinates(self, theta: Theta) -> tuple[Array, Array]:
        """One location and one log scale, both free to range over the real line, by which mixing is judged."""
        return theta.loc[0], jnp.log(theta.scale if theta.unbounded is None else theta.unbounded)
