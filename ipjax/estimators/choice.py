"""The one place where an estimator is chosen."""

import numpy as np

from ipjax.core.approximate import approximate_models
from ipjax.core.capabilities import DataPosterior, DefaultMarginal, SeparateScales, SolvedPair
from ipjax.core.constraint import Constraint
from ipjax.core.covariates import TransitionDensity
from ipjax.core.pair import Pair
from ipjax.core.problem import Problem, SolvedProblem
from ipjax.estimators.averages import Bridge, Ergodic, Idle, RaoBlackwell
from ipjax.estimators.base import Estimator
from ipjax.estimators.ensemble import REPLICATES
from ipjax.estimators.goal import Goal
from ipjax.estimators.prior_density import PriorDensity, QuickPriorDensity
from ipjax.estimators.quadrature import QuadratureTable, SolvedPriors
from ipjax.estimators.relay import Relay
from ipjax.estimators.row import Kernel
from ipjax.estimators.smoothed_bridge import SmoothedBridge
from ipjax.estimators.transfer import DEEPEST, IntegratedTransfer, SampledTransfer
from ipjax.estimators.two_sided import ClosedForm, TwoSided
from ipjax.numerics.devices import chunk_size, on_cpu
from ipjax.numerics.tracing import Array, is_traced

NAMES = "auto", "two-sided", "bridge", "rao-blackwell", "ergodic"
BY_NAME = {kind.name: kind for kind in (TwoSided, Bridge, RaoBlackwell, Ergodic, Idle)}
_ACCELERATOR_LANES = 4096


class Exact(ClosedForm):
    """The priors of Cano, Salmerón and Robert (2008) have closed forms, so the marginals' quadrature is all."""

    name = "exact"

    def models(self, problem: Problem) -> Pair:
        return problem.exact or problem.pair


class Solved(Estimator):
    """The problem solves its own integral equations."""

    name, simulates, runs_chains = "solved", False, False


def _kind(problem: Problem, constraint: Constraint, name: str, goal: Goal) -> type[Estimator]:
    if name not in NAMES:
        raise ValueError(f"estimator must be one of {', '.join(NAMES)}, not {name!r}")
    recurrent = problem.why_not_recurrent(constraint) is None
    tabulates = recurrent and problem.pair.prior_shape is not None and constraint.has_null_mass
    has_density = problem.pair.both_have(TransitionDensity)
    served = {
        "two-sided": has_density,
        "bridge": problem.pair.both_have(DataPosterior) and constraint.has_mass,
        "rao-blackwell": problem.pair.both_have(DefaultMarginal),
        "ergodic": True,
    }
    averages = [one for one in served if served[one]]  # best first
    if name == "two-sided" and not (tabulates or has_density):
        raise ValueError("the two-sided estimator needs a null with a free scale, and a chain that settles")
    if name not in ("auto", "two-sided", *averages):
        raise ValueError(f"these models do not offer what the {name} estimator needs; use {averages[0]}")

    if name == "auto" and goal.chains is None:
        if isinstance(problem, SolvedProblem):
            return Solved
        if problem.exact is not None and not constraint.bounded:
            return Exact
        if problem.reciprocal and recurrent and constraint.has_mass:
            return ClosedForm
        if isinstance(problem.pair.null, SolvedPair) and constraint.is_box:
            return SolvedPriors
    if name == "auto":
        costly = any(model.costly_marginal for model in approximate_models(problem.pair))
        name = "two-sided" if tabulates else "rao-blackwell" if costly and served["rao-blackwell"] else averages[0]
    if name == "two-sided" and has_density:
        return QuickPriorDensity if problem.pair.having(TransitionDensity)[0].forgets_quickly else PriorDensity
    if name == "bridge" and problem.pair.relayed:
        return Relay
    return SmoothedBridge if name == "bridge" and problem.pair.both_have(SeparateScales) else BY_NAME[name]


def sized(kind: type[Estimator], kernel: Kernel, goal: Goal) -> Estimator:
    """With the chains that the goal asks for, or that suit the device, and a table fine enough for the goal."""
    se = goal.se if goal.chains is None or goal.chains * (goal.steps or 0) < 10**8 else 1e-4
    refinement = 1 if se >= 1e-3 or not kind().error else 2 if se >= 1e-4 else 4
    if goal.chains is None:
        replicates, lanes = REPLICATES, kind().usual_lanes(kernel) if on_cpu() else _ACCELERATOR_LANES
    else:
        divisors = [count for count in range(REPLICATES, REPLICATES // 2 - 1, -1) if goal.chains % count == 0]
        replicates = min(goal.chains, divisors[0] if divisors else REPLICATES)
        lanes = -(-goal.chains // replicates)
    return kind(replicates, lanes, refinement, vectorised=chunk_size(1) > 1)


def choose(problem: Problem, constraint: Constraint, name: str, goal: Goal) -> Estimator:
    """The estimator of this name or, for "auto", the best that the models and the set can serve."""
    return sized(_kind(problem, constraint, name, goal), Kernel(problem.pair, constraint), goal)


def with_solved_table(
    estimator: Estimator, kernels: Kernel, shortfall: Array, bound: float = np.inf
) -> tuple[Estimator, Estimator | None]:
    """The same estimator with its table solved for, where the null allows that and the data are not too deep.

    Where a trace hides how deep they are, and no `bound` on the shortfall settles it, the second value is the
    estimator for data beyond `DEEPEST`.
    """
    if not isinstance(estimator, TwoSided):
        return estimator, None

    def solved(kind: type[Estimator], lanes: int) -> Estimator:
        return kind(estimator.replicates, lanes, estimator.refinement, estimator.vectorised)

    null, alternative = kernels.pair.tabulated_null, kernels.pair.alternative
    if null.solves_prior(alternative, kernels.constraint):
        return solved(QuadratureTable, 1), None
    one_parameter = null.prior_shape.degrees == 2 and not (null.prior_shape.located or null.prior_shape.bounded)
    if not one_parameter or (not is_traced(shortfall) and np.nanmax(shortfall) > DEEPEST):
        return estimator, None
    deep = estimator if is_traced(shortfall) and bound > DEEPEST else None
    if null.integrates_transfer(alternative, kernels.constraint):
        return solved(IntegratedTransfer, estimator.lanes // 32), deep
    return solved(SampledTransfer, min(estimator.lanes, 512)), deep  # a larger lattice is slow to find
