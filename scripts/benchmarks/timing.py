"""Warm timings in this process."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

import ipjax

_T = TypeVar("_T")
_KEYS = itertools.count(1)


class Effort(NamedTuple):
    quick: bool

    def size(self, full: _T, quick: _T) -> _T:
        return quick if self.quick else full

    def repeats(self, full: int) -> int:
        return self.size(full, 1)

    def se(self, full: float) -> float:
        return self.size(full, 0.02)


class Timing(NamedTuple):
    seconds: float
    sound: bool = True  # every result was reliable, and as accurate as was asked

    def per(self, count: float) -> "Timing":
        return self._replace(seconds=self.seconds / count)


def median_time(call: Callable[[Any], Any], inputs: Iterable[Any], largest_se: float = np.inf) -> Timing:
    """The median over the inputs but the first, which only warms up."""
    seconds, sound = [], True
    for value in inputs:
        started = time.perf_counter()
        result = call(value)
        seconds.append(time.perf_counter() - started)
        if isinstance(result, ipjax.Result):
            sound &= bool(np.all(result.reliable & (result.se <= largest_se)))
        del result  # or two would be held at once
    return Timing(statistics.median(seconds[1:]), sound)


def fresh_keys(count: int) -> list[int]:
    """No key is used twice in a process, because ipjax would reuse the prior that it simulated for that key."""
    return list(itertools.islice(_KEYS, count))


def from_scratch(function: Callable[..., ipjax.Result], *arguments: Any, repeats: int, **keywords: Any) -> Timing:
    keys = fresh_keys(repeats + 1)
    return median_time(lambda key: function(*arguments, key=key, **keywords), keys, keywords.get("target_se", np.inf))
