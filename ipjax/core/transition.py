"""The Markov chain of Cano, Salmerón and Robert (2008): one four-step transition, for every problem."""

from typing import NamedTuple

import jax.numpy as jnp

from ipjax.core.capabilities import DataPosterior
from ipjax.core.constraint import Constraint
from ipjax.core.covariates import DESIGN_NOISE, WithCovariates
from ipjax.core.pair import Pair
from ipjax.core.values import Theta
from ipjax.numerics import noise
from ipjax.numerics.tracing import Array, PyTree


class Step(NamedTuple):
    """One transition: θ₀ → x → θ₁ → x′ → θ₀′. A design is a pytree that says how a sample is laid out, or None."""

    origin: Theta
    x: Array
    design: PyTree
    theta1: Theta
    x_back: Array
    design_back: PyTree
    theta0: Theta


class Noise(NamedTuple):
    """The uniforms of a transition, or how many each part has."""

    x: Array
    alternative_posterior: Array
    x_back: Array
    null_posterior: Array
    designs: Array


def noise_sizes(pair: Pair) -> Noise:
    null, alternative = pair.null, pair.alternative
    designs = 2 * (DESIGN_NOISE if pair.both_have(WithCovariates) else pair.random_design)
    return Noise(
        null.sample_noise, alternative.posterior_noise, alternative.sample_noise, null.posterior_noise, designs
    )


def split_noise(pair: Pair, u: Array) -> Noise:
    return Noise(*noise.split(u, noise_sizes(pair)))


def _designs(pair: Pair, u: Array) -> tuple[PyTree, PyTree]:
    """Of x and of x′. With covariates, the model that learns from a sample picks it; otherwise it is a uniform."""
    if not pair.both_have(WithCovariates):
        return (u[0], u[1]) if pair.random_design else (None, None)
    null, alternative = pair.having(WithCovariates)
    return alternative.draw_design(u[:DESIGN_NOISE]), null.draw_design(u[DESIGN_NOISE:])


def transition(pair: Pair, constraint: Constraint, theta0: Theta, u: Array) -> Step:
    """x ~ f₀(· | θ₀), θ₁ ~ π₁ᴺ(· | x), x′ ~ f₁(· | θ₁), θ₀′ ~ π₀ᴺ(· | x′), with x and x′ truncated to the set."""
    null, alternative, parts = pair.null, pair.alternative, split_noise(pair, u)
    design, design_back = _designs(pair, parts.designs)
    x = null.restrict(constraint, theta0, design).draw(parts.x)
    theta1 = alternative.posterior(parts.alternative_posterior, x, design)
    x_back = alternative.restrict(constraint, theta1, design_back).draw(parts.x_back)
    following = null.posterior(
        parts.null_posterior, null.with_stable_tangent(x_back, alternative, theta1, constraint), design_back
    )
    return Step(theta0, x, design, theta1, x_back, design_back, following)


def importance_sample(pair: Pair, constraint: Constraint, step: Step, u: Array) -> tuple[Array, Array]:
    """A weighted stand-in for x′ that reaches its rare values, where the alternative has any that matter."""
    parts, (_, alternative) = split_noise(pair, u), pair.having(DataPosterior)
    proposal = alternative.importance_noise(parts.alternative_posterior, parts.x_back)
    if proposal is None:
        return pair.null.with_stable_tangent(step.x_back, pair.alternative, step.theta1, constraint), jnp.ones_like(
            step.x_back[0]
        )
    posterior_u, sample_u, weight = proposal
    theta1 = pair.alternative.posterior(posterior_u, step.x, step.design)
    return pair.alternative.restrict(constraint, theta1, step.design_back).draw(sample_u), weight
