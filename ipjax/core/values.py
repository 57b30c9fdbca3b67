"""The plain values that pass between models and estimators."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ipjax.core.constraint import Frame
from ipjax.data import Spread
from ipjax.numerics.tracing import Array

MOST_RAW_OBSERVATIONS = 2 * 10**7
BATCH = 1024  # observations whose densities are held at once


class Theta(NamedTuple):
    """A model's parameters, fixed ones included."""

    loc: Array  # (locations, lanes)
    scale: Array  # (lanes,)
    unbounded: Array | None = None  # for a scale with an upper limit: its image on (0, ∞), exact near the limit
    second_scale: Array | None = None  # for a model with two

    def in_frame(self, frame: Frame) -> "Theta":
        return Theta((self.loc - frame.origin) / frame.unit, *jax.tree.map(lambda scale: scale / frame.unit, self[1:]))


class Sample(NamedTuple):
    """Raw observations, padded with weightless copies so that most new lengths need no new compilation."""

    values: Array
    weights: Array

    def total(self, log_density: Callable[[Array], Array], lanes: Array) -> Array:
        """The weighted sum of a function from a column of values to (values, lanes), in bounded memory."""
        length = min(len(self.values), BATCH)
        padding = 0, -len(self.values) % length
        parts = (
            jnp.pad(self.values, padding, "edge").reshape(-1, length),
            jnp.pad(self.weights, padding).reshape(-1, length),
        )

        def add(total: Array, part: tuple[Array, Array]) -> tuple[Array, None]:
            return total + (part[1][:, None] * log_density(part[0][:, None])).sum(0), None

        return jax.lax.scan(add, jnp.zeros_like(lanes), parts)[0]


class Data(NamedTuple):
    """One data set in its own frame, where its spread is about 1."""

    counts: Array  # (groups,)
    statistics: Array  # whichever the model finds sufficient, such as the groups' means
    sample: Sample | None = None  # where the counts and means are not sufficient


class Observed(NamedTuple):
    frame: Frame
    data: Data
    spread: Spread  # in the user's units
    order: Array | None = None  # the user's index of each group, where they were sorted


class Nodes(NamedTuple):
    """Equally likely weighted points that stand for a posterior with no closed form."""

    loc: Array
    scale: Array
    log_weight: Array
    modal_scale: Array


class Fit(NamedTuple):
    """The data under the default prior."""

    log_marginal: Array  # up to a term that both models of a pair share
    error: Array  # of its quadrature
    scale: Array  # a typical scale of the posterior
    nodes: Nodes | None = None


class Tails(NamedTuple):
    """A training sample's noise, bent toward its tails."""

    u: Array
    log_weight: Array
    log_boost: Callable[[Array], Array]  # roughly how much likelier that makes a sample
