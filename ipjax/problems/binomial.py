"""Any two binomial regressions. This goes beyond the papers."""

from typing import Any, Self

import numpy as np

from ipjax.core.constraint import Constraint, as_constraint
from ipjax.core.pair import Pair
from ipjax.core.problem import Problem, SolvedProblem
from ipjax.core.values import Observed
from ipjax.models.binomial import BinomialModel, Covariates, EvenOdds
from ipjax.models.linear import factoring
from ipjax.models.training_sets import rows_of
from ipjax.numerics.links import LINKS
from ipjax.numerics.modules import replace
from ipjax.numerics.packing import as_rows
from ipjax.numerics.tracing import as_finite, is_traced
from ipjax.wording import Wording, literal

NO_SET = "a binomial training sample is a few successes and failures, so no set holds it"
MOST_OBSERVED_ROWS = 2 * 10**6  # each step of the chains evaluates their likelihood


class BinomialProblem(Problem):
    @property
    def why_no_set(self) -> str:
        return NO_SET

    def as_of_now(self, observed: Observed | None) -> Self:
        """For data near separation, with a design drawn to suit each β. A trace hides whether they are."""
        if observed is None or is_traced(observed, self) or isinstance(self, SolvedProblem):
            return self
        models, data = self.pair.having(BinomialModel), as_rows(observed.data, np.shape(observed.frame.origin), 1)
        if not any(model.needs_conditional_designs(data) for model in models):
            return self
        null, alternative = (replace(model, conditional_designs=True) for model in models)
        return replace(self, pair=replace(self.pair, null=null, alternative=alternative))

    def complete(self, constraint: Constraint | None, observed: Observed | None) -> Constraint:
        if constraint is not None and as_constraint(constraint).bounded:
            raise ValueError(f"{NO_SET}: leave the constraint out")
        return super().complete(None, observed)

    def jumps(self, constraint: Constraint, observed: Observed, in_center: bool) -> str:
        return "the data and the training samples are discrete"


def binomial_pair(designs: list[tuple[tuple[str, ...], np.ndarray]], trials: Any, link: str) -> Pair:
    """Of two designs, each as its columns' names and its values."""
    if link not in LINKS:
        raise ValueError(f"link must be one of {', '.join(LINKS)}, not {link!r}")
    count, other = (len(values) for _, values in designs)
    if count != other:
        raise ValueError(f"the designs must have the same rows, but they have {count} and {other}")
    if not 0 < count <= MOST_OBSERVED_ROWS:
        raise ValueError(f"the designs must have from 1 to {MOST_OBSERVED_ROWS:,} rows, not {count:,}")
    if trials is not None:
        trials = as_finite(trials, "the trials", positive=True)
        if is_traced(trials) or np.shape(trials) not in ((), (count,)) or np.any(trials % 1):
            raise ValueError(f"the trials must be one concrete whole number, or {count} of them: one for each row")
        trials = np.broadcast_to(trials, count)
    sizes, models = [max(len(names), 1) for names, _ in designs], []
    for role, (names, values), size, other in zip(factoring.ROLES, designs, sizes, sizes[::-1], strict=True):
        rows = rows_of(names or ("1",), values if names else np.ones((count, 1)), role, trials=trials)
        covariates = Covariates(rows, np.ones(count) if trials is None else trials)
        kind = BinomialModel if names else EvenOdds
        models.append(
            kind(size, names, link, other, rows.nanoseconds, count, rows.rounding_risk, covariates=covariates)
        )
    null, alternative = (model.covariates.rows.basis[: len(model.names)] for model in models)
    if len(null) == len(alternative) and np.allclose(null @ alternative.T @ alternative / count, null, 0, 1e-7):
        raise ValueError("the two designs span the same column space, so they are the same model")
    return Pair(models[0], models[1], standardised=False)


def binomial_problem(pair: Pair, null: str, alternative: str, link: str) -> BinomialProblem:
    wording = Wording(literal(null), literal(alternative), f"independent binomial responses, with the {link} link")
    return BinomialProblem(pair, wording, "nothing")


def binomial_models(null_design: Any, alternative_design: Any, trials: Any = None, link: str = "logit") -> Problem:
    """Which of two binomial regressions, nested or not, does a response follow? The data are the successes.

    Args:
        null_design, alternative_design: arrays or data frames with a row for each observation, and at most 100
            columns. No intercept is added.
        trials: one number, or one for each row. By default each response is 0 or 1.
        link: "logit", "probit" or "cloglog".

    >>> dose = np.arange(4.0)
    >>> problem = ipjax.problems.binomial_models(np.ones(4), np.column_stack([np.ones(4), dose]), trials=10)
    >>> print(f"{ipjax.bayes_factor(problem, [2, 4, 5, 8]).bf10:.0f}")
    8
    """
    designs = [
        factoring.as_design(*one) for one in zip((null_design, alternative_design), factoring.ROLES, strict=True)
    ]
    said = [f"linear in {', '.join(names)}" if names else "0" for names, _ in designs]
    null, alternative = (f"the {link} of the probability is {words}" for words in said)
    return binomial_problem(binomial_pair(designs, trials, link), null, alternative, link)
