"""Problems with data, and what the compiled chain needs for them."""

import statistics
from typing import Any, NamedTuple

import compiled_chains
import numpy as np

import ipjax
from benchmarks.timing import Effort

_PROBLEMS = {
    "normal_mean_greater": lambda: ipjax.problems.normal_mean(0.0, "greater"),
    "normal_mean_direction": lambda: ipjax.problems.normal_mean(0.0, "directional"),
    "two_sample_greater": lambda: ipjax.problems.two_sample_means("greater"),
    "one_way_anova": lambda: ipjax.problems.one_way_anova(3),
}
_GROUPS = {"one_way_anova": 3, "two_sample_greater": 2}


class Case(NamedTuple):
    name: str  # as in `compiled_chains.PROBLEMS`
    data: Any
    box: dict[str, float]  # empty for no constraint

    @staticmethod
    def of(name: str, n: int = 30) -> "Case":
        """Simulated data with a moderate effect, n values in all. Any box has b = 5 s, about the default centre."""
        generator, chain = np.random.default_rng(n), compiled_chains.PROBLEMS[name]
        values = generator.normal(0.3, 1.1, n)
        if name == "cauchy_location":
            values = 0.3 + generator.standard_cauchy(n)
        if name == "exponential_mean":
            values = generator.exponential(1.1, n)
        data = values
        if name in _GROUPS:
            data = [group - 0.3 * index for index, group in enumerate(np.split(values, _GROUPS[name]))]
            values = np.concatenate(data)
        fixed = chain.location_argument or name == "normal_vs_laplace_scale"
        s = values.std(ddof=1)
        box = {"b": 5 * s, "center": 0.0 if fixed else values.mean()} | ({"floor": s / 20} if chain.needs_floor else {})
        return Case(name, data, box if chain.needs_box else {})

    @property
    def problem(self) -> Any:
        return (_PROBLEMS.get(self.name) or getattr(ipjax.problems, self.name))()

    @property
    def arguments(self) -> tuple:
        """For `ipjax.bayes_factor`."""
        kind = ipjax.SpreadBox if "floor" in self.box else ipjax.Box if self.box else ipjax.Unconstrained
        return self.problem, self.data, kind(**self.box)

    def _compiled(self, runs: int, transitions: int) -> list[compiled_chains.Estimate]:
        return [
            compiled_chains.run(self.name, self.data, **self.box, transitions=transitions, seed=seed)
            for seed in range(runs)
        ]

    def compiled_transition(self, effort: Effort) -> float:
        """Seconds for one transition of the compiled chain."""
        return _transition_seconds(self._compiled(effort.repeats(5), effort.size(500_000, 10_000)))

    def compiled_time_to(self, se: float, effort: Effort) -> float:
        """Extrapolated. The 800 batch means give the variance per transition to about 5%."""
        runs = self._compiled(effort.repeats(8), effort.size(1_000_000, 10_000))
        return statistics.mean(run.se**2 * run.transitions for run in runs) / se**2 * _transition_seconds(runs)


def _transition_seconds(runs: list[compiled_chains.Estimate]) -> float:
    return statistics.median(run.seconds / run.transitions for run in runs)
