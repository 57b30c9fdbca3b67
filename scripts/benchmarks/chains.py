"""One Bayes factor against the compiled scalar chain: the time of a transition, and the time to an accuracy."""

import statistics
from collections.abc import Iterator

import jax
import plain_jax

import ipjax
from benchmarks.cases import Case
from benchmarks.rows import Row, speedup
from benchmarks.timing import Effort, Timing, from_scratch

ACCURACY_TARGETS = (
    ("normal_mean", 10, 100),
    ("normal_mean", 100, 1000),
    ("normal_variance", 30, 300),
    ("cauchy_location", 30, 300),
    ("one_way_anova", 30, 3000),
)


def _chains() -> int:
    return 16384 if jax.default_backend() == "cpu" else 2**20


def _transition(case: Case, effort: Effort) -> Timing:
    """The whole call is timed, with its checks and its integration. A pilot keeps a slow problem's calls short."""

    def timed(steps: int, repeats: int) -> Timing:
        return from_scratch(ipjax.bayes_factor, *case.arguments, repeats=repeats, chains=_chains(), steps=steps)

    steps = 32
    timing = timed(steps, 1)
    if timing.seconds < 0.5 and not effort.quick:
        steps *= min(int(1 / timing.seconds), 32)
        timing = timed(steps, 3)
    return timing.per(_chains() * steps)


def _label(name: str, timing: Timing) -> str:
    return f"A transition, `{name}` ({1 / timing.seconds:.2g} a second)"


def _against_compiled(effort: Effort, *names: str, least: float | None = 2) -> Iterator[Row]:
    for case in map(Case.of, names):
        ours = _transition(case, effort)
        yield speedup(_label(case.name, ours), ours, "compiled chain", case.compiled_transition(effort), least)


def throughput(effort: Effort) -> Iterator[Row]:
    """The problems of the 2013 paper."""
    case, on_cpu = Case.of("normal_mean"), jax.default_backend() == "cpu"
    chains = 256 if on_cpu else _chains()
    work = {"chains": chains, "transitions": chains * effort.size(2000 if on_cpu else 200, 10)}
    runs = [plain_jax.run(case.name, case.data, **case.box, **work, seed=seed) for seed in range(effort.repeats(3))]
    ours, plain = _transition(case, effort), statistics.median(run.seconds / run.transitions for run in runs)
    yield speedup(_label(case.name, ours), ours, "plain JAX", plain, 20)
    yield speedup(_label(case.name, ours), ours, "compiled chain", case.compiled_transition(effort), 2)
    yield from _against_compiled(effort, "normal_variance", "cauchy_location", "one_way_anova", "exponential_mean")


def throughput_2008(effort: Effort) -> Iterator[Row]:
    """These have exact answers, and so no target, but fixing the work runs their chains."""
    pairs = "laplace_location", "log_exponential", "laplace_scale", "laplace_location_scale"
    names = "normal_mean_known_variance", *(f"normal_vs_{pair}" for pair in pairs)
    yield from _against_compiled(effort, *names, least=None)


def throughput_sided(effort: Effort) -> Iterator[Row]:
    yield from _against_compiled(effort, "normal_mean_greater", "normal_mean_direction", "two_sample_greater")


def accuracy(effort: Effort) -> Iterator[Row]:
    se = effort.se(0.002)
    for name, n, least in ACCURACY_TARGETS:
        case = Case.of(name, n)
        ours = from_scratch(ipjax.bayes_factor, *case.arguments, repeats=effort.repeats(7), target_se=se)
        yield speedup(
            f"To se 0.002, `{name}`, n = {n}", ours, "compiled chain", case.compiled_time_to(se, effort), least
        )
