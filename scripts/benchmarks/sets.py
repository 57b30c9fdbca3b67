"""The normal mean in a ball and in a diamond."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import ipjax
from benchmarks.cases import Case
from benchmarks.rows import Row, cost, speedup
from benchmarks.timing import Effort, Timing, from_scratch


def _diamond(b: Any) -> ipjax.Region:
    return ipjax.Region(lambda z: abs(z).sum() <= 1, b)


def sets(effort: Effort) -> Iterator[Row]:
    case, se = Case.of("normal_mean", 30), effort.se(0.002)
    b, work = case.box["b"], "`normal_mean` in a {}, n = 30, se 0.002".format

    def timed(shape: Callable[[Any], ipjax.Constraint], b: Any, repeats: int) -> Timing:
        arguments = case.problem, case.data, shape(b)
        return from_scratch(ipjax.bayes_factor, *arguments, repeats=effort.repeats(repeats), target_se=se)

    yield cost(work("ball"), timed(ipjax.Ball, b, 15), "the box", timed(ipjax.Box, b, 15).seconds, 2)
    compiled = case.compiled_time_to(se, effort)
    yield speedup(work("diamond"), timed(_diamond, b, 7), "compiled chain, in the box", compiled, 5)

    widths = b * np.geomspace(0.6, 60, effort.size(1000, 30))
    for name, shape in ("ball", ipjax.Ball), ("diamond", _diamond):
        dearest = max(timed(shape, one, 3).seconds for one in np.geomspace(widths[0], widths[-1], 5))
        label = f"1,000 values of b, 3 s to 300 s, {work(name)}"
        yield cost(label, timed(shape, widths, 5), "dearest of 5 points", dearest, 10)
