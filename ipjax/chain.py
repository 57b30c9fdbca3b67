"""The Markov chain: one four-step transition, for every problem."""

from typing import NamedTuple

import jax.numpy as jnp

from ipjax.constraints import Constraint
from ipjax.models.protocol import Pair, Theta
from ipjax.numerics import noise
from ipjax.numerics.tracing import Array


class Step(NamedTuple):
    """One transition: θ₀ → x → θ₁ → x′ → θ₀′."""

    origin: Theta
    x: Array
    design: Array
    theta1: Theta
    x_back: Array
    design_back: Array
    theta0: Theta


def noise_sizes(pair: Pair) -> list[int]:
    null, alternative = pair.null, pair.alternative
    return [
        null.sample_noise,
        alternative.posterior_noise,
        alternative.sample_noise,
        null.posterior_noise,
        2 * pair.random_design,
    ]


def transition(pair: Pair, constraint: Constraint, theta0: Theta, u: Array) -> Step:
    null, alternative = pair.null, pair.alternative
    u1, u2, u3, u4, designs = noise.split(u, noise_sizes(pair))
    design, design_back = designs if pair.random_design else (None, None)

    x = null.restrict(constraint, theta0, design).draw(u1)
    theta1 = alternative.posterior(u2, x, design)
    x_back = alternative.restrict(constraint, theta1, design_back).draw(u3)
    return Step(theta0, x, design, theta1, x_back, design_back, null.posterior(u4, x_back, design_back))


def probe(pair: Pair, constraint: Constraint, step: Step, u: Array) -> tuple[Array, Array]:
    """A weighted stand-in for x′ that reaches its rare values, where the alternative has any that matter."""
    _, u2, u3, _, _ = noise.split(u, noise_sizes(pair))
    bent = pair.alternative.probe(u2, u3)
    if bent is None:
        return step.x_back, jnp.ones_like(step.x_back[0])
    u2, u3, weight = bent
    theta1 = pair.alternative.posterior(u2, step.x, step.design)
    return pair.alternative.restrict(constraint, theta1, step.design_back).draw(u3), weight
