"""The Markov chain: one four-step transition, for every problem."""

from typing import NamedTuple

import jax.numpy as jnp

from ipjax.core.constraint import Constraint
from ipjax.core.model import Pair
from ipjax.core.values import Theta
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


def outward(pair: Pair, constraint: Constraint, theta0: Theta, u: Array) -> tuple[Array, Array, Theta]:
    """The first two steps: x, its design, and θ₁."""
    u1, u2, _, _, designs = noise.split(u, noise_sizes(pair))
    design = designs[0] if pair.random_design else None
    x = pair.null.restrict(constraint, theta0, design).draw(u1)
    return x, design, pair.alternative.posterior(u2, x, design)


def homeward(pair: Pair, constraint: Constraint, theta1: Theta, u: Array) -> tuple[Array, Array, Theta]:
    """The last two: x′, its design, and θ₀′."""
    _, _, u3, u4, designs = noise.split(u, noise_sizes(pair))
    design = designs[1] if pair.random_design else None
    x = pair.alternative.restrict(constraint, theta1, design).draw(u3)
    return x, design, pair.null.posterior(u4, pair.null.received(x, pair.alternative, theta1, constraint), design)


def transition(pair: Pair, constraint: Constraint, theta0: Theta, u: Array) -> Step:
    x, design, theta1 = outward(pair, constraint, theta0, u)
    return Step(theta0, x, design, theta1, *homeward(pair, constraint, theta1, u))


def probe(pair: Pair, constraint: Constraint, step: Step, u: Array) -> tuple[Array, Array]:
    """A weighted stand-in for x′ that reaches its rare values, where the alternative has any that matter."""
    _, u2, u3, _, _ = noise.split(u, noise_sizes(pair))
    bent = pair.alternative.probe(u2, u3)
    if bent is None:
        return pair.null.received(step.x_back, pair.alternative, step.theta1, constraint), jnp.ones_like(step.x_back[0])
    u2, u3, weight = bent
    theta1 = pair.alternative.posterior(u2, step.x, step.design)
    return pair.alternative.restrict(constraint, theta1, step.design_back).draw(u3), weight
