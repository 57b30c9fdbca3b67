"""The test of equal proportions."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipjax import columns
from ipjax.core.problem import Problem
from ipjax.data import batch_shape
from ipjax.everyday import samples
from ipjax.everyday.formulas.values import Labels
from ipjax.everyday.outcomes import ODDS_RATIO, BinaryComparison, successes_of
from ipjax.models.binomial import Counts
from ipjax.numerics.tracing import Array, as_real
from ipjax.problems.proportions import equal_proportions

_TOTALS = {"total", "totals", "all", "sum"}
_TRIALS = {*_TOTALS, "n", "trials", "size", "patients", "subjects", "participants"}
_AFFIRMATIVE = {"1", "1.0", "true", "yes", "y", "success", "successes"}


class ProportionComparison(BinaryComparison):
    """Its one group is the `Counts` of them all."""

    def _logits(self, parameters: dict[str, Array]) -> list[Array]:
        return [parameters[f"logit{i + 1}"] for i in range(len(self.labels))]

    def _proportions(self, parameters: dict[str, Array]) -> dict[str, Array]:
        pairs = zip(self.labels, self._logits(parameters), strict=True)
        return {f"proportion in {label}": np.exp(-np.logaddexp(0, -logit)) for label, logit in pairs}

    def effects_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        each = self._proportions(parameters)
        if len(self.labels) > 2:
            return each
        first, second = each.values()
        return {"proportion in {} minus {}".format(*self.labels): first - second}

    def estimates_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        pairs = [(0, 1)] if len(self.labels) == 2 else [(i, 0) for i in range(1, len(self.labels))]
        names, logits = self.labels, self._logits(parameters)
        ratios = {f"{ODDS_RATIO}{names[i]} to {names[j]}": logits[i] - logits[j] for i, j in pairs}
        return self._proportions(parameters) | self.effects_of(parameters) | ratios

    @property
    def null_effect(self) -> float | None:
        return 0.0 if len(self.labels) == 2 else None

    def of_first(self, count: int) -> tuple[Problem, Array]:
        raise TypeError("evidence by observation needs them in order, which counts are not; use ipjax.glm")

    def sample_lines(self) -> list[tuple[str, str]]:
        success = [("Success", self.success)] * bool(self.success)
        if self.shape:
            return [("Data", "a batch"), *success]
        cells = zip(self.labels, *self.data, strict=True)
        text = ", ".join(f"{successes:.0f} of {trials:.0f} in {label}" for label, successes, trials in cells)
        return [("Data", text + f"; {self.dropped} with a missing value dropped" * bool(self.dropped)), *success]


def _from_crosstab(table: Any, success: Any) -> tuple[Counts, Sequence[Any], str]:
    """Groups by outcomes or, with more than two groups, outcomes by groups."""
    counts = as_real(table, "the table of counts")
    if np.ndim(counts) != 2 or 2 not in counts.shape:
        raise ValueError(
            "give successes and trials, outcomes and by=, or a table with a row of successes and failures for each "
            f"group; this has shape {np.shape(counts)}"
        )
    groups, outcomes = list(getattr(table, "index", ())) if hasattr(table, "iloc") else [], samples.names_in(table)
    if counts.shape[1] != 2:
        counts, groups, outcomes = counts.T, outcomes, groups
    totals = [name for name in groups if str(name).strip().casefold() in _TOTALS]
    parts = [set(re.findall("[a-z]+", str(name).casefold())) for name in outcomes]
    if parts and parts[0] | parts[1] != {"n", "y"}:  # a word that both have, as in n_cured and n_died, says nothing
        totals += [name for name, own in zip(outcomes, parts, strict=True) if own & _TRIALS - (parts[0] & parts[1])]
    for name in totals:
        raise ValueError(
            f"a table must hold only successes and failures, but {name!r} looks like a total; leave it out, or "
            "give the successes and the trials apart"
        )
    place, words = 0, "the first count of each group"
    if outcomes:
        crossed = getattr(table.columns, "name", None) is not None  # so its labels are sorted
        place = int(crossed or str(outcomes[1]).strip().casefold() in _AFFIRMATIVE)
        place = place if success is None else Labels(np.arange(2), outcomes).place(success)
        words = str(outcomes[place])
    elif success is not None:
        raise ValueError("success= chooses among a table's labels, but this table has none: put the successes first")
    return Counts(counts[:, place], counts.sum(1)), groups, words


def _by_group(values: Any, trials: Any, by: Any, success: Any) -> tuple[Counts, Sequence[Any], str, int]:
    """Also the count of rows that a missing value drops."""
    samples.require_aligned(values, trials, by)
    name, groups = str(getattr(values, "name", None) or "the outcome"), columns.coded_labels(by, "by")
    if trials is None:
        coded = columns.coded_labels(values, name)
        parts = [np.where(coded.codes < 0, np.nan, coded.codes)]
    else:
        parts = [samples.numbers_in(values, name), samples.numbers_in(trials, "trials")]
        parts[1] = parts[1] if np.ndim(parts[1]) else np.full(np.shape(parts[0]), parts[1])
    if any(np.shape(part) != groups.codes.shape for part in parts):
        raise ValueError(f"by= has {len(groups.codes)} labels, so the other columns must have that many values")
    kept = (groups.codes >= 0) & ~np.isnan(parts).any(0)
    if not kept.any():
        raise ValueError("no rows are left: each has a missing value")
    if trials is None:
        successes, words = successes_of(Labels(coded.codes[kept], coded.levels).without_unused(), name, success)
        rows = Counts(successes, np.ones(len(successes)))
    else:
        rows, words = Counts(parts[0][kept], parts[1][kept]), ""
        rows.check()
    labels = Labels(groups.codes[kept], groups.levels).without_unused()
    return Counts(*(np.bincount(labels.codes, one) for one in rows)), labels.levels, words, int((~kept).sum())


def proportion_test(
    successes: Any, trials: Any = None, *, by: Any = None, data: Any = None, success: Any = None, **keywords: Any
) -> ProportionComparison:
    """Test whether the proportions of 2 to 100 groups are equal. The Bayes factor has a closed form.

    Args:
        successes: each group's count, with `trials`; other axes before the groups' are a batch. Or alone, a table
            with a row of successes and failures for each group. Or with `by`, one outcome for each observation: 0 or
            1, boolean, or two labels.
        trials: of each group, or one number for all. With `by`, of each row.
        by: the group of each row.
        data: a table, if the others are columns' names.
        success: which label or column is the success. By default the later label, also in a `pandas.crosstab`; of
            another table, the first column unless the second is named like "yes".
        keywords: those of `bayes_factor`.

    Returns:
        A `Comparison` whose effects are the proportions and their odds ratios.

    >>> print(f"{ipjax.proportion_test([29, 30], [115, 74]).bf10:.2f}")
    1.41
    """
    named = isinstance(successes, str)
    values, trials = (samples.column(data, one) if isinstance(one, str) else one for one in (successes, trials))
    labels: Sequence[Any] = ()
    words, dropped = "", 0
    if trials is not None and success is not None:
        raise ValueError("success= chooses between two labels, so it does not go with trials")
    if by is not None:
        counts, labels, words, dropped = _by_group(values, trials, samples.labelling(data, by), success)
    elif trials is None:
        counts, labels, words = _from_crosstab(values, success)
    else:
        samples.require_aligned(values, trials)
        counts = Counts(samples.numbers_in(values, successes if named else ""), samples.numbers_in(trials, "trials"))
        labels = list(values.index) if hasattr(values, "iloc") else ()
    shape = batch_shape(successes=np.shape(counts.successes), trials=np.shape(counts.trials))
    problem = equal_proportions(shape[-1] if np.ndim(counts.successes) else 1)
    names = tuple(map(str, labels))
    if len(set(names)) != shape[-1]:
        names = tuple(f"group {i + 1}" for i in range(shape[-1]))
    counts = Counts(*(one + np.zeros(shape[-1]) for one in counts))
    return ProportionComparison.of(problem, samples.Samples([counts], names, dropped), keywords, success=words)
