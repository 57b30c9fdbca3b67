"""The choice between enumeration and chains, and one run of either."""

import dataclasses
from typing import Any

import numpy as np

from ipjax.numerics.tracing import as_finite, whole_number
from ipjax.options import key_data
from ipjax.progress import showing_progress
from ipjax.selection import chains, enumeration
from ipjax.selection.chains import Plan
from ipjax.selection.posterior import Estimate, ModelPosterior, Triangle
from ipjax.selection.space import ModelSpace
from ipjax.selection.table import EvidenceTable

METHODS = "auto", "enumeration", "chains"
KEPT_MODELS = 1_000


def plan_of(key: Any, target_se: float | None, count: int | None, steps: int | None) -> Plan:
    if (count is None) != (steps is None):
        raise ValueError("chains= and steps= fix the work together: give both, or neither")
    if count is not None:
        if target_se is not None:
            raise ValueError("give either target_se, or chains and steps, not both")
        count = whole_number(count, "chains", 8, 4096)
        steps = whole_number(steps, "steps", 4 * chains.BLOCK, chains.MOST_STEPS // count)
        return Plan(key_data(key), count, steps, chains.TARGET_SE, chains.MOST_STEPS)
    if target_se is None:
        return Plan(key_data(key), chains.CHAINS, None, chains.TARGET_SE, chains.DEFAULT_STEPS)
    target = float(as_finite(target_se, "target_se", positive=True))
    return Plan(key_data(key), chains.CHAINS, None, target, chains.MOST_STEPS)


def method_for(space: ModelSpace, method: str) -> str:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    few = space.size <= enumeration.MOST_MODELS and len(space.terms) <= enumeration.MOST_TERMS
    if method == "enumeration" and not few:
        raise ValueError(
            f"there are {space.size:.3g} models of {len(space.terms)} terms, and enumeration takes at most 2^25 "
            f"of {enumeration.MOST_TERMS}; leave out method="
        )
    return "enumeration" if few and method != "chains" else "chains"


@dataclasses.dataclass(frozen=True, eq=False)
class Search:
    space: ModelSpace
    triangle: Triangle
    method: str
    plan: Plan
    progress: bool | None

    def posterior(self, width: float | None, keep: int = KEPT_MODELS) -> ModelPosterior:
        """In the ball with b = width · s0. With no width it is the prior, among the models that are kept."""
        space, triangle = self.space, self.triangle
        table = EvidenceTable(triangle.df, width, min(sum(space.widths), triangle.df - 1), triangle.largest_x)
        with showing_progress(self.progress) as progress:
            if self.method == "chains":
                return chains.sample_models(space, triangle, table, keep, self.plan, progress)
            return enumeration.enumerate_models(space, triangle, table, keep, progress("models", space.size))

    def prior_log_odds(self, posterior: ModelPosterior) -> Estimate:
        """Leaving models out changes the prior odds too, and an inclusion Bayes factor must not count that."""
        space, triangle, exact = self.space, self.triangle, np.zeros(len(self.space.terms))
        if not posterior.left_out:
            return Estimate(space.prior_log_odds(), exact)
        # Where a model is left out only for its number of terms, the odds are still a matter of counting.
        only_size = posterior.left_out == space.too_wide(triangle.df) and not posterior.perfect_fits
        countable, random = only_size and max(space.widths) == 1, np.random.default_rng(self.plan.key)
        if countable and (self.method == "enumeration" or triangle.is_generic(random)):
            return Estimate(space.prior_log_odds(triangle.df - 1), exact)
        return self.posterior(None, 1).log_odds
