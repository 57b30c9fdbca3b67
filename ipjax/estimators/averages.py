"""Estimators that average along the chain. They need no table, and so serve any pair of models."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp

from ipjax.core.capabilities import DataPosterior, DefaultMarginal
from ipjax.core.transition import Step, noise_sizes
from ipjax.core.values import Data, Nodes, Theta
from ipjax.core.vectorised import VectorisedModel
from ipjax.estimators.base import LANES, Estimator
from ipjax.estimators.ensemble import Ensemble, Tally
from ipjax.estimators.row import DataArrays, Kernel, Row, Setting
from ipjax.estimators.sums import Sums
from ipjax.numerics import noise
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array

Weighted = tuple[Theta, Array]  # draws and their log weights


class Summing(Tally):
    """A tally that sees the data, and keeps running sums in place of a table."""

    row: Row
    arrays: DataArrays

    @property
    def data(self) -> Data:
        return self.row.data(self.arrays)

    @abc.abstractmethod
    def terms(self, paths: object, step: Step, u: Array) -> tuple[Sums, object]:
        """This step's terms of the two marginals, and the paths to carry on."""

    def add(self, state: Ensemble, kernel: Kernel, step: Step, u: Array, weight: Array) -> Ensemble:
        terms, paths = self.terms(state.paths, step, u)
        kept = weight[0] > 0  # these chains never split, so their weights are equal
        total = jax.tree.map(lambda new, old: jnp.where(kept, new, old), state.total.merge(terms), state.total)
        return state._replace(total=total, paths=paths)

    def in_data_frame(self, theta: Theta) -> Theta:
        return theta.in_frame(self.row.box.inverse())

    def own_noise(self, u: Array) -> Array:
        return u[sum(noise_sizes(self.row.pair)) :]


class Likelihoods(Summing):
    def terms(self, paths: None, step: Step, u: Array) -> tuple[Sums, None]:  # type: ignore[override]
        null = self.row.pair.null.log_likelihood(self.data, self.in_data_frame(step.theta0))
        return Sums.of(null, self.row.pair.alternative.log_likelihood(self.data, self.in_data_frame(step.theta1))), None


class PredictiveRatios(Summing):
    @property
    def noise_size(self) -> int:
        return self.row.pair.data_noise

    def terms(self, paths: None, step: Step, u: Array) -> tuple[Sums, None]:  # type: ignore[override]
        row, arrays = self.row, self.arrays

        def one(model: DefaultMarginal, nodes: Nodes | None, x: Array, design: Array) -> Array:
            if row.pair.standardised:  # or else XLA sees that the step's posterior has already found mᴺ(x)
                x = once(row.box.origin + row.box.unit * x)
            return model.log_predictive_ratio(self.own_noise(u), x, design, self.data, nodes, row.constraint)

        null, alternative = row.pair.having(DefaultMarginal)
        null_terms = one(null, arrays.null_nodes, step.x_back, step.design_back)
        return Sums.of(null_terms, one(alternative, arrays.alternative_nodes, step.x, step.design)), None


class BridgeWeights(Summing):
    @property
    def noise_size(self) -> int:
        return self.row.pair.null.size + self.row.pair.data_noise

    def terms(self, paths: None, step: Step, u: Array) -> tuple[Sums, None]:  # type: ignore[override]
        (_, null), (_, alternative) = self.weighted(paths, step, u)[0]
        return Sums.of(null, alternative), None

    def meeting(
        self, model: VectorisedModel, position: Theta, x: Array, design: Array, theta: Theta, u: Array
    ) -> tuple[Theta, Array, Array]:
        """Where the chain meets `theta`: its position and sample in the data's frame, and their log weight."""
        return self.in_data_frame(position), once(self.row.box.origin + self.row.box.unit * x), 0.0

    def weighted(self, paths: None, step: Step, u: Array) -> tuple[tuple[Weighted, Weighted], None]:
        """Each model's posterior draws."""
        row, arrays = self.row, self.arrays
        sample_u, posterior_u = noise.split(self.own_noise(u), [row.pair.null.size, row.pair.data_noise])

        def one(
            model: DataPosterior,
            nodes: Nodes | None,
            other: VectorisedModel,
            position: Theta,
            x: Array,
            design: Array,
        ) -> Weighted:
            theta, log_weight = model.data_posterior(posterior_u[: model.data_noise], self.data, nodes, row.constraint)
            position, x, log_meeting = self.meeting(other, position, x, design, theta, self.own_noise(u))
            own = model.restrict(row.constraint, theta, design)
            chained = other.restrict(row.constraint, position, design)

            def weigh(x: Array) -> Array:
                from_own = chained.log_mass - own.log_mass - other.log_density(x, position, design)
                balance = jnp.logaddexp(-model.log_density(x, theta, design), from_own)
                return once(-balance - model.log_marginal(x, design))

            return theta, log_weight + log_meeting + jnp.logaddexp(weigh(x), weigh(own.draw(sample_u)))

        null, alternative = row.pair.having(DataPosterior)
        return (
            one(null, arrays.null_nodes, alternative, step.theta1, step.x_back, step.design_back),
            one(alternative, arrays.alternative_nodes, null, step.origin, step.x, step.design),
        ), None


class Idle(Estimator):
    """Runs the chains only for their draws."""

    name = "idle"


class Average(Estimator):
    summing: ClassVar[type[Summing]]
    sees_data = True

    def tally(self, setting: Setting, arrays: DataArrays) -> Summing:
        assert setting.row is not None
        return self.summing(setting.row, arrays)

    def step_seconds(self, kernel: Kernel, splits: bool, observations: int) -> float:
        return 1e-9 * (2.5 * kernel.nanoseconds + observations) * self.replicates * min(self.lanes, LANES)


class Ergodic(Average):
    """The papers' estimator: m(y) = E[f(y | θ)] along the chain. Its variance grows with n."""

    name, summing = "ergodic", Likelihoods
    reads_sample, corrects_default = True, False


class RaoBlackwell(Average):
    """m(y) / mᴺ(y) = E[mᴺ(x | y) / mᴺ(x)], with x from the other model. Its variance does not grow with n."""

    name, summing = "rao-blackwell", PredictiveRatios
    reads_sample = True


class Bridge(Average):
    """The two-sided estimator without a table:

        m(y) / mᴺ(y) = E[∫ f(x | θ) / mᴺ(x) · g(x) dx],   θ from the data's default posterior

    where g is the other model's truncated density at its place in the chain. One x comes from g, as in the
    Rao-Blackwellised estimator, and one from f, weighted by the balance heuristic.
    """

    name = "bridge"
    summing: ClassVar[type[Summing]] = BridgeWeights
