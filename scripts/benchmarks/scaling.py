"""Ten times the work, and data of a new length."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import ipjax
from benchmarks.cases import Case
from benchmarks.rows import Row, cost, verdict
from benchmarks.timing import Effort, from_scratch

SUFFICIENT = "normal_mean", "normal_variance", "one_way_anova", "exponential_mean", "normal_mean_known_variance"


@contextlib.contextmanager
def _compilations() -> Iterator[list[str]]:
    """The event also fires when a program comes from the cache on disk."""
    seen = []

    def listen(event: str, _seconds: float, **_: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        jax.jit(lambda x: x + 1)(0.0)
        if not seen:
            raise RuntimeError("this version of JAX reports compilations under another name")
        seen.clear()
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def scaling(effort: Effort) -> Iterator[Row]:
    generator, unit, accuracy = np.random.default_rng(0), effort.size(100, 1), {"target_se": effort.se(0.005)}
    mean, variance, cauchy = map(Case.of, ("normal_mean", "normal_variance", "cauchy_location"))

    def boxes(case: Case, count: int) -> tuple:
        return case.problem, case.data, ipjax.Box(case.box["b"] * np.geomspace(1, 4, count))

    steps = effort.size(256, 32)
    # Each takes a size, and gives the arguments and keywords of the call.
    calls = (
        ("chains", 16384, lambda size: (mean.arguments, {"chains": size, "steps": steps})),
        ("steps", steps, lambda size: (mean.arguments, {"chains": 16384, "steps": size})),
        ("boxes, `normal_mean`", 10 * unit, lambda size: (boxes(mean, size), accuracy)),
        ("boxes, `normal_variance`", unit, lambda size: (boxes(variance, size), accuracy)),
        ("data sets", 100 * unit, lambda size: ((mean.problem, generator.normal(0.3, 1, (size, 30))), accuracy)),
        ("observations", 10_000 * unit, lambda size: ((mean.problem, generator.normal(0, 1, size)), accuracy)),
        ("Cauchy observations", 100, lambda size: ((cauchy.problem, generator.standard_cauchy(size)), accuracy)),
    )
    for name, size, call in calls:
        small, large = (
            from_scratch(ipjax.bayes_factor, *arguments, repeats=effort.repeats(3), **keywords)
            for arguments, keywords in map(call, (size, 10 * size))
        )
        yield cost(f"{10 * size:,} {name}", large, f"{size:,}", small.seconds, 11)

    for name in SUFFICIENT:
        first, *others = (Case.of(name, n) for n in (30, 33, 300, 3000))
        ipjax.bayes_factor(first.problem, first.data)
        with _compilations() as seen:
            for case in others:
                ipjax.bayes_factor(case.problem, case.data)
        yield Row(f"Three new lengths, `{name}`", f"{len(seen)} compilations", target="0", verdict=verdict(not seen))
