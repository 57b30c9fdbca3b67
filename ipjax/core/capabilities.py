"""What a model may offer beyond the chain. Each capability opens a better estimator, which asks only for it.

| Capability | Opens |
| --- | --- |
| `DefaultMarginal`, in both models | the Rao-Blackwellised estimator |
| `DataPosterior`, in both | the bridge |
| `TabulatedPrior`, in the null | the two-sided estimator |
| `NormalSamples`, in both | its closed form over the training sample |
| `SeparateScales`, in both | the bridge with its locations smoothed |
| `SolvedPair`, in the null | integration against solved priors, with no chain |
| `GroupMeans`, in the alternative | interpolation of a batch along fewer axes |
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from ipjax.core.constraint import Constraint, Law
from ipjax.core.values import Data, Fit, Nodes, Tails, Theta
from ipjax.core.vectorised import VectorisedModel
from ipjax.numerics.packing import in_chunks
from ipjax.numerics.tracing import Array


class DefaultMarginal(VectorisedModel):
    """It knows mᴺ, the density under its default prior: of a training sample here, and of the data in `fit`."""

    @abc.abstractmethod
    def log_marginal(self, x: Array, design: Array) -> Array: ...

    @abc.abstractmethod
    def log_predictive_ratio(
        self, u: Array, x: Array, design: Array, data: Data, nodes: Nodes | None, toward: Constraint
    ) -> Array:
        """The log of an unbiased estimate of mᴺ(x | data) / mᴺ(x)."""


def closed_form_fit(function: Callable[[Any, Data], Fit]) -> Any:
    """Turn a method that fits one data set into `fit`."""
    return lambda self, data, tolerance: in_chunks(function, (self, data))


class DataPosterior(DefaultMarginal):
    """It can draw from the data's default posterior, with `data_noise` uniforms."""

    @abc.abstractmethod
    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        """A draw and its log weight. The proposal may be moved toward a distant constraint."""

    def log_predictive_ratio(
        self, u: Array, x: Array, design: Array, data: Data, nodes: Nodes | None, toward: Constraint
    ) -> Array:
        theta, log_weight = self.data_posterior(u[: self.data_noise], data, nodes, toward)
        return log_weight + self.log_density(x, theta, design) - self.log_marginal(x, design)

    def into_tails(self, u: Array, theta: Theta, reach: Array) -> Tails:
        """For a model whose heavy tails carry much of a marginal, out to a distance of `reach`."""
        return Tails(u, 0.0, lambda x: 0.0)

    def importance_noise(self, posterior_u: Array, sample_u: Array) -> tuple[Array, Array, Array] | None:
        """Noise moved toward training samples that are rare but matter, and its weight; None if there are none."""
        return None


class Equivariant(DataPosterior):
    """Its parameters are locations and scales, with a prior that is flat in them and their logs, so it rescales."""

    @abc.abstractmethod
    def at(self, loc: Array, log_scale: Array) -> Theta:
        """The nearest admissible parameters: the inverse of `coordinates`, where it has one."""

    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        return self.at(constraint.start_location(loc, self.size), log_scale)


class PriorShape(NamedTuple):
    """The shape of a null model's integral prior, as far as it is known before simulating."""

    degrees: int  # of freedom for the scale, in a training sample
    lower_rate: float  # about the rate at which the density of log scale falls below its bulk
    bounded: bool  # the scale has an upper limit
    located: bool  # the location is free, and normal given the training sample's mean

    @property
    def upper_rate(self) -> float:
        """The rate at which it falls above."""
        return self.lower_rate if self.bounded else self.degrees


class NullPriorOnGrid(NamedTuple):
    """The joint law of the null's log scale and the mean of the training sample that it was drawn from."""

    density: Array  # (log scales, some means): a density in the first, and masses in the second
    spreading: Array  # (those means, `means`): shares each mass out among many more
    means: Array
    accurate: Array


class TabulatedPrior(Equivariant):
    """A model with a free scale and at most one free location, whose integral prior can be held in a table."""

    @property
    @abc.abstractmethod
    def prior_shape(self) -> PriorShape: ...

    @property
    def tabulates(self) -> bool:
        """False for the members of a class that have more parameters than a table holds."""
        return True

    def integrates_transfer(self, alternative: VectorisedModel, constraint: Constraint) -> bool:
        """Whether `transfer_density` serves. The models and the set may be batches."""
        return False

    def transfer_density(self, constraint: Constraint, nodes: Array, typical: Array, depth: Array, u: Array) -> Array:
        """The density of a transition from each log scale in `nodes` to each, summed over the points of `u`.

        `u` has shape (2, points). The moves that matter are from `typical` down to `depth` below it.
        """
        raise NotImplementedError

    def solves_prior(self, alternative: VectorisedModel, constraint: Constraint) -> bool:
        """Whether `solved_prior` serves. The models and the set may be batches."""
        return False

    def solved_prior(self, nodes: Array, refinement: int) -> NullPriorOnGrid:
        """By quadrature, at the log scales in `nodes`, for a null with a free location."""
        raise NotImplementedError

    @abc.abstractmethod
    def typical_log_scale(self) -> Array:
        """The log scale near which the prior has most of its mass, in the frame of the box."""

    @abc.abstractmethod
    def scale_statistic(self, x: Array, u: Array) -> Array:
        """Given x, the scale coordinate is this plus independent noise. `u` is the noise of `posterior`."""

    @abc.abstractmethod
    def scale_kernel(self, offset: Array) -> Array:
        """The density of that independent noise."""

    @abc.abstractmethod
    def data_scale(self, data: Data, nodes: Nodes | None) -> Array:
        """The value of `Fit.scale`."""

    @property
    def fixed_location(self) -> Array:
        """For a null without a free location."""
        return self.loc  # type: ignore[attr-defined]

    def reparameterised_noise(
        self, u: Array, source: VectorisedModel, theta: Theta, constraint: Constraint
    ) -> tuple[Array, Array]:
        """The noise of a sample from `source`, with a derivative that has a variance here, and its log weight."""
        return u, 0.0

    def log_stretch(self, theta: Theta) -> Array:
        """log d(scale coordinate) / d(log scale)."""
        return jnp.zeros_like(theta.scale)


class SeparateScales(Equivariant):
    """Two groups, each with a row of `Theta.loc` and a scale."""

    def scales(self, theta: Theta) -> Array:
        return jnp.stack([theta.scale, theta.scale if theta.second_scale is None else theta.second_scale])


class SolvedPair(DataPosterior):
    """A null that knows both integral priors of its problem in a box."""

    @property
    @abc.abstractmethod
    def prior_noise(self) -> int: ...

    @abc.abstractmethod
    def log_integral_prior(self, theta: Theta, u: Array, refinement: int) -> Array:
        """The log of an unbiased estimate of π(θ) / πᴺ(θ), for either model's θ in the frame of the box."""

    @abc.abstractmethod
    def locations_and_scales(self, statistics: Array) -> tuple[Array, Array]:
        """The data's, along the last axis."""

    @property
    @abc.abstractmethod
    def least_scale(self) -> float:
        """That the solution covers, in half-widths."""


class GroupMeans(VectorisedModel):
    """Its data's statistics are the groups' means about their pooled mean, in units of the spread within groups."""

    @property
    def exchangeable(self) -> bool:
        """Whether the order of the groups means nothing."""
        return True


class NormalSamples(DefaultMarginal):
    """A model whose training sample is independent normal values with one variance."""

    @property
    def gap_is_sufficient(self) -> bool:
        """Whether mᴺ(x) is 1 / (2 |gap|), for the gap between two values with one mean."""
        return False

    def log_reciprocal_marginal(self, u: Array, law: Law, constraint: Constraint, design: Array) -> Array:
        """The log of an unbiased estimate of ∫ law(x) / mᴺ(x) dx over the set, for a law with this model's pattern."""
        x, log_weight = constraint.weighted_draw(law, u)
        return log_weight - self.log_marginal(x, design)
