"""What the chain and the estimators ask of a model.

Every draw is a smooth map from uniform noise, so the chain can be differentiated; `sample` and `sample_posterior`
are the same draws as functions of a PRNG key. Arrays end in an axis of lanes, one for each chain, because that is
the layout that XLA vectorises. Default priors are flat in location and in log scale.
"""

import abc
import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp

from ipjax.core.constraint import Constraint, Frame, Law, SampleKind
from ipjax.core.values import Data, Fit, Nodes, Observed, Tails, Theta
from ipjax.numerics import noise
from ipjax.numerics.modules import Module, field, replace
from ipjax.numerics.packing import in_chunks
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation


class Model(Module):
    size: int = field(static=True)  # of a training sample

    @property
    @abc.abstractmethod
    def posterior_noise(self) -> int:
        """How many uniforms `posterior` takes."""

    @property
    @abc.abstractmethod
    def data_noise(self) -> int:
        """How many uniforms `data_posterior` takes."""

    @property
    def nanoseconds(self) -> float:
        """A nominal cost of this model's half of a transition, for budgeting."""
        return 4 * self.size

    @property
    def sampler_error(self) -> float:
        """What an approximate `posterior` adds to the error of log BF10."""
        return 0

    @property
    def has_normal_law(self) -> bool:
        """Whether `law` is of the normal family, which some sets can truncate exactly."""
        return False

    def law(self, theta: Theta, design: Array) -> Law:
        """The law of a training sample. `design` is uniform noise that picks its layout, where there is a choice.

        A model whose sample is not one family's location and scale overrides `restrict` and `log_density` instead.
        """
        raise NotImplementedError

    def restrict(self, constraint: Constraint, theta: Theta, design: Array) -> Truncation:
        """The truncated draw of a training sample, from `sample_noise` uniforms, and log P(θ)."""
        return constraint.restrict(self.law(theta, design))

    def log_density(self, x: Array, theta: Theta, design: Array) -> Array:
        return self.law(theta, design).log_density(x)

    @property
    def sample_noise(self) -> int:
        return self.size

    @property
    def estimators(self) -> tuple[str, ...]:
        """The averages along the chain that this model can serve, best first."""
        return "bridge", "rao-blackwell", "ergodic"

    def log_predictive_ratio(
        self, u: Array, x: Array, design: Array, data: Data, nodes: Nodes | None, toward: Constraint
    ) -> Array:
        """The log of an unbiased estimate of mᴺ(x | data) / mᴺ(x)."""
        theta, log_weight = self.data_posterior(u[: self.data_noise], data, nodes, toward)
        return log_weight + self.log_density(x, theta, design) - self.log_marginal(x, design)

    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        """Where chains begin, from coordinates in the frame of the box."""
        return self.at(constraint.start_location(loc, self.size), log_scale)

    def as_of_now(self, observations: int | None) -> Self:
        """A model that holds users' functions traces them again, so that no cache takes it for another."""
        return self

    def check_set(self, constraint: Constraint) -> None:
        """Refuse a constraint that the model cannot draw in."""

    @abc.abstractmethod
    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        """A draw from the default posterior of a training sample."""

    @abc.abstractmethod
    def log_marginal(self, x: Array, design: Array) -> Array:
        """The density of a training sample under the default prior."""

    @abc.abstractmethod
    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        """Up to the same term as `Fit.log_marginal`."""

    @abc.abstractmethod
    def observe(self, raw: Any) -> Observed:
        """Check the user's data, and move them to their own frame."""

    def check(self, observed: Observed) -> Observed:
        """Refuse data that are impossible, or whose default posterior is improper."""
        return observed

    @abc.abstractmethod
    def fit(self, data: Data, tolerance: float) -> Fit:
        """Fit a batch of data sets. Every leaf of the model and of the data has one leading axis."""

    @abc.abstractmethod
    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        """A draw and its log weight, for the data's default posterior. It may lean toward a distant constraint."""

    @abc.abstractmethod
    def in_frame(self, frame: Frame) -> Self:
        """The same model in other units."""

    @abc.abstractmethod
    def at(self, loc: Array, log_scale: Array) -> Theta:
        """The nearest admissible parameters: the inverse of `coordinates`, where it has one."""

    @abc.abstractmethod
    def parameters(self, theta: Theta) -> dict[str, Array]:
        """The free parameters by name."""

    def coordinates(self, theta: Theta) -> tuple[Array, Array]:
        """One location and one log scale, both free to range over the real line."""
        return theta.loc[0], jnp.log(theta.scale if theta.unbounded is None else theta.unbounded)

    def into_tails(self, u: Array, theta: Theta, reach: Array) -> Tails:
        """For a model whose heavy tails carry much of a marginal, out to a distance of `reach`."""
        return Tails(u, 0.0, lambda x: 0.0)

    def received(self, x: Array, source: "Model", theta: Theta, constraint: Constraint) -> Array:
        """A sample that `source` drew, with the derivative that this model's posterior should see."""
        return x

    def pinned(self, u: Array, source: "Model", theta: Theta, constraint: Constraint) -> tuple[Array, Array]:
        """Likewise for the noise of such a sample, where more than the posterior sees it; with a log weight."""
        return u, 0.0

    def probe(self, posterior_u: Array, sample_u: Array) -> tuple[Array, Array, Array] | None:
        """Noise bent toward training samples that are rare but matter, and its weight; None if there are none."""
        return None

    def sample(self, key: Array, theta: Theta, constraint: Constraint) -> Array:
        """A training sample for each lane."""
        return self.restrict(constraint, theta, 0.5).draw(noise.from_key(key, self.sample_noise, theta.scale))

    def sample_posterior(self, key: Array, x: Array) -> Theta:
        return self.posterior(noise.from_key(key, self.posterior_noise, x[0]), x, 0.5)


class Chart(NamedTuple):
    """The shape of a null model's integral prior, as far as it is known before simulating."""

    degrees: int  # of freedom for the scale, in a training sample
    rarity: float  # about the rate at which the density of log scale falls below its bulk
    bounded: bool  # the scale has an upper limit
    located: bool  # the location is free, and normal given the training sample's mean

    @property
    def upper_rate(self) -> float:
        """The rate at which it falls above."""
        return self.rarity if self.bounded else self.degrees


class Charted(Model):
    """A model with a free scale and at most one free location, whose integral prior can be held in a table."""

    @property
    @abc.abstractmethod
    def chart(self) -> Chart: ...

    @property
    def tabulates(self) -> bool:
        """False for the members of a class that have more parameters than a table holds."""
        return True

    def integrates_transfer(self, alternative: Model, constraint: Constraint) -> bool:
        """Whether `transfer_density` serves. The models and the set may be batches."""
        return False

    def transfer_density(self, constraint: Constraint, nodes: Array, typical: Array, depth: Array, u: Array) -> Array:
        """The density of a transition from each log scale in `nodes` to each, summed over the points of `u`.

        `u` has shape (2, points). The moves that matter are from `typical` down to `depth` below it.
        """
        raise NotImplementedError

    @abc.abstractmethod
    def bulk(self) -> Array:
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
        """For a chart without a free location."""
        return self.loc  # type: ignore[attr-defined]

    def log_stretch(self, theta: Theta) -> Array:
        """log d(scale coordinate) / d(log scale)."""
        return jnp.zeros_like(theta.scale)


class NormalSamples(Model):
    """A model whose training sample is independent normal values with one variance."""

    @property
    def gap_is_sufficient(self) -> bool:
        """Whether mᴺ(x) is 1 / (2 |gap|), for the gap between two values with one mean."""
        return False

    def log_reciprocal_marginal(self, u: Array, law: Law, constraint: Constraint, design: Array) -> Array:
        """The log of an unbiased estimate of ∫ law(x) / mᴺ(x) dx over the set, for a law with this model's pattern."""
        x, log_weight = constraint.weighted_draw(law, u)
        return log_weight - self.log_marginal(x, design)


class Pair(Module):
    """Two models and the design of their training sample: all that the chain sees."""

    null: Model
    alternative: Model
    random_design: bool = field(static=True, default=False)
    relayed: bool = field(static=True, default=False)  # the bridge goes in several legs
    standardised: bool = field(static=True, default=True)  # False for models that know only the user's units

    def in_frame(self, frame: Frame) -> "Pair":
        return replace(self, null=self.null.in_frame(frame), alternative=self.alternative.in_frame(frame))

    def as_of_now(self, observations: int | None) -> "Pair":
        null, alternative = (model.as_of_now(observations) for model in (self.null, self.alternative))
        return replace(self, null=null, alternative=alternative)

    @property
    def sampler_error(self) -> float:
        return math.hypot(self.null.sampler_error, self.alternative.sampler_error)

    def sample_kind(self, centered: bool) -> SampleKind:
        normal = self.null.has_normal_law and self.alternative.has_normal_law
        return SampleKind(self.null.size, normal, centered and self.chart is not None and not self.chart.located)

    @property
    def estimators(self) -> list[str]:
        return [name for name in self.null.estimators if name in self.alternative.estimators]

    @property
    def chart(self) -> Chart | None:
        return self.null.chart if isinstance(self.null, Charted) and self.null.tabulates else None

    @property
    def charted(self) -> Charted:
        """The null, where `chart` is not None."""
        assert isinstance(self.null, Charted)
        return self.null

    @property
    def data_noise(self) -> int:
        return max(self.null.data_noise, self.alternative.data_noise)


def closed_form_fit(function: Any) -> Any:
    """Turn a method that fits one data set into `Model.fit`."""
    return lambda self, data, tolerance: in_chunks(function, (self, data))
