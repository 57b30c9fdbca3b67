"""Variable selection beside R's `regressionBF`, whose priors differ from ours, so that only time is compared.

`python -m benchmarks.selection NAME` prints the timing of one call, for a process of its own.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator

import jax
import numpy as np
import pandas as pd

import ipjax
from benchmarks import everyday
from benchmarks.processes import SCRIPTS, Child, launch
from benchmarks.rows import Row, cost, duration, memory, skipped
from benchmarks.timing import Effort, Timing, median_time

_ROWS = 100
# As on our side: three of the predictors matter, and a small first call is not counted.
_R_TIMING = """
suppressMessages(library(BayesFactor))
x <- matrix(rnorm({rows} * {terms}), {rows})
d <- data.frame(x, y = drop(x[, 1:3] %*% c(0.6, 0.4, 0.2)) + rnorm({rows}))
invisible(regressionBF(y ~ X1 + X2, d, progress = FALSE))
cat(system.time(regressionBF(y ~ ., d, progress = FALSE))[["elapsed"]])
"""


def _table(terms: int, seed: int, rows: int = _ROWS) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, terms))
    return pd.DataFrame(x).add_prefix("x").assign(y=x[:, :3] @ [0.6, 0.4, 0.2] + generator.normal(size=rows))


def _warm(tables: Iterable[pd.DataFrame]) -> Timing:
    """Up to the tables that a user reads."""
    sound = []

    def call(table: pd.DataFrame) -> None:
        found = ipjax.select("y ~ .", table)
        sound.append(
            found.reliable and found.top(10).log_bf.notna().all() and found.inclusion.probability.notna().all()
        )

    return Timing(median_time(call, tables).seconds, bool(all(sound)))


def _in_new_process(*arguments: object) -> Child:
    with tempfile.TemporaryDirectory() as empty:
        return launch(sys.executable, "-m", "benchmarks.selection", *arguments, cache=empty)


def selection(effort: Effort) -> Iterator[Row]:
    small, medium, large = effort.size((15, 20, 25), (5, 6, 7))
    timings = {
        terms: _warm(_table(terms, seed) for seed in range(effort.repeats(repeats) + 1))
        for terms, repeats in ((small, 15), (medium, 5))
    }
    resized = _warm(_table(small, seed, _ROWS + 1 + seed) for seed in range(effort.repeats(5) + 1))
    code = _R_TIMING.format(rows=_ROWS, terms=effort.size(10, 4))
    peer = float(everyday._r(code)) if everyday.r_version() else None
    if peer is None:
        yield skipped("`select` against `regressionBF`", "R's BayesFactor is not installed")
    for work, ours, most in (
        ("Warm `select`, 2^15 models", timings[small], 0.01),
        ("The same, with a new number of rows each time", resized, None),
        ("Warm `select`, 2^20 models", timings[medium], 0.1),
    ):
        yield (
            Row(work, duration(ours.seconds)) if peer is None else cost(work, ours, "`regressionBF`, 2^10", peer, most)
        )

    child = _in_new_process("warm", large)
    yield cost("Warm `select`, 2^25 models", child.timing, "2^20 models", timings[medium].seconds, 40)
    yield memory("`select`, 2^25 models", child.gigabytes, 2)

    first, baseline = _in_new_process("select").timing, _in_new_process("ttest").timing
    yield cost("The first `select` in a new process, on `uscrime.csv`", first, "the first `ttest`", baseline.seconds, 4)

    sampled = _warm(_table(effort.size(200, 26), seed, 500) for seed in range(2))
    verdict = "" if sampled.sound else "unreliable"
    yield Row("Warm `select` by chains, 200 terms, se 0.003", duration(sampled.seconds), verdict=verdict)


def _first(name: str) -> Timing:
    crime, started = pd.read_csv(SCRIPTS.parent / "data" / "uscrime.csv"), time.perf_counter()
    result = ipjax.select("y ~ .", crime) if name == "select" else ipjax.ttest(crime.y, mu=800)
    return Timing(time.perf_counter() - started, bool(result.reliable))


if __name__ == "__main__":
    jax.devices()  # starting the backend is no part of any call
    name, *terms = sys.argv[1:]
    print(json.dumps(_warm(_table(int(terms[0]), seed) for seed in range(2)) if terms else _first(name)))
