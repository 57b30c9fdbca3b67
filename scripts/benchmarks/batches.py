"""Many boxes or many data sets in one call."""

import statistics
from collections.abc import Iterator

import numpy as np

import ipjax
from benchmarks import processes
from benchmarks.cases import Case
from benchmarks.rows import Row, cost, memory, speedup
from benchmarks.timing import Effort, Timing, from_scratch


def _at_widths(case: Case, b: float | np.ndarray, se: float, repeats: int) -> Timing:
    box = ipjax.Box(b, case.box["center"])
    return from_scratch(ipjax.bayes_factor, case.problem, case.data, box, repeats=repeats, target_se=se)


def sweeps(effort: Effort) -> Iterator[Row]:
    mean, variance = Case.of("normal_mean"), Case.of("normal_variance")
    se, count = effort.se(0.002), effort.size(1000, 30)
    for case in mean, variance:
        value, derivative = (
            from_scratch(function, *case.arguments, repeats=effort.repeats(5), target_se=se)
            for function in (ipjax.bayes_factor, ipjax.sensitivity.derivative)
        )
        yield cost(f"A derivative in b, `{case.name}`, se 0.002", derivative, "a value", value.seconds, 3)

    b = mean.box["b"] * np.geomspace(0.6, 60, count)
    dearest = max(_at_widths(mean, one, se, effort.repeats(3)).seconds for one in np.geomspace(b[0], b[-1], 5))
    sweep = _at_widths(mean, b, se, effort.repeats(5))
    yield cost("1,000 half-widths, 3 s to 300 s, `normal_mean`, se 0.002", sweep, "dearest of 5 points", dearest, 10)

    b, se = variance.box["b"] * np.geomspace(0.6, 6, count), effort.se(0.01)
    loop = statistics.mean(_at_widths(variance, one, se, 1).seconds for one in b[count // 20 :: count // 10])
    sweep = _at_widths(variance, b, se, effort.repeats(3)).per(count)
    yield cost("Each of 1,000 half-widths, 3 s to 30 s, `normal_variance`, se 0.01", sweep, "single calls", loop, 0.5)


def _table_2(effort: Effort) -> Row:
    cells = [(square, mean / 5) for square in (1, 10, 50) for mean in range(6) if (square, mean) != (1, 5)]
    squares, means = np.array(cells).T[..., None]
    data, boxes = ipjax.Summary(10, means, np.sqrt((squares - means**2) * 10 / 9)), ipjax.Box([10, 25, 50, 100.0])
    cell, se = Case("normal_mean", ipjax.Summary(10, 0.0, (10 / 9) ** 0.5), {"b": 10.0}), effort.se(0.002)
    ours = from_scratch(ipjax.bayes_factor, cell.problem, data, boxes, repeats=effort.repeats(5), target_se=se)
    baseline = cell.compiled_time_to(se, effort)
    return speedup("The 68 cells of Table 2 in one call, se 0.002", ours, "compiled chain, one cell", baseline, 5)


def batches(effort: Effort) -> Iterator[Row]:
    yield _table_2(effort)

    work, se = "1,000,000 data sets at one box, n = 100, se 0.005", effort.se(0.005)
    child = processes.probe("data_sets", effort.size(10**6, 1000), se, effort.repeats(3))
    one = Case("normal_mean", ipjax.Summary(100, 0.2, 1.0), {"b": 5.0}).compiled_time_to(se, effort)
    yield cost(work, child.timing, "compiled chain, one data set", one, 20)
    yield memory(work, child.gigabytes, 2)
