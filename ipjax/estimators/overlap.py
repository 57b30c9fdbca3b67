"""The alternative's integral prior from the null's, for two normal models.

    π₁(θ₁) / π₁ᴺ(θ₁) = ∬ f₁(x | θ₁) f₀(x | θ₀) / m₁ᴺ(x) dx · π₀(θ₀) / P₀(θ₀) dθ₀

The product of the two densities is their overlap times one more normal density, so x need not be guessed. What is left
to sample is smooth, and mostly a function of θ₀, so a few lattice points integrate it however far θ₁ is from the chain.
"""

import jax.numpy as jnp

from ipjax.core.capabilities import NormalSamples, TabulatedPrior
from ipjax.core.constraint import Constraint, Law
from ipjax.core.pair import Pair
from ipjax.core.values import Theta
from ipjax.estimators.row import DataArrays, IntegrationNoise, Row
from ipjax.estimators.table import Table
from ipjax.numerics import special
from ipjax.numerics.lanes import once, row_sum
from ipjax.numerics.tracing import Array


def serves(pair: Pair) -> bool:
    return pair.both_have(NormalSamples)


def gap_is_sufficient(pair: Pair) -> bool:
    return isinstance(pair.alternative, NormalSamples) and pair.alternative.gap_is_sufficient


def noise_sizes(pair: Pair) -> tuple[int, int]:
    """For θ₀, and for the training sample."""
    return 1 + pair.tabulated_null.prior_shape.located, pair.alternative.size


def _within(constraint: Constraint, law: Law) -> tuple[Array, Array]:
    """Roughly where a law's values fall once they are truncated, and their variance."""
    if not constraint.bounded:
        return law.loc, law.scale**2
    loc = jnp.clip(law.loc, constraint.center - constraint.b, constraint.center + constraint.b)
    sd = law.scale / (1 + jnp.abs(law.loc - loc) / law.scale + law.scale / constraint.b)
    return loc, row_sum(sd * sd) / len(loc)


def _propose(null: TabulatedPrior, row: Row, table: Table, law: Law, u: Array) -> tuple[Theta, Array]:
    """A θ₀ that could have given a sample from `law`, and its log weight. Each tail is heavier than the integrand's."""
    prior_shape, (values, variance) = table.grid.prior_shape, _within(row.constraint, law)
    center = row_sum(values) / len(values) if prior_shape.located else null.fixed_location
    scatter = variance + row_sum((values - center) ** 2) / len(values)
    typical = jnp.minimum(jnp.log(scatter) / 2 + 0.1, table.grid.typical + jnp.log(row.box.unit))
    least = 0.6 * prior_shape.degrees**-0.5
    rates = (prior_shape.lower_rate + 1, prior_shape.degrees - prior_shape.lower_rate)
    down, up = (
        (1.4 / prior_shape.lower_rate,) * 2 if prior_shape.bounded else (max(least, 1.1 / rate) for rate in rates)
    )
    log_scale = once(typical + down * jnp.log(u[0]) - up * jnp.log1p(-u[0]))
    theta, log_weight = null.at(center, log_scale), jnp.log(down / u[0] + up / (1 - u[0]))
    if prior_shape.located:
        width = 0.7 * jnp.sqrt((theta.scale**2 + variance) / null.size)
        theta = theta._replace(loc=once(center + width * special.logit(u[1]))[None])
        log_weight += jnp.log(width / (u[1] * (1 - u[1])))
    return theta, log_weight - null.log_stretch(theta)


def log_prior(row: Row, arrays: DataArrays, table: Table, theta1: Theta, u: IntegrationNoise) -> Array:
    """The log of an unbiased estimate of the alternative's integral prior, over its default prior."""
    null, alternative = row.pair.tabulated_null, row.pair.alternative
    assert isinstance(alternative, NormalSamples)
    law = alternative.law(theta1, u.design)
    theta0, log_weight = _propose(null, row, table, law, u.null)
    log_weight += once(table.log_density(null, theta0, row.box, u.table))
    log_weight = once(log_weight - once(null.restrict(row.constraint, theta0, u.design).log_mass))

    joint = once(jnp.sqrt(theta0.scale**2 + law.scale**2))
    log_overlap = once(law._replace(scale=joint).log_density(jnp.broadcast_to(theta0.loc, (law.size, *joint.shape))))
    loc = once((theta0.scale / joint) ** 2 * law.loc + (law.scale / joint) ** 2 * theta0.loc)
    product = law._replace(loc=loc, scale=once(theta0.scale / joint * law.scale))
    return log_weight + log_overlap + alternative.log_reciprocal_marginal(u.sample, product, row.constraint, u.design)
