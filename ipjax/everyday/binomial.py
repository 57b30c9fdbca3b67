"""Binomial regression by formula."""

import dataclasses
from typing import Any

import numpy as np

from ipjax.core.problem import Problem
from ipjax.data import MOST_OBSERVATIONS
from ipjax.everyday import formulas
from ipjax.everyday.formulas.factors import column_of
from ipjax.everyday.formulas.frames import ModelFrame
from ipjax.everyday.formulas.values import Labels, Numbers
from ipjax.everyday.outcomes import ODDS_RATIO, BinaryComparison, successes_of
from ipjax.everyday.samples import Samples
from ipjax.models.binomial import BinomialModel, Counts
from ipjax.models.linear.factoring import ROLES
from ipjax.models.training_sets import check_columns
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array, whole_number
from ipjax.problems.binomial import binomial_pair, binomial_problem

_LEAST_POOLED = 1000  # rows; with fewer, a new count of distinct rows would cost more in compiling than it saves


@dataclasses.dataclass(frozen=True, eq=False)
class Response:
    """By row of the table."""

    successes: np.ndarray
    trials: np.ndarray
    places: np.ndarray  # among the problem's rows, which pool equal rows of a long table

    def of_first(self, rows: int) -> Counts:
        count = self.places.max() + 1
        return Counts(*(np.bincount(self.places[:rows], one[:rows], count) for one in (self.successes, self.trials)))


class BinomialComparison(BinaryComparison):
    response: Response = field(static=True, kw_only=True)
    notes: tuple[tuple[str, str], ...] = field(static=True, kw_only=True)

    shared_fields = (*BinaryComparison.shared_fields, "response", "notes")

    @property
    def _models(self) -> tuple[BinomialModel, BinomialModel]:
        return self.problem.pair.having(BinomialModel)

    def effects_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        return parameters

    def estimates_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        """Without an intercept, a factor's coefficients are log odds, not log odds ratios."""
        if self._models[1].link != "logit":
            return parameters
        ratios = (name for name in parameters if name != "Intercept" and ("Intercept" in parameters or "[" not in name))
        return parameters | {ODDS_RATIO + name: parameters[name] for name in ratios}

    @property
    def main_parameter(self) -> str | None:
        """The first coefficient that the null lacks, if there is one."""
        null, alternative = self._models
        return min(alternative.names, key=lambda name: name in null.names, default=None)

    def null_value_of(self, parameter: str | None) -> float | None:
        null, alternative = self._models
        return 0.0 if parameter in alternative.names and parameter not in null.names else None

    def of_first(self, count: int) -> tuple[Problem, Array]:
        """The rows that the first trials fill, under the priors of the whole design."""
        counts = self.response.of_first(int(np.searchsorted(self.response.trials.cumsum(), count, "right")))
        for model in self._models:
            if np.linalg.matrix_rank(model.covariates.rows.basis * (counts.trials > 0)) < model.size:
                raise ValueError("these rows do not determine the coefficients")
        return self.problem, counts

    def sample_lines(self) -> list[tuple[str, str]]:
        successes, trials = self.response.successes, self.response.trials
        size = f"n = {trials.sum():.0f}" + f" trials in {len(trials)} rows" * bool((trials > 1).any())
        rows = "row with a missing value" if self.dropped == 1 else "rows with missing values"
        size += f"; {self.dropped} {rows} dropped" * bool(self.dropped)
        return [("Data", size), ("Success", f"{self.success} ({successes.sum():.0f} of them)"), *self.notes]

    def further_sentences(self) -> list[str]:
        return [f"A success was {self.success}.", *super().further_sentences()]


def _whole(values: np.ndarray, what: str) -> np.ndarray:
    """A product such as I(share * n) is whole only up to rounding."""
    whole = np.round(values)
    for row in np.flatnonzero((abs(values - whole) > 1e-9 * whole) | (whole < 0)):
        advice = "; for proportions, write I(share * n) as the response" * bool(0 < values[row] < 1)
        raise ValueError(f"{what} must be whole numbers, at least 0, but they hold {values[row]:.12g}{advice}")
    return whole


def _counts(frame: ModelFrame, success: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """The successes, the trials, and in words what a success is."""
    response, name, trials = frame.response, frame.response_name, frame.weights
    if isinstance(response, Numbers) and (response.values.shape[1] > 1 or trials is not None):
        if success is not None or response.values.shape[1] + (trials is not None) != 2:
            raise ValueError("counts are cbind(successes, failures), or successes with trials, and take no success=")
        counts = _whole(response.values.ravel(), f"the counts in {name}").reshape(len(response.values), -1)
        successes, trials = counts[:, 0], counts.sum(1) if trials is None else _whole(trials, "the trials")
        for row in np.flatnonzero(successes > trials):
            raise ValueError(f"{name} has more successes than trials in a row: {successes[row]:g} of {trials[row]:g}")
        return successes, trials, f"counted {'first ' * (counts.shape[1] > 1)}in {name}"
    if isinstance(response, Numbers):
        levels, codes = np.unique(response.values[:, 0], return_inverse=True)
        factor = frame.formulas[0].response
        if not set(levels) <= {0, 1} and factor is not None and column_of(factor.tree) is None:
            raise ValueError(f"the response {name} is not 0 or 1; for counts, write cbind(successes, failures)")
        response = Labels(codes, [level if level % 1 else int(level) for level in levels.tolist()])
    successes, words = successes_of(response.without_unused(), name, success)
    trials = np.ones(len(successes)) if trials is None else _whole(trials, "the trials")
    return successes * trials, trials, words


def _distinct(matrices: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """One row of each kind, and each row's kind. Pooling equal rows changes neither the priors nor the likelihood."""
    count = len(matrices[0])
    kinds = np.zeros(count, int)
    if count >= _LEAST_POOLED:
        for column in (column for matrix in matrices for column in matrix.T):
            levels, codes = np.unique(column, return_inverse=True)
            _, first, kinds = np.unique(kinds * len(levels) + codes, return_index=True, return_inverse=True)
            if 4 * len(first) > count:
                break
        else:
            return np.unique(kinds, return_index=True)[1], kinds
    return np.arange(count), np.arange(count)


def glm(
    null_formula: str,
    alternative_formula: str,
    data: Any,
    family: str = "binomial",
    link: str = "logit",
    *,
    trials: Any = None,
    success: Any = None,
    **keywords: Any,
) -> BinomialComparison:
    """Compare two binomial regressions, nested or not, such as "low ~ age" and "low ~ age + smoke".

    Args:
        null_formula, alternative_formula: formulas (docs/formulas.md) with the same response. It is 0 or 1, boolean,
            two labels, `cbind(successes, failures)`, or successes with `trials`.
        data: a pandas or polars frame, or a dict of columns. A row with a missing value in a column that either
            formula uses is dropped from both, and counted.
        family: "binomial".
        link: "logit", "probit" or "cloglog".
        trials: a column's name, a number for each row, or one number for all.
        success: which of two labels is the success. By default, the later in sorted or categorical order.
        keywords: those of `bayes_factor`.

    Returns:
        A `Comparison` whose effects are the alternative's coefficients and, for the logit, their odds ratios.

    >>> table = {"dose": [0, 1, 2, 3], "cured": [2, 4, 5, 8]}
    >>> print(f"{ipjax.glm('cured ~ 1', 'cured ~ dose', table, trials=10).log_bf10:.0f}")
    2
    """
    if family != "binomial":
        raise ValueError(
            f"family must be 'binomial', not {family!r}; use lm for normal errors, or write a Model with covariates"
        )
    common = isinstance(trials, int | float | np.number)
    frame = formulas.model_frame([null_formula, alternative_formula], data, None if common else trials, binomial=True)
    if common:
        each = float(whole_number(trials, "trials", 1, MOST_OBSERVATIONS))
        frame = dataclasses.replace(frame, weights=np.full(frame.designs[0].rows, each))
    frame.require_comparable()
    successes, trials, words = _counts(frame, success)
    for role, design in zip(ROLES, frame.designs, strict=True):
        check_columns(len(design.names), role)
    if not len(used := np.flatnonzero(trials)):
        raise ValueError("no rows are left: none has any trials")
    notes = [*frame.notes, *[("Note", "rows with no trials left out")] * (len(used) < len(trials))]
    matrices = [design.matrix()[used] for design in frame.designs]
    first, places = _distinct(matrices)
    response = Response(successes[used], trials[used], places)
    successes, trials = response.of_first(len(used))
    designs = [(design.names, matrix[first]) for design, matrix in zip(frame.designs, matrices, strict=True)]
    null, alternative = (formula.text.strip() for formula in frame.formulas)
    problem = binomial_problem(
        binomial_pair(designs, None if (trials == 1).all() else trials, link), null, alternative, link
    )
    samples = Samples([successes], dropped=frame.dropped)
    return BinomialComparison.of(problem, samples, keywords, success=words, response=response, notes=tuple(notes))
