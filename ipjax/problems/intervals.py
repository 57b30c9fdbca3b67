"""Equivalence: a mean, or a difference of means, within an interval against outside it. The models are not nested."""

from typing import Any

import numpy as np

from ipjax.core.constraint import Constraint
from ipjax.core.pair import Pair
from ipjax.core.problem import Problem
from ipjax.core.values import Observed
from ipjax.data import batch_shape
from ipjax.models.interval import IntervalNormalModel
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, as_finite, is_traced, namespace
from ipjax.problems.recipes import built_in
from ipjax.wording import Wording, span_of


class _IntervalProblem(Problem):
    """Its `value` is the interval's middle, and its `unit` the half-width."""

    def spoken_value(self) -> str:
        assert self.value is not None
        if is_traced(self.value, self.unit):
            return "the interval"
        low, high = self.value - self.unit, self.value + self.unit
        if np.size(low) > 1:
            return f"each of {np.size(low):,} intervals in turn (from {span_of(low)}, up to {span_of(high)})"
        # The ends are rebuilt from the middle, so their last digits are its rounding.
        digits = 14 - int(np.log10(np.max(np.abs([low, high]))))
        return "[{:.15g}, {:.15g}]".format(*(round(end.item(), digits) + 0 for end in (low, high)))

    def complete(self, constraint: Constraint | None, observed: Observed | None) -> Constraint:
        """The default box reaches past the interval, so that the alternative can put its training samples in it."""
        found = super().complete(constraint, observed)
        if constraint is not None:
            return found
        assert self.unit is not None
        return replace(found, b=namespace(found, self.unit).maximum(found.b, 2 * self.unit))


def _middle_and_margin(low: Any, high: Any) -> tuple[Array, Array]:
    low, high = as_finite(low, "the interval's low end"), as_finite(high, "the interval's high end")
    batch_shape(low=np.shape(low), high=np.shape(high))
    if not is_traced(low, high) and np.any(low >= high):
        raise ValueError("the interval's low end must be below its high end")
    return low / 2 + high / 2, high / 2 - low / 2


def _wording(subject: str, variance: str) -> Wording:
    null, alternative = (f"{subject} is {where} {{value}}" for where in ("within", "outside"))
    return Wording(null, alternative, f"independent normal observations with {variance} variance")


@built_in
def normal_mean_interval(low: Any, high: Any) -> Problem:
    """Is the mean of normal data within [low, high], or outside it? The variance is unknown.

    The default box is centred on the interval, and is at least twice as wide.

    Args:
        low, high: the interval's ends. Arrays are a batch of problems.

    >>> ipjax.problems.normal_mean_interval(-0.2, 0.3).describe().null
    'the mean is within [-0.2, 0.3]'
    """
    middle, margin = _middle_and_margin(low, high)
    null = IntervalNormalModel(size=2, groups=1, mean=middle, margin=margin)
    pair = Pair(null, replace(null, within=False))
    return _IntervalProblem(pair, _wording("the mean", "unknown"), "box", value=middle, center=middle, unit=margin)


@built_in
def two_sample_interval(low: Any, high: Any) -> Problem:
    """Is the first of two normal means, less the second, within [low, high], or outside it?

    The first group is moved by the interval's middle, and the default box is centred on the mean of all values then.

    Args:
        low, high: the interval's ends. Arrays are a batch of problems.

    >>> ipjax.problems.two_sample_interval(-1, 1).describe().alternative
    'the difference of the means is outside [-1, 1]'
    """
    middle, margin = _middle_and_margin(low, high)
    null = IntervalNormalModel(size=3, groups=2, margin=margin)
    pair = Pair(null, replace(null, within=False), random_design=True)
    wording = _wording("the difference of the means", "a common")
    return _IntervalProblem(pair, wording, "box", value=middle, unit=margin, shift=middle)
