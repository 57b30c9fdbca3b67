"""The named tests against pingouin and R's BayesFactor. Their priors differ from ours, so only time is compared."""

import functools
import importlib.util
import shutil
import subprocess
from collections.abc import Iterator

import numpy as np

import ipjax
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
