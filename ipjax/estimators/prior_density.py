"""The two-sided estimator for models whose half transition has a closed-form density, a `TransitionDensity`."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.covariates import DESIGN_NOISE, TransitionDensity
from ipjax.core.pair import Pair
from ipjax.core.transition import Step
from ipjax.core.values import Theta
from ipjax.estimators.averages import Bridge, BridgeWeights, Weighted
from ipjax.estimators.base import LANES
from ipjax.estimators.ensemble import BLOCK
from ipjax.estimators.row import Kernel
from ipjax.numerics.lanes import once
from ipjax.numerics.packing import take
from ipjax.numerics.tracing import Array, PyTree

_PARTNERS = 4  # chains whose parameters are tried at each design, which costs far less than drawing another
_TERM_NANOSECONDS = 6  # of one observation's likelihood


def _sharing(lanes: int, nanoseconds: float, observations: int) -> int:
    """How many lanes share one evaluation of the likelihood, so that it costs about as much as their transitions."""
    wanted = 12 * _TERM_NANOSECONDS * observations / nanoseconds
    return math.gcd(lanes, 1 << int(np.clip(np.log2(max(wanted, 1)), 0, 4)))


class DensityWeights(BridgeWeights):
    @property
    def noise_size(self) -> int:
        return DESIGN_NOISE + self.row.pair.data_noise

    def weighted(self, paths: None, step: Step, u: Array) -> tuple[tuple[Weighted, Weighted], None]:
        null, alternative = self.row.pair.having(TransitionDensity)
        assert self.data.sample is not None
        lanes, nanoseconds = u.shape[-1], null.nanoseconds + alternative.nanoseconds
        sharing, partners = _sharing(lanes, nanoseconds, len(self.data.sample.values)), math.gcd(lanes, _PARTNERS)
        count, (design_u, theta_u) = lanes // sharing, jnp.split(self.own_noise(u), [DESIGN_NOISE])
        # The lanes of a group try each other's origins, so each one's own draw is a draw from their mean density.
        turns = (np.arange(partners)[:, None] * (lanes // partners) + np.r_[:lanes, :count]) % lanes

        def joined(proposed: PyTree, chained: PyTree) -> PyTree:
            return jax.tree.map(
                lambda first, second: jnp.concatenate([first, second[..., :count]], -1), proposed, chained
            )

        def one(
            model: TransitionDensity, nodes: PyTree, source: TransitionDensity, origin: Theta, design: PyTree, to: Theta
        ) -> Weighted:
            proposal = model.proposal(self.data, nodes)
            tilted, log_constant = proposal.draw_design(design_u, design)
            thetas = jax.tree.map(once, joined(proposal.draw(theta_u[: model.data_noise, :count]), to))
            designs, which = joined(tilted, design), np.r_[np.arange(lanes) % count, count : 2 * count]
            log_prior = model.log_half_transition(
                take(thetas, (..., which)), source, take(origin, (..., turns)), designs
            )
            log_proposal = once(proposal.log_density(thetas))[which] + proposal.log_tilt(designs) + math.log(sharing)
            log_shares = once(jax.nn.log_sigmoid(log_prior - log_proposal)).reshape(sharing + 1, count)
            pooled = jnp.concatenate([jax.nn.logsumexp(log_shares[:-1], 0) + log_constant, log_shares[-1]])
            return thetas, proposal.log_likelihood(thetas) + pooled

        return (
            one(null, self.arrays.null_nodes, alternative, step.theta1, step.design_back, step.theta0),
            one(alternative, self.arrays.alternative_nodes, null, step.origin, step.design, step.theta1),
        ), None


class PriorDensity(Bridge):
    """m(y) = E[∫ f(y | θ) k(θ | θ′, d) dθ], over the chain's θ′ and designs d.

    One θ comes from a proposal q near the data's posterior, and one from k itself, which reaches the far tails of
    separated data. The balance heuristic weighs them. As the likelihood is the costly part, s lanes share a draw from
    q and only one of them offers its own, so each term is f(y | θ) k / (k + s q), which is bounded.
    """

    name, variant, summing = "two-sided", "density", DensityWeights
    reads_sample = True

    def burn_in(self, depth: Array) -> Array:
        """Half a transition passes on little more than one bit for each parameter, so the chain forgets at once."""
        return BLOCK

    def usual_transitions(self, pair: Pair, depth: Array) -> Array:
        return 5e4 * (pair.null.size + pair.alternative.size)

    def usual_lanes(self, kernel: Kernel) -> int:
        return 32 if kernel.nanoseconds > 500 else LANES

    def step_seconds(self, kernel: Kernel, splits: bool, observations: int) -> float:
        likelihoods = 4 * _TERM_NANOSECONDS * observations / _sharing(self.lanes, kernel.nanoseconds, observations)
        return 1e-9 * (1.5 * kernel.nanoseconds + likelihoods) / 2 * self.replicates * min(self.lanes, LANES)
