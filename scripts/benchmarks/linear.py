"""Linear models beside R's BayesFactor, whose priors differ from ours, so that only time is compared.

`python -m benchmarks.linear NAME` prints the timing of one first call, for a process of its own.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd

import ipjax
from benchmarks import everyday
from benchmarks.processes import launch
from benchmarks.rows import Row, cost, duration, skipped
from benchmarks.timing import Effort, Timing, median_time

_ROWS, _PREDICTORS = 100, 10
_NULL, _ALTERNATIVE = ("y ~ " + " + ".join(f"X{j + 1}" for j in range(k)) for k in (_PREDICTORS - 1, _PREDICTORS))
# As on our side: new data for each call, made before the clock starts, and a first call that is not counted.
_R_TIMING = f"""
suppressMessages(library(BayesFactor))
seconds <- replicate(16, {{
    x <- matrix(rnorm({_ROWS * _PREDICTORS}), {_ROWS})
    d <- data.frame(x, y = drop(x %*% rnorm({_PREDICTORS}, 0, 0.3)) + rnorm({_ROWS}))
    started <- Sys.time()
    lmBF({_NULL}, d, progress = FALSE)
    lmBF({_ALTERNATIVE}, d, progress = FALSE)
    as.numeric(Sys.time() - started, units = "secs")
}})
cat(median(seconds[-1]))
"""


def _table(seed: int, rows: int = _ROWS) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, _PREDICTORS))
    y = x @ generator.normal(0, 0.3, _PREDICTORS) + generator.normal(size=rows)
    return pd.DataFrame(x, columns=[f"X{j + 1}" for j in range(_PREDICTORS)]).assign(y=y)


def _from_formulas(table: pd.DataFrame) -> ipjax.Result:
    return ipjax.lm(_NULL, _ALTERNATIVE, table)


def _from_matrices(values: np.ndarray) -> ipjax.Result:
    """The columns are the constant, the predictors and the response."""
    return ipjax.bayes_factor(ipjax.problems.linear_models(values[:, :-2], values[:, :-1]), values[:, -1])


def _first_call(name: str, effort: Effort) -> Timing:
    timings = []
    for _ in range(effort.repeats(3)):
        with tempfile.TemporaryDirectory() as empty:
            timings.append(launch(sys.executable, "-m", "benchmarks.linear", name, cache=empty).timing)
    return Timing(statistics.median(one.seconds for one in timings), all(one.sound for one in timings))


def regressions(effort: Effort) -> Iterator[Row]:
    tables = [_table(seed) for seed in range(effort.repeats(15) + 1)]
    matrices = [np.column_stack([np.ones(_ROWS), table]) for table in tables]
    peer = float(everyday._r(_R_TIMING)) if everyday.r_version() else None
    for work, ours, most in (
        ("Warm `lm`, 9 against 10 predictors", median_time(_from_formulas, tables, 0.002), 1),
        ("The same from matrices", median_time(_from_matrices, matrices, 0.002), 0.25),
    ):
        if peer is None:
            yield skipped(f"{work} against `lmBF`", "R's BayesFactor is not installed")
        yield Row(work, duration(ours.seconds)) if peer is None else cost(work, ours, "two `lmBF`", peer, most)

    large = median_time(_from_formulas, [_table(0, effort.size(10**7, 10**4))] * 2)
    yield Row("`lm`, 10 predictors and 1e7 rows", duration(large.seconds))
    first_lm, first_ttest = _first_call("lm", effort), _first_call("ttest", effort)
    yield cost("The first `lm` in a new process", first_lm, "the first `ttest`", first_ttest.seconds, 2)


if __name__ == "__main__":
    jax.devices()  # starting the backend is no part of either call
    data, started = _table(0), time.perf_counter()
    result = _from_formulas(data) if sys.argv[1] == "lm" else ipjax.ttest(data.y)
    print(json.dumps(Timing(time.perf_counter() - started, bool(result.reliable))))
