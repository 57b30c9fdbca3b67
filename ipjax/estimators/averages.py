"""Estimators that average along the chain. They need no table, and so serve any pair of models."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp

from ipjax.chain import Step, noise_sizes
from ipjax.constraints import Constraint, Frame
from ipjax.estimators.row import Bulk, Row, data_of
from ipjax.estimators.sums import Sums
from ipjax.models.protocol import Model, Nodes, Pair
from ipjax.numerics.tracing import Array


class Average(eqx.Module):
    row: Row
    bulk: Bulk

    empty = staticmethod(Sums.empty)
    merge = staticmethod(Sums.merge)

    @abc.abstractmethod
    def of_step(self, pair: Pair, step: Step, u: Array) -> Sums: ...

    def add(self, total: Sums, pair: Pair, constraint: Constraint, step: Step, u: Array, weight: Array) -> Sums:
        """Averages never split, so a weight only says whether the step is kept."""
        merged = total.merge(self.of_step(pair, step, u))
        return jax.tree.map(lambda new, old: jnp.where(weight[0] > 0, new, old), merged, total)

    @property
    def to_data(self) -> Frame:
        """The data's frame, as seen from the chain's."""
        return Frame(-self.row.box.origin / self.row.box.unit, 1 / self.row.box.unit)


class Ergodic(Average):
    """The papers' estimator: the mean likelihood. Its variance grows with n."""

    noise_size = 0

    def of_step(self, pair: Pair, step: Step, u: Array) -> Sums:
        data, models = data_of(self.row, self.bulk), self.row.pair
        return Sums.of(
            models.null.log_likelihood(data, step.theta0.in_frame(self.to_data)),
            models.alternative.log_likelihood(data, step.theta1.in_frame(self.to_data)),
        )


class RaoBlackwell(Average):
    """The mean of f(x | θ) / mᴺ(x), with x from the other model and θ from the data's default posterior."""

    @property
    def noise_size(self) -> int:
        return max(self.row.pair.null.data_noise, self.row.pair.alternative.data_noise)

    def of_step(self, pair: Pair, step: Step, u: Array) -> Sums:
        row, bulk, spare = self.row, self.bulk, u[sum(noise_sizes(pair)) :]

        def one(model: Model, nodes: Nodes | None, x: Array, design: Array) -> Array:
            x = row.box.origin + row.box.unit * x
            theta, log_weight = model.data_posterior(
                spare[: model.data_noise], data_of(row, bulk), nodes, row.constraint
            )
            return log_weight + model.law(theta, design).log_density(x) - model.log_marginal(x, design)

        return Sums.of(
            one(row.pair.null, bulk.null_nodes, step.x_back, step.design_back),
            one(row.pair.alternative, bulk.alternative_nodes, step.x, step.design),
        )
