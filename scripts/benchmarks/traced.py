"""ipjax inside the user's own `jit`, `vmap` and `scan`, against its untraced calls."""

import functools
import statistics
from collections.abc import Callable, Iterator

import jax
import numpy as np

import ipjax
from benchmarks import processes
from benchmarks.cases import Case
from benchmarks.rows import Row, cost, duration, memory
from benchmarks.timing import Effort, Timing, fresh_keys, median_time

MEAN = ipjax.problems.normal_mean(0.0)


def _timed(call: Callable[[jax.Array], ipjax.Result], repeats: int) -> tuple[Timing, float]:
    """With a fresh key each time. The second value is the typical standard error."""
    errors = []

    def finished(key: jax.Array) -> ipjax.Result:
        result = jax.block_until_ready(call(key))
        errors.append(np.median(np.asarray(result.se)))
        return result

    timing = median_time(finished, [jax.random.key(seed) for seed in fresh_keys(repeats + 1)])
    return timing, float(statistics.mean(errors))


def _against(work: str, traced: Callable, name: str, untraced: Callable, most: float, repeats: int) -> Row:
    """The traced call's time is scaled by the ratio of the variances, to compare at equal standard error."""
    (ours, se), (baseline, baseline_se) = _timed(traced, repeats), _timed(untraced, repeats)
    return cost(
        f"{work} (se {se:.2g}, scaled to {baseline_se:.2g})",
        ours.per((baseline_se / se) ** 2),
        name,
        baseline.seconds,
        most,
    )


def _data_sets(effort: Effort) -> Iterator[Row]:
    samples, repeats = np.random.default_rng(0).normal(0.3, 1, (effort.size(2000, 200), 30)), effort.repeats(7)

    def one(y: np.ndarray, key: jax.Array, box: ipjax.Box | None = None) -> ipjax.Result:
        return ipjax.bayes_factor(MEAN, y, box, key=key, target_se=effort.se(0.002))

    for box, where in (None, "default boxes"), (ipjax.Box(6.0), "one box"):
        own, shared = (
            functools.partial(one, samples, box=box),
            jax.jit(jax.vmap(functools.partial(one, box=box), (0, None))),
        )
        work = f"`jit(vmap)` over 2,000 data sets in {where}, one key"
        yield _against(work, functools.partial(shared, samples), "ipjax's own batch", own, 5, repeats)

    few, each = samples[: effort.size(200, 4)], jax.jit(jax.vmap(one))

    def loop(key: jax.Array) -> ipjax.Result:
        keys = np.asarray(jax.random.key_data(jax.random.split(key, len(few))))
        results = [one(y, words) for y, words in zip(few, keys, strict=True)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)

    work = "`jit(vmap)` over 200 data sets, a key for each"
    yield _against(work, lambda key: each(few, jax.random.split(key, len(few))), "a loop", loop, 1.5, effort.repeats(3))


def _single_calls(effort: Effort) -> Iterator[Row]:
    for name in "normal_variance", "cauchy_location", "one_way_anova":
        problem, data, box = Case.of(name).arguments

        def one(data: object, key: jax.Array, problem: ipjax.Problem = problem, box: ipjax.Box = box) -> ipjax.Result:
            return ipjax.bayes_factor(problem, data, box, key=key, target_se=effort.se(0.002))

        traced, untraced = functools.partial(jax.jit(one), data), functools.partial(one, data)
        yield _against(f"A traced call, `{name}`", traced, "untraced", untraced, 2, effort.repeats(7))


def _transitions(effort: Effort) -> Iterator[Row]:
    (problem, data, box), chains, steps = Case.of("normal_variance").arguments, 1024, 64
    widths = box.b * np.geomspace(1, 4, effort.size(256, 2))

    @jax.jit
    @jax.vmap
    def sweep(b: jax.Array) -> jax.Array:
        return ipjax.bayes_factor(problem, data, ipjax.Box(b, box.center), chains=chains, steps=steps).log_bf10

    timing = median_time(lambda b: sweep(b).block_until_ready(), [widths] * 3)
    yield Row(
        "A transition, in `jit(vmap)` over 256 variance boxes", duration(timing.seconds / len(widths) / chains / steps)
    )

    @jax.jit
    @jax.vmap
    def walk(key: jax.Array) -> jax.Array:
        start = ipjax.chain.init(key, MEAN, ipjax.Box(5.0))
        keys = jax.random.split(key, steps)
        return jax.lax.scan(lambda state, key: ipjax.chain.step(key, state, MEAN, ipjax.Box(5.0)), start, keys)[1].x

    timing = median_time(lambda keys: walk(keys).block_until_ready(), [jax.random.split(jax.random.key(0), chains)] * 4)
    yield Row(
        "A transition, `chain.step` in the user's `scan`, `normal_mean`", duration(timing.seconds / chains / steps)
    )


def traced(effort: Effort) -> Iterator[Row]:
    yield from _data_sets(effort)
    yield from _single_calls(effort)
    yield from _transitions(effort)


def first_traced_calls(effort: Effort) -> Iterator[Row]:
    works = {"value": "", "b": ", `grad` in b", "data": ", `grad` in the data", "null": ", `grad` in the null value"}
    once, calls = Effort(quick=True), [("first_call",), *(("first_traced_call", name) for name in works)]
    # In turns, so that a change in the machine's load falls on all.
    turns = [[processes.cold(name, once, *rest).seconds for name, *rest in calls] for _ in range(effort.repeats(3))]
    untraced, *each = np.median(turns, axis=0)
    for work, seconds in zip(works.values(), each, strict=True):
        yield cost(f"The first traced call{work}", Timing(seconds), "the first untraced call", untraced, 3)


def largest_batch(effort: Effort) -> Iterator[Row]:
    child = processes.probe("data_sets", effort.size(10**7, 1000), effort.se(0.005), 1)
    yield Row("10,000,000 data sets at one box, se 0.005", duration(child.timing.seconds))
    yield memory("10,000,000 data sets", child.gigabytes, 2)
