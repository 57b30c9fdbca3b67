"""Figure 4: BF01 for one-way ANOVA with three groups of ten, as the third mean leaves the other two."""

import numpy as np

import ipjax
from experiments.output import Output, panels, tidy

THIRD_MEANS = np.array([-2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2])
VARIANCES = 0.9, 1.3, 1.2


def groups(third_mean: float | np.ndarray) -> list[ipjax.Summary]:
    means = 0.0, 0.0, third_mean
    return [ipjax.Summary(10, mean, variance**0.5) for mean, variance in zip(means, VARIANCES, strict=True)]


def run() -> Output:
    problem, box = ipjax.problems.one_way_anova(3), ipjax.Box(10.0, 0.0)
    result = ipjax.bayes_factor(problem, groups(THIRD_MEANS), box, target_se=0.005)
    figure, axes = panels()
    axes.plot(THIRD_MEANS, result.bf01, "o-")
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set(xlabel="mean of the third group", ylabel="BF01, for equal means")
    numbers = tidy(third_mean=THIRD_MEANS, ours=result.bf01, se=result.bf01 * result.se, reliable=result.reliable)
    return Output(numbers, figure=figure)
