"""Two-parameter models from a user's densities. `python -m benchmarks.own_models NAME` times a first call."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator

import density_models
import jax

import ipjax
from benchmarks.processes import launch
from benchmarks.rows import Row, cost, duration, verdict
from benchmarks.timing import Effort, Timing, from_scratch

_PAIRS = {
    "gamma against log-normal": (density_models.gamma_against_log_normal, density_models.HOURS),
    "Poisson against negative binomial": (density_models.poisson_against_negative_binomial, density_models.COUNTS),
}


def _first_call(name: str) -> Timing:
    """It includes making the models. A reliable result has a standard error of at most 0.02."""
    started = time.perf_counter()
    if name in _PAIRS:
        build, data = _PAIRS[name]
        result = ipjax.bayes_factor(build(), data)
    else:
        result = ipjax.ttest(density_models.HOURS)
    return Timing(time.perf_counter() - started, bool(result.reliable))


def _in_new_process(name: str) -> Timing:
    with tempfile.TemporaryDirectory() as empty:
        return launch(sys.executable, "-m", "benchmarks.own_models", name, cache=empty).timing


def own_models(effort: Effort) -> Iterator[Row]:
    baseline = _in_new_process("ttest").seconds
    for name, (build, data) in _PAIRS.items():
        work = f"{name}, from densities, 12 values"
        yield cost(f"The first call: {work}", _in_new_process(name), "the first `ttest`", baseline, 10)
        warm = from_scratch(ipjax.bayes_factor, build(), data, repeats=effort.repeats(3))
        yield Row(f"Default effort: {work}", duration(warm.seconds), target="se ≤ 0.02", verdict=verdict(warm.sound))


if __name__ == "__main__":
    jax.devices()
    print(json.dumps(_first_call(sys.argv[1])))
