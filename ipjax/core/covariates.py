"""Capabilities of models with covariates, whose training samples are drawn at rows of the data's own design."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp

from ipjax.core.values import Data, Theta
from ipjax.core.vectorised import VectorisedModel
from ipjax.numerics.modules import field, replace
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

    def without_covariates(self) -> Self:
        """All that decides the estimators' compiled code."""
        return replace(self, covariates=None)


DESIGN_NOISE = 3


class Proposal(NamedTuple):
    """Laws near the posterior of one data set: for the parameters, and for the design that they came from."""

    draw: Callable[[Array], Theta]  # from `data_noise` uniforms
    log_density: Callable[[Theta], Array]
    log_likelihood: Callable[[Theta], Array]  # less `Fit.log_marginal`
    log_tilt: Callable[[PyTree], Array] = lambda _: 0.0  # of a design's chance over the chain's, up to a constant
    # From uniforms and the chain's designs: as many more, and the log of an unbiased estimate of that constant.
    draw_design: Callable[[Array, PyTree], tuple[PyTree, Array]] = lambda _, own: (own, 0.0)

    @staticmethod
    def at_point() -> "Proposal":
        """For a model with no parameters, whose θ is one row of zeros and whose log k is 0."""

        def zero(theta: Theta) -> Array:
            return jnp.zeros_like(theta.scale)

        return Proposal(lambda u: Theta(0 * u[:1], jnp.ones_like(u[0])), zero, zero)


class Origin(NamedTuple):
    """Where a half transition began."""

    model: VectorisedModel
    thetas: Theta  # of several chains for each lane, its own among them, on an axis before the lanes'
    x: Array  # which the lane's own θ′ gave, at the chain's design


class TransitionDensity(WithCovariates):
    """Its half transition has a known density k, so its integral prior is an average of densities:

    π(θ) = E[k] over the other model's θ′, the design d and the training sample x. Either k = πᴺ(θ | x, d) or, with
    less variance, x is summed out: k = Σₓ πᴺ(θ | x, d) f′(x | θ′, d).
    """

    forgets_quickly: ClassVar[bool] = False  # a few steps are burn-in enough

    conditional_designs: bool = field(static=True, kw_only=True, default=False)  # see `draw_with_design`

    @property
    @abc.abstractmethod
    def likelihood_nanoseconds(self) -> float:
        """A nominal cost of the data's likelihood at one θ, or of a whole `draw_with_design`."""

    @abc.abstractmethod
    def log_half_transition(self, theta: Theta, origin: Origin, design: PyTree) -> Array:
        """log k. Where x is summed out, k is averaged over `origin.thetas`."""

    @abc.abstractmethod
    def proposal(self, data: Data, nodes: PyTree) -> Proposal:
        """`nodes` are those of `fit`."""

    def draw_with_design(self, u: Array, data: Data, nodes: PyTree, own: PyTree) -> tuple[Theta, PyTree, Array]:
        """With `conditional_designs`: θ near the posterior, a design d that suits it, and their log weight.

        The weight is f(y | θ) p(d) / q(θ, d), where p is the law of the chain's designs. `own` holds some of those, and
        `u` has `DESIGN_NOISE` and then `data_noise` uniforms.
        """
        raise NotImplementedError
