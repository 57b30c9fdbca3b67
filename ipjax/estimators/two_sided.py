"""The two-sided estimator: start from the data's default posterior, and meet the chain at a training sample.

With π₀ the null's integral prior, and both marginals divided by their values under the default priors,

    m₀ = E[π₀(θ₀)],   θ₀ from the data's posterior under the null
    m₁ = E[∬ f₁(x | θ₁) / m₁ᴺ(x) · f₀(x | θ₀) / P₀(θ₀) · π₀(θ₀) dx dθ₀],   θ₁ from that under the alternative

The pair (x, θ₀) is drawn in two ways, weighted by the balance heuristic of multiple importance sampling. Drawing x
from the alternative finds data that lie far from the chain. Drawing it from the null finds the samples that the
alternative seldom gives: tight ones among many groups, or ones far below the data's scale.
"""

import jax
import jax.numpy as jnp

from ipjax.constraints import Box, Unconstrained
from ipjax.estimators.row import Bulk, Row, data_of
from ipjax.estimators.sums import Sums
from ipjax.estimators.table import Table
from ipjax.models.protocol import Charted, Model, Nodes, Pair, Theta
from ipjax.numerics import noise, special
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array


def noise_sizes(pair: Pair) -> list[int]:
    null, located = pair.null, int(pair.chart is not None and pair.chart.located)
    shared = max(null.posterior_noise, null.data_noise)
    return [null.size, shared, pair.alternative.data_noise, located, int(pair.random_design)]


class _Proposal:
    """A wide logistic law for the null's coordinates, round where the data and the prior's bulk meet."""

    def __init__(self, null: Charted, row: Row, bulk: Bulk, table: Table) -> None:
        data_scale = null.data_scale(data_of(row, bulk), bulk.null_nodes)
        self.null, self.located = null, table.grid.chart.located
        self.log_scale = jnp.minimum(jnp.log(data_scale), table.grid.bulk + jnp.log(row.box.unit)) - 0.2
        # Its upper tail must be heavier than the prior's, or the weights have no variance.
        self.log_scale_width = max(0.85 * table.grid.chart.degrees**-0.5, 1.3 / table.grid.chart.upper_rate)
        if table.grid.chart.bounded:  # the alternative's samples roam as far as its least scale, however tight the data
            data_scale = jnp.maximum(data_scale, 2 * jnp.exp(table.grid.bulk) * row.box.unit)
        self.loc, self.loc_width = jnp.zeros(()), 0.8 * null.size**-0.5 * data_scale
        if isinstance(row.constraint, Box):
            self.loc = jnp.clip(0, row.box.origin - row.box.unit, row.box.origin + row.box.unit)
            self.loc_width = jnp.minimum(self.loc_width, 0.4 * row.box.unit)

    def draw(self, u: Array) -> Theta:
        z = special.logit(u)
        return self.null.at(self.loc + self.loc_width * z[-1], self.log_scale + self.log_scale_width * z[0])

    def log_density(self, theta: Theta) -> Array:
        def logistic(offset: Array, width: Array) -> Array:
            return special.logistic_log_density(offset / width) - jnp.log(width)

        loc, log_scale = self.null.coordinates(theta)
        log_density = logistic(log_scale - self.log_scale, self.log_scale_width) + self.null.log_stretch(theta)
        return log_density + logistic(loc - self.loc, self.loc_width) if self.located else log_density


def alternative_draws(row: Row, bulk: Bulk, table: Table, u: Array) -> tuple[Theta, Array]:
    """Draws of θ₁, and log weights whose mean estimates m₁, from one replicate's table."""
    null, alternative, data = row.pair.null, row.pair.alternative, data_of(row, bulk)
    assert isinstance(null, Charted)
    sample_u, null_u, alternative_u, table_u, design = noise.split(u, noise_sizes(row.pair))
    design = design[0] if row.pair.random_design else None
    proposal = _Proposal(null, row, bulk, table)

    theta1, log_weight1 = alternative.data_posterior(alternative_u, data, bulk.alternative_nodes, row.constraint)
    from_alternative = alternative.restrict(row.constraint, theta1, design)
    tail_u, log_tail_weight = alternative.into_tails(sample_u)
    x_back = from_alternative.draw(tail_u)
    theta0_back = null.posterior(null_u[: null.posterior_noise], x_back, design)
    theta0_forth = proposal.draw(null_u[: 1 + proposal.located])
    x_forth = null.restrict(row.constraint, theta0_forth, design).draw(sample_u)

    def weigh(x: Array, theta0: Theta) -> Array:
        log_mass0 = null.restrict(row.constraint, theta0, design).log_mass
        back = log_mass0 - from_alternative.log_mass - null.log_marginal(x, design)
        forth = proposal.log_density(theta0) - alternative.log_density(x, theta1, design)
        log_prior = table.log_density(null, theta0, row.box, table_u)
        return log_prior - alternative.log_marginal(x, design) - jnp.logaddexp(back, forth)

    ways = jax.tree.map(lambda *leaves: once(jnp.stack(leaves)), (x_back, theta0_back), (x_forth, theta0_forth))
    both = once(jax.vmap(weigh)(*ways))
    return theta1, log_weight1 + jnp.logaddexp(both[0] + log_tail_weight, both[1])


def reciprocal(model: Model, nodes: Nodes | None, row: Row, bulk: Bulk, u: Array) -> tuple[Theta, Array]:
    """Where both models give a training sample the same default marginal, each prior is πᴺ(θ) P(θ): no chain."""
    theta, log_weight = model.data_posterior(u[: model.data_noise], data_of(row, bulk), nodes, row.constraint)
    return theta, log_weight + model.restrict(row.constraint, theta, None).log_mass


def terms(row: Row, bulk: Bulk, table: Table | None, u: Array) -> Sums:
    """One replicate's estimates of the two marginals, summed over the lanes of `u`."""
    null, alternative = row.pair.null, row.pair.alternative
    if table is None:
        return Sums.of(
            reciprocal(null, bulk.null_nodes, row, bulk, u)[1],
            reciprocal(alternative, bulk.alternative_nodes, row, bulk, u)[1],
        )
    assert isinstance(null, Charted)
    _, null_u, _, table_u, _ = noise.split(u, noise_sizes(row.pair))
    theta0, log_weight = null.data_posterior(
        null_u[: null.data_noise], data_of(row, bulk), bulk.null_nodes, Unconstrained()
    )
    return Sums.of(
        log_weight + table.log_density(null, theta0, row.box, table_u), alternative_draws(row, bulk, table, u)[1]
    )
