"""Capabilities of models with covariates, whose training samples are drawn at rows of the data's own design."""

import abc
from collections.abc import Callable
from typing import NamedTuple

from ipjax.core.values import Data, Theta
from ipjax.core.vectorised import VectorisedModel
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array, PyTree


class WithCovariates(VectorisedModel):
    """It picks the design of the samples that it learns from, and the other model simulates at that design.

    So each has its own `size`. A model's other numbers are a batch, and are packed into rows. The covariates are large
    and serve the whole batch, so they are taken out before that, and `Pair.given` puts them back in compiled code.
    """

    covariates: PyTree = field(kw_only=True)

    @abc.abstractmethod
    def draw_design(self, u: Array) -> PyTree:
        """From `DESIGN_NOISE` uniforms. Each array ends in the axis of lanes."""


DESIGN_NOISE = 3


class Proposal(NamedTuple):
    """Laws near the posterior of one data set: for the parameters, and for the design that they came from."""

    draw: Callable[[Array], Theta]  # from `data_noise` uniforms
    log_density: Callable[[Theta], Array]
    log_likelihood: Callable[[Theta], Array]  # less `Fit.log_marginal`
    log_tilt: Callable[[PyTree], Array]  # of a design's chance over its chance in the chain, up to a constant
    # From uniforms and the chain's designs: as many more, and the log of an unbiased estimate of that constant.
    draw_design: Callable[[Array, PyTree], tuple[PyTree, Array]]


class TransitionDensity(WithCovariates):
    """Its training sample sums out in closed form, so its integral prior is an average of known densities:

    π(θ) = E[k(θ | θ′, d)] over the other model's θ′ and the design d, where k = Σₓ πᴺ(θ | x, d) f′(x | θ′, d).
    """

    @abc.abstractmethod
    def log_half_transition(self, theta: Theta, source: VectorisedModel, origins: Theta, design: PyTree) -> Array:
        """log k, with k averaged over several θ′ for each lane: `origins` has one more axis before the lanes'."""

    @abc.abstractmethod
    def proposal(self, data: Data, nodes: PyTree) -> Proposal:
        """`nodes` are those of `fit`."""
