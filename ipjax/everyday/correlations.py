"""The test of a correlation: a regression of one standardised variable on the other, which is the same either way."""

import math
from typing import Any

import numpy as np

from ipjax import data as checked
from ipjax import posteriors
from ipjax.core.problem import Problem
from ipjax.everyday.regression import SolvedComparison
from ipjax.everyday.samples import Samples, column, numbers_in, require_aligned
from ipjax.models.linear import factoring
from ipjax.models.linear.designs import Designs
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array, is_traced, namespace
from ipjax.problems.linear import LinearProblem
from ipjax.wording import literal


class Correlation(SolvedComparison):
    """`data` holds the lengths of one standardised variable along the other and across it."""

    pairs: tuple[Array, Array] = field(kw_only=True)

    shared_fields = (*SolvedComparison.shared_fields, "pairs")
    sample_fields = "groups", "pairs"

    @property
    def r(self) -> Array:
        """The sample correlation."""
        return _statistics(*self.pairs)[..., 0] / math.sqrt(self.problem.designs.df)

    def posterior(self) -> posteriors.Posterior:
        """The predictor's standard deviation is unknown too, and has its default posterior."""
        found, df = super().posterior(), self.problem.designs.df
        generator = np.random.default_rng([*np.asarray(self.key_data), 1])
        spread = np.sqrt(df / generator.chisquare(df, found.weights.shape))
        return found._replace(draws=_with_correlation(found.draws, spread))

    def prior_draws(self, parameter: str | None, count: int) -> dict[str, Array] | None:
        return _with_correlation(self.problem.prior_draws("slope", self.constraint, self.key_data, count), 1.0)

    def effects_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        return {"correlation": parameters["correlation"]}

    def of_first(self, count: int) -> tuple[Problem, Array]:
        statistics = _statistics(*(values[:count] for values in self.pairs))
        return _problem(count), statistics

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"r": np.asarray(self.r).tolist()}

    def sample_lines(self) -> list[tuple[str, str]]:
        return super().sample_lines() + ([] if np.ndim(self.r) else [("Sample correlation", f"r = {self.r:.4f}")])


def _with_correlation(draws: Any, spread: Array) -> dict[str, Array]:
    explained = draws["slope"] * spread
    return {"correlation": explained / np.hypot(explained, draws["sigma"]), **draws}


def _standardised(values: Array, name: str) -> Array:
    """With mean 0 and mean square 1."""
    spread = checked.spread_of(values)
    constant = checked.is_constant(spread.rms, abs(spread.lowest) + abs(spread.highest))
    checked.refuse(constant, f"{name} is constant, so it has no correlation with anything")
    scale = namespace(values).where(constant, np.nan, spread.rms)
    return (values - spread.mean[..., None] - spread.remainder[..., None]) / scale[..., None]


def _statistics(x: Array, y: Array) -> Array:
    """√(n - 1) (r, √(1 - r²)), from x + y and x - y, which keeps the digits of a correlation near ±1."""
    xp, n = namespace(x, y), x.shape[-1]
    if n < 3:
        raise ValueError(f"a correlation needs at least 3 complete pairs, but there are {n}")
    first, second = _standardised(x, "the first variable"), _standardised(y, "the second variable")
    plus, minus = checked.root_mean_square(first + second), checked.root_mean_square(first - second)
    magnitude = sum(abs(raw).max(-1) / checked.spread_of(raw).rms for raw in (x, y))
    perfect = xp.minimum(plus, minus) <= 2 * xp.finfo(plus.dtype).eps * magnitude
    checked.refuse(perfect, "the two variables lie on a line, so there is no variance to estimate")
    statistics = xp.stack([(plus**2 - minus**2) / 4, xp.where(perfect, np.nan, plus * minus / 2)], -1)
    return math.sqrt(n - 1) * statistics


def _problem(n: int) -> LinearProblem:
    """The intercept is already projected out, and the predictor is the first axis."""
    factored = factoring.Factored(
        triangle=np.full((1, 1), math.sqrt(n - 1)),
        noise=np.full(1, np.finfo(float).eps),
        names=((), ("slope",)),
        places=(np.arange(0), np.arange(1)),
        rows=n,
        absorbed=1,
    )
    return LinearProblem.of(Designs.of(factored, np.eye(2, 1)), "", "")


def correlation(x: Any, y: Any, *, data: Any = None, **keywords: Any) -> Correlation:
    """Test whether two variables are correlated. Swapping them changes nothing.

    The Bayes factor is that of `lm("y ~ 1", "y ~ x")`, and depends only on n and the sample
    correlation.

    Args:
        x, y: numbers along the last axis, whose other axes are a batch; or the names of two columns
            of `data`. A pair with a missing value is dropped, and counted.
        data: a pandas or polars frame, or a dict of columns.
        keywords: those of `bayes_factor`, and `constraint=`: a `Ball` whose b is in standard
            deviations, 5 by default.

    >>> result = ipjax.correlation([1, 2, 3, 4, 5, 6], [0.1, 1.3, 1.7, 3.4, 3.9, 5.2])
    >>> print(f"r = {result.r:.3f}, BF10 = {result.bf10:.0f}")
    r = 0.990, BF10 = 153
    """
    subject = "the two variables" if data is None or np.ndim(x) or np.ndim(y) else literal(f"{x} and {y}")
    x, y = column(data, x), column(data, y)
    first, second, dropped = numbers_in(x), numbers_in(y), 0
    if not np.ndim(first) or np.shape(first)[-1:] != np.shape(second)[-1:]:
        raise ValueError(
            f"the variables must have the same length, not shapes {np.shape(first)} and {np.shape(second)}"
        )
    checked.batch_shape(x=first.shape[:-1], y=second.shape[:-1])
    require_aligned(x, y)
    if first.ndim == second.ndim == 1 and not is_traced(first, second):  # a batch or a trace cannot change shape
        complete = ~(np.isnan(first) | np.isnan(second))
        first, second, dropped = first[complete], second[complete], int((~complete).sum())
    statistics, problem = _statistics(first, second), _problem(first.shape[-1])
    wording = problem.wording._replace(
        null=f"{subject} are uncorrelated",
        alternative=f"{subject} are correlated",
        assumptions="independent pairs, in which one variable is linear in the other with normal errors",
    )
    samples = Samples([statistics], dropped=dropped, paired=True)
    return Correlation.of(replace(problem, wording=wording), samples, keywords, pairs=(first, second))
