"""The alternative's integral prior from the null's, for any two models.

    π₁(θ₁) / π₁ᴺ(θ₁) = ∬ f₁(x | θ₁) / m₁ᴺ(x) · f₀(x | θ₀) / P₀(θ₀) · π₀(θ₀) dx dθ₀

The pair (x, θ₀) is drawn in two ways, weighted by the balance heuristic of multiple importance sampling. Drawing x
from the alternative finds data that lie far from the chain. Drawing it from the null finds the samples that the
alternative seldom gives, such as ones far below the data's scale.
"""

import jax
import jax.numpy as jnp

from ipjax.core.capabilities import DataPosterior
from ipjax.core.pair import Pair
from ipjax.core.values import Theta
from ipjax.estimators.row import DataArrays, IntegrationNoise, Row
from ipjax.estimators.table import Table
from ipjax.numerics import noise, special
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array


def noise_sizes(pair: Pair) -> tuple[int, int]:
    """For θ₀, and for the training sample."""
    return pair.null.posterior_noise, pair.null.size


def log_prior(row: Row, arrays: DataArrays, table: Table, theta1: Theta, u: IntegrationNoise) -> Array:
    """The log of an unbiased estimate of the alternative's integral prior, over its default prior."""
    null, (_, alternative) = row.pair.tabulated_null, row.pair.having(DataPosterior)
    design, prior_shape = u.design, table.grid.prior_shape
    # The null's own proposal is a wide logistic law in log scale, round where the data and the prior's bulk meet.
    data_scale = null.data_scale(row.data(arrays), arrays.null_nodes)
    center = jnp.minimum(jnp.log(data_scale), table.grid.typical + jnp.log(row.box.unit)) + (
        -0.2 if prior_shape.bounded else 0.6
    )
    # Its upper tail must be heavier than the prior's, or the weights have no variance.
    width = (1.3 if prior_shape.bounded else 1.95) / prior_shape.upper_rate

    from_alternative = alternative.restrict(row.constraint, theta1, design)
    sample_u = noise.in_order(u.sample) if null.size == 2 and row.constraint.is_product else u.sample
    tails = alternative.into_tails(sample_u, theta1, data_scale)
    back_u, log_back_weight = null.reparameterised_noise(tails.u, alternative, theta1, row.constraint)
    x_back = from_alternative.draw(back_u)
    theta0_back = null.posterior(u.null, x_back, design)
    theta0_forth = null.at(0.0, center + width * special.logit(u.null[0]))
    forth_u, log_forth_weight = null.reparameterised_noise(sample_u, null, theta0_forth, row.constraint)
    x_forth = null.restrict(row.constraint, theta0_forth, design).draw(forth_u)

    def weigh(x: Array, theta0: Theta) -> Array:
        log_mass0 = null.restrict(row.constraint, theta0, design).log_mass
        back = log_mass0 - from_alternative.log_mass - null.log_marginal(x, design) + tails.log_boost(x)
        proposed = special.logistic_log_density((null.coordinates(theta0)[1] - center) / width) - jnp.log(width)
        forth = proposed + null.log_stretch(theta0) - alternative.log_density(x, theta1, design)
        log_prior = table.log_density(null, theta0, row.box, u.table)
        return log_prior - alternative.log_marginal(x, design) - jnp.logaddexp(back, forth)

    ways = jax.tree.map(lambda *leaves: once(jnp.stack(leaves)), (x_back, theta0_back), (x_forth, theta0_forth))
    both = once(jax.vmap(weigh)(*ways))
    log_back_weight += tails.log_weight + tails.log_boost(x_back)
    return jnp.logaddexp(both[0] + log_back_weight, both[1] + log_forth_weight)
