"""Work that runs in a process of its own: `python -m benchmarks.probes NAME JSON_ARGUMENTS` prints its timing."""

import json
import sys
import time

import jax
import numpy as np
import plain_jax

import ipjax
from benchmarks.timing import Timing, from_scratch

SAMPLE = np.random.default_rng(0).normal(0.3, 1, 30)


def first_call(**keywords: int) -> Timing:
    started = time.perf_counter()
    result = ipjax.bayes_factor(ipjax.problems.normal_mean(0.0), SAMPLE, **keywords)
    return Timing(time.perf_counter() - started, bool(result.reliable and np.isfinite(result.deviations).all()))


def first_traced_call(changing: str) -> Timing:
    """The data are traced, and so is what the gradient is taken in."""

    def value(data: jax.Array, null: jax.Array, b: jax.Array) -> jax.Array:
        problem = ipjax.problems.normal_mean(null if changing == "null" else 0.0)
        return ipjax.bayes_factor(problem, data, ipjax.Box(b) if changing == "b" else None).log_bf10

    function = value if changing == "value" else jax.grad(value, ("data", "null", "b").index(changing))
    started = time.perf_counter()
    found = np.asarray(jax.jit(function)(SAMPLE, 0.0, 5.0))
    return Timing(time.perf_counter() - started, bool(np.isfinite(found).all()))


def plain_compilation() -> Timing:
    """The first run, less a second one that compiles nothing."""
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        plain_jax.run("normal_mean", SAMPLE, b=5.0, transitions=256)
        seconds.append(time.perf_counter() - started)
    return Timing(seconds[0] - seconds[1])


def chain(chains: int, steps: int) -> Timing:
    return first_call(chains=chains, steps=steps)


def data_sets(count: int, se: float, repeats: int) -> Timing:
    generator, n = np.random.default_rng(0), 100
    data = ipjax.Summary(n, generator.normal(0.2, n**-0.5, count), np.sqrt(generator.chisquare(n - 1, count) / (n - 1)))
    problem = ipjax.problems.normal_mean(0.0)
    return from_scratch(ipjax.bayes_factor, problem, data, ipjax.Box(5.0), repeats=repeats, target_se=se)


if __name__ == "__main__":
    jax.devices()  # starting the backend is no part of any probe
    probes = {probe.__name__: probe for probe in (first_call, first_traced_call, plain_compilation, chain, data_sets)}
    print(json.dumps(probes[sys.argv[1]](*json.loads(sys.argv[2]))))
