"""The named tests against pingouin and R's BayesFactor. Their priors differ from ours, so only time is compared."""

import functools
import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np
import pandas as pd

import ipjax
from benchmarks import processes
from benchmarks.rows import Row, cost, duration, skipped
from benchmarks.timing import Effort, Timing, from_scratch, median_time

# As on our side: new data for each call, made before the clock starts, and a first call that is not counted.
_R_TIMING = """
suppressMessages(library(BayesFactor))
seconds <- replicate({repeats} + 1, {{
    d <- data.frame(y = rnorm({n}, 0.3), g = gl(3, 1, {n}))
    started <- Sys.time()
    suppressMessages({call})
    as.numeric(Sys.time() - started, units = "secs")
}})
cat(median(seconds[-1]))
"""
_R_CALLS = {"ttestBF": "ttestBF(d$y)", "anovaBF": "anovaBF(y ~ g, d, progress = FALSE)"}


def _r(code: str) -> str:
    return subprocess.run(["Rscript", "-e", code], stdout=subprocess.PIPE, text=True, check=True).stdout


@functools.cache
def r_version() -> str:
    """Empty if R or the package is missing."""
    code = 'if (nzchar(system.file(package = "BayesFactor"))) cat("BayesFactor", format(packageVersion("BayesFactor")))'
    return _r(code) if shutil.which("Rscript") else ""


def _against_r(work: str, ours: Timing, function: str, n: int, repeats: int) -> Row:
    if not r_version():
        return skipped(f"{work} against `{function}`", "R's BayesFactor is not installed")
    seconds = float(_r(_R_TIMING.format(repeats=repeats, n=n, call=_R_CALLS[function])))
    return cost(work, ours, f"`{function}`", seconds, 0.25)


def _against_pingouin(work: str, ours: Timing, function: str, arguments: list[tuple], most: float) -> Row:
    if importlib.util.find_spec("pingouin") is None:
        return skipped(f"{work} against `pingouin.{function}`", "pingouin is not installed")
    call = getattr(importlib.import_module("pingouin"), function)
    return cost(work, ours, f"`pingouin.{function}`", median_time(lambda each: call(*each), arguments).seconds, most)


def _wide_tables(effort: Effort) -> Iterator[Row]:
    """pingouin is handed the t statistics, and is timed on a few of them."""
    generator, columns = np.random.default_rng(1), effort.size(5000, 300)

    def frames(sizes: tuple[int, ...], missing: float) -> list[pd.DataFrame]:
        groups, large = [generator.normal(size=(size, columns)) for size in sizes], columns // 20
        groups[0][:, :large] += generator.uniform(1, 3, large) * generator.choice([-1, 1], large)
        return [pd.DataFrame(np.where(generator.random(one.shape) < missing, np.nan, one)) for one in groups]

    t = [(value, 20, 20) for value in generator.normal(size=200)]
    for missing, note in (0, ""), (0.05, ", 5% of values missing"):
        tables = [frames((20, 20), missing) for _ in range(effort.repeats(7) + 1)]
        ours = median_time(lambda groups: ipjax.ttest(*groups), tables, 0.002).per(columns)
        work = f"Each of 5,000 two-sample columns, 5% with large effects{note}"
        yield _against_pingouin(work, ours, "bayesfactor_ttest", t, 0.25)
    tables = [frames((12, 12, 12), 0.05) for _ in range(effort.repeats(3) + 1)]
    ours = median_time(lambda groups: ipjax.anova(*groups), tables, 0.003)
    yield Row("`anova` of 5,000 columns in 3 groups, 5% of values missing", duration(ours.seconds))


def _plots(effort: Effort) -> Iterator[Row]:
    lines = "ttest darwin.csv", "ttest toothgrowth.csv --column len --by supp", "anova plantgrowth.csv --by group"
    with tempfile.TemporaryDirectory() as cache:
        for line in lines[: effort.size(3, 1)]:
            test, file, *options = line.split()
            plain = sys.executable, "-m", "ipjax", test, processes.SCRIPTS.parent / "data" / file, *options
            commands = (*plain, "--plot", f"{cache}/plot.png"), plain
            processes.launch(*commands[0], cache=cache)
            turns = [
                [processes.launch(*one, cache=cache).seconds for one in commands] for _ in range(effort.repeats(3))
            ]
            drawn, undrawn = map(statistics.median, zip(*turns, strict=True))
            yield cost(f"`ipjax {line} --plot`, warm cache", Timing(drawn), "without `--plot`", undrawn, 3)


def everyday(effort: Effort) -> Iterator[Row]:
    """Default settings, so a call may reuse the prior of an earlier one."""
    generator, repeats = np.random.default_rng(0), effort.repeats(15)
    for n in 30, effort.size(30_000, 300):
        samples = generator.normal(0.3, 1, (repeats + 1, n))
        timings = {
            "ttestBF": (f"Warm `ttest`, n = {n:,}", median_time(ipjax.ttest, samples)),
            "anovaBF": (
                f"Warm `anova`, 3 groups of {n // 3:,}",
                median_time(lambda y: ipjax.anova(*y.reshape(3, -1)), samples),
            ),
        }
        for function, (work, ours) in timings.items():
            yield _against_pingouin(work, ours, "ttest", [(sample, 0) for sample in samples], 0.5)
            yield _against_r(work, ours, function, n, min(repeats, 7))

    others = (
        (functools.partial(ipjax.variance_test, sigma0=1.0), generator.normal),
        (functools.partial(ipjax.cauchy_test, theta0=0.0), generator.standard_cauchy),
        (functools.partial(ipjax.exponential_test, theta0=1.0), generator.exponential),
    )
    for test, draw in others:
        ours = median_time(test, draw(size=(effort.repeats(3) + 1, 30)))
        yield Row(f"Warm `{test.func.__name__}`, n = 30", duration(ours.seconds))

    samples, problem = generator.normal(0.3, 1, (effort.size(10_000, 50), 30)), ipjax.problems.normal_mean(0.0)
    ours = from_scratch(ipjax.bayes_factor, problem, samples, repeats=effort.repeats(5), target_se=effort.se(0.005))
    t = [(sample.mean() / sample.std(ddof=1) * 30**0.5, 30) for sample in samples[:200]]
    work = "Each of 10,000 data sets in its own default box, se 0.005"
    yield _against_pingouin(work, ours.per(len(samples)), "bayesfactor_ttest", t, 0.1)
    yield from _wide_tables(effort)
    yield from _plots(effort)
