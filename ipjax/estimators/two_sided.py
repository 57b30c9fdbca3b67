"""The two-sided estimator: start from the data's default posterior, and meet the chain at a training sample.

Each marginal, over its value under the default prior, is the posterior mean of π(θ) / πᴺ(θ). The table holds that
ratio for the null. The alternative's is one half-transition away, which `overlap` or `two_proposals` integrates.
"""

from types import ModuleType

from ipjax.constraints import Unconstrained
from ipjax.core.model import Charted, Model, Pair
from ipjax.core.values import Nodes, Theta
from ipjax.estimators import overlap, two_proposals
from ipjax.estimators.row import Bulk, Meeting, Row, data_of
from ipjax.estimators.table import Table
from ipjax.numerics import noise
from ipjax.numerics.tracing import Array


def _way(pair: Pair) -> ModuleType:
    return overlap if overlap.serves(pair) else two_proposals


def noise_sizes(pair: Pair) -> Meeting:
    posterior = max(pair.null.data_noise, pair.alternative.data_noise)
    if pair.chart is None:
        return Meeting(0, 0, posterior, 0, 0)
    null, sample = _way(pair).noise_sizes(pair)
    return Meeting(null, int(pair.random_design), posterior, int(pair.chart.located), sample)


def _parts(pair: Pair, u: Array) -> Meeting:
    parts = Meeting(*noise.split(u, noise_sizes(pair)))
    return parts._replace(design=parts.design[0] if pair.random_design else None)


def alternative_draws(row: Row, bulk: Bulk, table: Table, u: Array) -> tuple[Theta, Array]:
    """Draws of θ₁, and log weights whose mean estimates m₁, from one replicate's table."""
    model, parts = row.pair.alternative, _parts(row.pair, u)
    theta1, log_weight = model.data_posterior(
        parts.alternative[: model.data_noise], data_of(row, bulk), bulk.alternative_nodes, row.constraint
    )
    return theta1, log_weight + _way(row.pair).log_prior(row, bulk, table, theta1, parts)


def reciprocal(model: Model, nodes: Nodes | None, row: Row, bulk: Bulk, u: Array) -> tuple[Theta, Array]:
    """Where both models give a training sample the same default marginal, each prior is πᴺ(θ) P(θ): no chain."""
    theta, log_weight = model.data_posterior(u[: model.data_noise], data_of(row, bulk), nodes, row.constraint)
    return theta, log_weight + model.restrict(row.constraint, theta, None).log_mass


def terms(row: Row, bulk: Bulk, table: Table | None, u: Array) -> tuple[Array, Array]:
    """Log weights whose means are one replicate's estimates of the two marginals."""
    null, alternative = row.pair.null, row.pair.alternative
    if table is None:
        null_terms = reciprocal(null, bulk.null_nodes, row, bulk, u)[1]
        return null_terms, reciprocal(alternative, bulk.alternative_nodes, row, bulk, u)[1]
    assert isinstance(null, Charted)
    null_u, table_u = u[: null.data_noise], _parts(row.pair, u).table
    theta0, log_weight = null.data_posterior(null_u, data_of(row, bulk), bulk.null_nodes, Unconstrained())
    return log_weight + table.log_density(null, theta0, row.box, table_u), alternative_draws(row, bulk, table, u)[1]
