"""The two-sided estimator for models whose half transition has a closed-form density, a `TransitionDensity`."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.covariates import DESIGN_NOISE, Origin, TransitionDensity
from ipjax.core.pair import Pair
from ipjax.core.transition import Step
from ipjax.core.values import Theta
from ipjax.estimators.averages import Bridge, BridgeWeights, Weighted
from ipjax.estimators.base import LANES
from ipjax.estimators.ensemble import BLOCK
from ipjax.estimators.row import Kernel
from ipjax.estimators.sums import Sums
from ipjax.numerics.lanes import once
from ipjax.numerics.packing import take
from ipjax.numerics.tracing import Array, PyTree

# Chains whose parameters are tried at each design, which costs far less than drawing another.
_PARTNERS, _CONDITIONAL_PARTNERS = 4, 32


def _sharing_and_cost(pair: Pair, lanes: int) -> tuple[int, float]:
    """How many lanes share a draw from the proposal, and then the nominal nanoseconds of one lane's step.

    The likelihood should cost about as much as the transitions. But beyond 16 lanes the draws' own noise dominates, so
    more share one only where the data are very long.
    """
    null, alternative = pair.having(TransitionDensity)
    chain = null.nanoseconds + alternative.nanoseconds
    likelihoods = null.likelihood_nanoseconds + alternative.likelihood_nanoseconds
    wanted = 6 * likelihoods / chain
    wanted = wanted / 32 if alternative.conditional_designs else max(min(wanted, 16), wanted / 8)
    sharing = math.gcd(lanes, 1 << int(math.log2(max(wanted, 1))))
    return sharing, 0.75 * chain + likelihoods / sharing


class DensityWeights(BridgeWeights):
    @property
    def noise_size(self) -> int:
        return DESIGN_NOISE + self.row.pair.data_noise

    @property
    def _conditional_designs(self) -> bool:
        return self.row.pair.having(TransitionDensity)[1].conditional_designs

    def first_paths(self, like: Array) -> Weighted:
        """The paths are the alternative's latest weighted draws, so that a posterior needs no other program."""
        loc = jax.eval_shape(lambda: self.row.pair.alternative.start(like, like, self.row.constraint)).loc
        count = len(like) // _sharing_and_cost(self.row.pair, len(like))[0]
        zeros = jnp.zeros(count if self._conditional_designs else 2 * count, like.dtype)
        return Theta(jnp.tile(zeros, (len(loc), 1)), zeros), zeros

    def terms(self, paths: Weighted, step: Step, u: Array) -> tuple[Sums, Weighted]:  # type: ignore[override]
        (_, null), alternative = self.weighted(None, step, u)[0]
        return Sums.of(null, alternative[1]), alternative

    def weighted(self, paths: None, step: Step, u: Array) -> tuple[tuple[Weighted, Weighted], None]:
        null, alternative = self.row.pair.having(TransitionDensity)
        lanes = u.shape[-1]
        sharing, partners = _sharing_and_cost(self.row.pair, lanes)[0], math.gcd(lanes, _PARTNERS)
        count, (design_u, theta_u) = lanes // sharing, jnp.split(self.own_noise(u), [DESIGN_NOISE])
        # The lanes of a group try each other's origins, so each one's own draw is a draw from their mean density.
        turns = (np.arange(partners)[:, None] * (lanes // partners) + np.r_[:lanes, :count]) % lanes

        def joined(proposed: PyTree, chained: PyTree) -> PyTree:
            return jax.tree.map(
                lambda first, second: jnp.concatenate([first, second[..., :count]], -1), proposed, chained
            )

        def conditional(model: TransitionDensity, nodes: PyTree, origin: Origin, design: PyTree, _: Theta) -> Weighted:
            thetas, designs, log_weight = model.draw_with_design(self.own_noise(u)[:, :count], self.data, nodes, design)
            turns = (np.arange(_CONDITIONAL_PARTNERS)[:, None] * (count | 1) + np.arange(count)) % lanes
            origin = origin._replace(thetas=take(origin.thetas, (..., turns)))
            return thetas, model.log_half_transition(thetas, origin, designs) + log_weight

        def balanced(model: TransitionDensity, nodes: PyTree, origin: Origin, design: PyTree, to: Theta) -> Weighted:
            proposal = model.proposal(self.data, nodes)
            tilted, log_constant = proposal.draw_design(design_u, design)
            thetas = jax.tree.map(once, joined(proposal.draw(theta_u[: model.data_noise, :count]), to))
            designs, which = joined(tilted, design), np.r_[np.arange(lanes) % count, count : 2 * count]
            origin = origin._replace(thetas=take(origin.thetas, (..., turns)), x=joined(origin.x, origin.x))
            log_prior = model.log_half_transition(take(thetas, (..., which)), origin, designs)
            log_proposal = once(proposal.log_density(thetas))[which] + proposal.log_tilt(designs) + math.log(sharing)
            log_shares = once(jax.nn.log_sigmoid(log_prior - log_proposal)).reshape(sharing + 1, count)
            pooled = jnp.concatenate([jax.nn.logsumexp(log_shares[:-1], 0) + log_constant, log_shares[-1]])
            return thetas, proposal.log_likelihood(thetas) + pooled

        one = conditional if self._conditional_designs else balanced
        back, forth = Origin(alternative, step.theta1, step.x_back), Origin(null, step.origin, step.x)
        return (
            one(null, self.arrays.null_nodes, back, step.design_back, step.theta0),
            one(alternative, self.arrays.alternative_nodes, forth, step.design, step.theta1),
        ), None


class PriorDensity(Bridge):
    """m(y) = E[∫ f(y | θ) k(θ | θ′, d) dθ], over the chain's θ′ and designs d.

    One θ comes from a proposal q near the data's posterior, and one from k itself, which reaches the far tails of
    separated data. The balance heuristic weighs them. As the likelihood is the costly part, s lanes share a draw from
    q and only one of them offers its own, so each term is f(y | θ) k / (k + s q), which is bounded.

    Where the designs that matter change with θ, k's own draws never reach the posterior. Then θ comes from q alone,
    and the model draws a design to suit it.
    """

    name, variant, summing = "two-sided", "density", DensityWeights
    reads_sample = keeps_draws = True

    def usual_transitions(self, pair: Pair, depth: Array) -> Array:
        return 5e4 * (pair.null.size + pair.alternative.size)

    def usual_lanes(self, kernel: Kernel) -> int:
        return 32 if kernel.nanoseconds > 5000 else 64 if kernel.nanoseconds > 500 else LANES

    def step_seconds(self, kernel: Kernel, splits: bool, observations: int) -> float:
        return 1e-9 * _sharing_and_cost(kernel.pair, self.lanes)[1] * self.replicates * min(self.lanes, LANES)


class QuickPriorDensity(PriorDensity):
    """For models that forget quickly."""

    def burn_in(self, depth: Array) -> Array:
        return BLOCK // 2
