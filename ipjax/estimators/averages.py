"""Estimators that average along the chain. They need no table, and so serve any pair of models."""

import abc

import jax
import jax.numpy as jnp

from ipjax.core.constraint import Constraint
from ipjax.core.model import Model, Pair
from ipjax.core.transition import Step, noise_sizes
from ipjax.core.values import Nodes, Theta
from ipjax.estimators.row import Bulk, Row, data_of
from ipjax.estimators.sums import Sums
from ipjax.numerics import noise
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import Module
from ipjax.numerics.tracing import Array


class Summing(Module):
    """A tally that sees the data, and keeps running sums in place of a table."""

    row: Row
    bulk: Bulk

    def empty(self) -> Sums:
        return Sums.empty()

    def merge(self, first: Sums, second: Sums) -> Sums:
        return first.merge(second)

    def kept(self, total: Sums, terms: Sums, weight: Array) -> Sums:
        """These chains never split, so a weight only says whether the step is kept."""
        return jax.tree.map(lambda new, old: jnp.where(weight[0] > 0, new, old), total.merge(terms), total)


class Average(Summing):
    @property
    def noise_size(self) -> int:
        return 0

    @abc.abstractmethod
    def of_step(self, step: Step, u: Array) -> Sums: ...

    def add(self, total: Sums, pair: Pair, constraint: Constraint, step: Step, u: Array, weight: Array) -> Sums:
        return self.kept(total, self.of_step(step, u), weight)

    def in_data_frame(self, theta: Theta) -> Theta:
        return theta.in_frame(self.row.box.inverse())


class Idle(Average):
    """Gathers nothing, for a chain that is run only for its draws."""

    def of_step(self, step: Step, u: Array) -> Sums:
        return Sums.empty()


class Ergodic(Average):
    """The papers' estimator: the mean likelihood. Its variance grows with n."""

    def of_step(self, step: Step, u: Array) -> Sums:
        data, models = data_of(self.row, self.bulk), self.row.pair
        return Sums.of(
            models.null.log_likelihood(data, self.in_data_frame(step.theta0)),
            models.alternative.log_likelihood(data, self.in_data_frame(step.theta1)),
        )


class RaoBlackwell(Average):
    """The mean of mᴺ(x | data) / mᴺ(x), with x from the other model. Its variance does not grow with n."""

    @property
    def noise_size(self) -> int:
        return max(self.row.pair.null.data_noise, self.row.pair.alternative.data_noise)

    def of_step(self, step: Step, u: Array) -> Sums:
        row, bulk, spare = self.row, self.bulk, u[sum(noise_sizes(self.row.pair)) :]

        def one(model: Model, nodes: Nodes | None, x: Array, design: Array) -> Array:
            x = row.box.origin + row.box.unit * x
            return model.log_predictive_ratio(spare, x, design, data_of(row, bulk), nodes, row.constraint)

        return Sums.of(
            one(row.pair.null, bulk.null_nodes, step.x_back, step.design_back),
            one(row.pair.alternative, bulk.alternative_nodes, step.x, step.design),
        )


class Bridge(Average):
    """The two-sided estimator without a table: each model's marginal over its default one is

        E[∫ f(x | θ) / mᴺ(x) · g(x) dx],   θ from the data's default posterior

    where g is the other model's truncated density at its place in the chain. One x comes from g, as in the
    Rao-Blackwellised estimator, and one from f, weighted by the balance heuristic.
    """

    @property
    def noise_size(self) -> int:
        null, alternative = self.row.pair.null, self.row.pair.alternative
        return null.size + max(null.data_noise, alternative.data_noise)

    def of_step(self, step: Step, u: Array) -> Sums:
        (_, null_terms), (_, alternative_terms) = self.weighted(step, u)
        return Sums.of(null_terms, alternative_terms)

    def weighted(self, step: Step, u: Array) -> tuple[tuple[Theta, Array], tuple[Theta, Array]]:
        """Each model's draws, with their log weights."""
        row, bulk, size = self.row, self.bulk, self.row.pair.null.size
        _, sample_u, posterior_u = noise.split(u, [sum(noise_sizes(row.pair)), size, self.noise_size - size])

        def one(
            model: Model, nodes: Nodes | None, other: Model, position: Theta, x: Array, design: Array
        ) -> tuple[Theta, Array]:
            theta, log_weight = model.data_posterior(
                posterior_u[: model.data_noise], data_of(row, bulk), nodes, row.constraint
            )
            position = self.in_data_frame(position)
            own, chained = (
                model.restrict(row.constraint, theta, design),
                other.restrict(row.constraint, position, design),
            )

            def weigh(x: Array) -> Array:
                from_own = chained.log_mass - own.log_mass - other.log_density(x, position, design)
                balance = jnp.logaddexp(-model.log_density(x, theta, design), from_own)
                return once(-balance - model.log_marginal(x, design))

            return theta, log_weight + jnp.logaddexp(
                weigh(once(row.box.origin + row.box.unit * x)), weigh(own.draw(sample_u))
            )

        null, alternative = row.pair.null, row.pair.alternative
        return (
            one(null, bulk.null_nodes, alternative, step.theta1, step.x_back, step.design_back),
            one(alternative, bulk.alternative_nodes, null, step.origin, step.x, step.design),
        )
