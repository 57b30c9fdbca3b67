"""The remaining features, warm."""

import functools
import tempfile
from collections.abc import Iterator

import jax
import numpy as np
from jax.scipy import stats

import ipjax
from benchmarks.cases import Case
from benchmarks.rows import Row, duration
from benchmarks.timing import Effort, from_scratch, median_time


def _own_pairs() -> dict[str, object]:
    def density(located: bool) -> object:
        def apply(function: object) -> object:
            return lambda x, theta: function(x, theta.get("mu", 0.0), theta["sigma"])

        ranges = {"mu": (None, None)} if located else {}
        return ipjax.model_from_density(
            apply(stats.norm.logpdf),
            apply(stats.norm.cdf),
            lambda theta: -jax.numpy.log(theta["sigma"]),
            ranges | {"sigma": (0, None)},
        )

    family = ipjax.model_from_family("t4", location=0.0), ipjax.model_from_family("t4")
    return {
        "a family (Student's t)": ipjax.problems.pair(*family),
        "a density with two parameters": ipjax.problems.pair(density(False), density(True), center=0.0),
    }


def features(effort: Effort) -> Iterator[Row]:
    mean, groups = Case.of("normal_mean"), Case.of("two_sample_greater").data
    problem, data, box = mean.arguments
    priors = ipjax.integral_priors(problem, box)
    generator = np.random.default_rng(0)
    lifetimes = generator.gamma(2.0, size=200)
    calls = {
        "`sensitivity.report`": functools.partial(ipjax.sensitivity.report, problem, data),
        "`sensitivity.extremes`": functools.partial(ipjax.sensitivity.extremes, problem, data, (3, 300)),
        "`design_analysis`, three sizes": functools.partial(ipjax.design_analysis, problem, 0.5, [20, 50, 100]),
        "`posterior`": functools.partial(ipjax.posterior, problem, data),
        "`integral_priors`": functools.partial(ipjax.integral_priors, problem, box),
        "`compare_families`": functools.partial(ipjax.compare_families, data, "normal", "Laplace"),
        "`compare_families`, Poisson and negative binomial, 1,000 counts": functools.partial(
            ipjax.compare_families, generator.negative_binomial(5, 0.5, 1000), "Poisson", "negative binomial"
        ),
        "`compare_families`, a table of five, 200 lifetimes, censored": functools.partial(
            ipjax.compare_families,
            np.minimum(lifetimes, 3),
            ["exponential", "gamma", "Weibull", "log-normal", "log-logistic"],
            censored=lifetimes > 3,
        ),
        "`equal_variance_test`, se 0.005": functools.partial(ipjax.equal_variance_test, *groups, target_se=0.005),
        "`ttest(equal_var=False)`, se 0.005": functools.partial(ipjax.ttest, *groups, equal_var=False, target_se=0.005),
    }
    for name, own in _own_pairs().items():
        calls[f"Your own model, from {name}, se 0.02"] = functools.partial(
            ipjax.bayes_factor, own, data, target_se=0.02
        )
    for work, call in calls.items():
        yield Row(work, duration(from_scratch(call, repeats=effort.repeats(3)).seconds))

    jitted = jax.jit(jax.value_and_grad(lambda b: ipjax.bayes_factor(problem, data, ipjax.Box(b)).log_bf10))
    yield Row(
        "`jit` of `value_and_grad`", duration(median_time(lambda b: float(jitted(b)[1]), [5.0, 6.0, 7.0, 8.0]).seconds)
    )
    with tempfile.TemporaryDirectory() as folder:
        timing = median_time(lambda path: (priors.save(path), ipjax.load_priors(path)), [f"{folder}/priors.npz"] * 4)
    yield Row("Saving and loading priors", duration(timing.seconds))
