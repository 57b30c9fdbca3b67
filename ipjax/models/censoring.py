"""Right-censored samples, and the data that leave a location and a scale with no proper posterior."""

import math
from typing import Any, NoReturn, Self

import numpy as np

from ipjax import data as checked
from ipjax.numerics.modules import Module, replace
from ipjax.numerics.tracing import Array, as_real, is_traced, namespace


class Censored(Module):
    """Observations of which some are right-censored: the true value is known only to be above the one given.

    The problems that compare families take it as their data. It is a pytree.

    Args:
        values: along the last axis. Other axes are a batch.
        censored: true, or 1, where a value is only a lower bound. It broadcasts with the values.

    >>> hours = ipjax.Censored([3, 5, 7, 18, 43, 85, 91, 98, 100, 100], [0, 0, 0, 0, 0, 0, 0, 0, 1, 1])
    >>> print(f"{ipjax.bayes_factor(ipjax.problems.family_pair('Weibull', 'log-normal'), hours).bf10:.2f}")
    0.97
    """

    values: Array
    censored: Array

    def __init__(self, values: Any, censored: Any) -> None:
        values, flags = as_real(values, "the data"), as_real(censored, "the censoring")
        if not np.ndim(values) or np.shape(flags)[-1:] != np.shape(values)[-1:]:
            raise ValueError(f"the data have shape {np.shape(values)}, but their censoring has {np.shape(flags)}")
        if not is_traced(flags) and not np.isin(flags, (0, 1)).all():
            raise ValueError("the censoring must be 1 or true for a censored value, and 0 or false for the others")
        checked.batch_shape(data=values.shape, censoring=flags.shape)
        self.values, self.censored = namespace(values, flags).broadcast_arrays(values, flags == 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("only compare_families and problems.family_pair take censored values")

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Self:
        return replace(self, values=self.values[index], censored=self.censored[index])


def values_and_events(raw: Any) -> tuple[Array, Array]:
    """The observations, and whether each was observed in full."""
    if isinstance(raw, Censored):
        return checked.as_values(raw.values), ~raw.censored
    values = checked.as_values(raw)
    return values, np.ones(values.shape[-1], bool)


def refuse_improper(values: Array, events: Array, tail_index: float = math.inf) -> None:
    """Under the prior 1 / σ, the likelihood must fall both as σ grows and as it goes to zero.

    With e uncensored values it falls like σ^(1 - e) as σ grows. If m of them tie, it rises like σ^(1 - m) toward
    zero, unless other uncensored values, or censored ones above, each bring in a factor of σ^tail_index.
    """
    xp, improper = namespace(values, events), "so the default posterior is improper and there is no Bayes factor"
    checked.refuse(events.sum(-1) < 2, f"fewer than two values are uncensored, {improper}")
    if math.isinf(tail_index):
        alone = xp.where(events, values, np.inf).min(-1) >= values.max(-1)
        checked.refuse(alone, f"the uncensored values are all equal, with no censored one above them, {improper}")
    elif not is_traced(values, events):
        values, events = np.broadcast_arrays(values, events)
        tied = np.zeros(values.shape[:-1], bool)
        for row in np.ndindex(tied.shape):
            levels, ties = np.unique(values[row][events[row]], return_counts=True)
            bounds = np.sort(values[row][~events[row]])
            others = ties.sum() - ties + len(bounds) - bounds.searchsorted(levels, "right")
            tied[row] = (ties - 1 >= tail_index * others).any()
        checked.refuse(tied, f"too many values tie for a family with such heavy tails, {improper}")
