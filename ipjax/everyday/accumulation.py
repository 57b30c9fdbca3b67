"""The evidence as the observations accumulate."""

from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax import inference
from ipjax.core.constraint import Constraint
from ipjax.data import Summary, is_constant, spread_of
from ipjax.everyday.regression import RowComparison
from ipjax.everyday.result import Comparison
from ipjax.everyday.samples import as_data
from ipjax.models.exponential import ExponentialModel
from ipjax.models.normal import NormalModel

MOST_POINTS = 40


class Accumulation(NamedTuple):
    """NaN where the first `n` observations have no Bayes factor."""

    n: np.ndarray
    log_bf10: np.ndarray
    se: np.ndarray
    reliable: np.ndarray


def in_step(result: Comparison) -> bool:
    """Whether groups are taken to fill up together: separate samples, or a table sorted by group, show no order."""
    changes = 0 if result.sequence is None else int(np.count_nonzero(np.diff(result.sequence)))
    return len(result.groups) > 1 and changes < len(result.groups)


def _arrivals(result: Comparison) -> np.ndarray:
    """The group of each observation in turn."""
    if result.sequence is not None and not in_step(result):
        return result.sequence
    sizes = [len(group) for group in result.groups]
    shares = np.concatenate([np.arange(size) / size for size in sizes])
    return np.repeat(np.arange(len(sizes)), sizes)[np.argsort(shares, kind="stable")]


def _counts(arrivals: np.ndarray, points: int) -> np.ndarray:
    if len(arrivals) <= points:
        return np.arange(1, len(arrivals) + 1)
    every_group_seen = np.unique(arrivals, return_index=True)[1].max() + 1
    early = np.minimum(every_group_seen + np.arange(1, 3), len(arrivals))  # where the evidence usually begins
    return np.union1d(early, np.linspace(every_group_seen, len(arrivals), points - 2).round().astype(int))


def _constraint_for(result: Comparison, groups: list[np.ndarray]) -> Constraint | None:
    """What the test would have used on these data alone; None if it would have refused them."""
    if result.paired and is_constant(groups[0].std(), result.magnitude):
        return None
    try:
        observed = result.problem.observe(as_data(groups))
        return result.problem.complete(result.constraint if result.chosen_box else None, observed)
    except ValueError:
        return None


def _by_rows(result: RowComparison, points: int, keywords: dict[str, Any]) -> Accumulation:
    """Each count of rows has its own designs, and so its own problem."""
    counts = _counts(np.zeros(int(result.n), np.int8), points)
    log_bf10, se, reliable = np.full(len(counts), np.nan), np.full(len(counts), np.nan), np.zeros(len(counts), bool)
    for place, count in enumerate(counts):
        try:
            problem, data = result.of_first(int(count))
            problem.observe(data)
        except ValueError:  # too few rows, a level that has not yet appeared, or a perfect fit
            continue
        found = inference.bayes_factor(problem, data, result.constraint if result.chosen_box else None, **keywords)
        log_bf10[place], se[place], reliable[place] = found.log_bf10, found.se, found.reliable
    return Accumulation(counts, log_bf10, se, reliable)


def accumulate(result: Comparison, points: int = MOST_POINTS, **keywords: Any) -> Accumulation:
    """The test repeated on the first n observations, each time with their default box unless one was chosen."""
    result.require_single("evidence by observation")
    if any(isinstance(group, Summary) for group in result.groups):
        raise ValueError("evidence by observation needs the observations in order, and a Summary does not hold them")
    if isinstance(result, RowComparison):
        return _by_rows(result, points, keywords)
    arrivals = _arrivals(result)
    counts, defined = _counts(arrivals, points), {}
    for place, count in enumerate(counts):
        sizes = np.bincount(arrivals[:count], minlength=len(result.groups))
        groups = [group[:size] for group, size in zip(result.groups, sizes, strict=True)]
        if (constraint := _constraint_for(result, groups)) is not None:
            defined[place] = groups, constraint

    calls: list[tuple[Any, Any]] = list(defined.items())
    if isinstance(result.problem.pair.alternative, NormalModel | ExponentialModel):  # their statistics make one batch
        rows = [([spread_of(group) for group in groups], constraint) for groups, constraint in defined.values()]
        calls = [(list(defined), jax.tree.map(lambda *leaves: np.stack(leaves), *rows))]
    log_bf10, se, reliable = np.full(len(counts), np.nan), np.full(len(counts), np.nan), np.zeros(len(counts), bool)
    for places, (groups, constraint) in calls:
        found = inference.bayes_factor(result.problem, as_data(groups), constraint, **keywords)
        log_bf10[places], se[places], reliable[places] = found.log_bf10, found.se, found.reliable
    return Accumulation(counts, log_bf10, se, reliable)
