"""How the Bayes factor depends on the half-width b, for one data set of each of the four constrained problems."""

import numpy as np
import pandas as pd

import ipjax
from experiments import figure_4, table_4
from experiments.output import Output, panels, tidy, with_error

MULTIPLES = 2.0 ** (np.arange(-2, 7) / 3)  # of the default half-width
CASES = {
    "normal mean": (ipjax.problems.normal_mean(0.0), ipjax.Summary(10, 0.6, (0.64 * 10 / 9) ** 0.5)),
    "normal variance": (ipjax.problems.normal_variance(1.0), ipjax.Summary(10, 0.0, 1.2)),
    "Cauchy location": (ipjax.problems.cauchy_location(0.0), table_4.sample(1.0)),
    "one-way ANOVA": (ipjax.problems.one_way_anova(3), figure_4.groups(1.0)),
}


def run() -> Output:
    figure, grid = panels(len(CASES), 2, sharex="col")
    parts, lines = [], []
    for (top, bottom), (name, (problem, data)) in zip(grid.T, CASES.items(), strict=True):
        default = ipjax.bayes_factor(problem, data, target_se=0.02).constraint.b
        b = default * MULTIPLES
        sweep = ipjax.sensitivity.derivative(problem, data, ipjax.Box(b), target_se=0.01)
        curves = (top, sweep.log_bf10, sweep.se), (bottom, sweep.dlog_bf10_dlog_b, sweep.derivative_se)
        for axes, values, se in curves:
            axes.plot(b, values)
            axes.fill_between(b, values - 2 * se, values + 2 * se, alpha=0.3)
            axes.axvline(default, color="grey", linestyle=":")
        top.set(title=name, xscale="log")
        ticks = default * np.array([1, 2, 4])
        bottom.set(xlabel="half-width b", xticks=ticks, xticklabels=[f"{tick:.3g}" for tick in ticks])
        bottom.minorticks_off()
        bottom.axhline(0, color="grey", linewidth=0.8)

        slope = {"slope": sweep.dlog_bf10_dlog_b, "slope_se": sweep.derivative_se}
        parts.append(tidy(problem=name, b=b, log_bf10=sweep.log_bf10, se=sweep.se, **slope, reliable=sweep.reliable))
        at = sweep[MULTIPLES.searchsorted(1)]
        at_default = with_error(at.log_bf10, at.se), with_error(at.dlog_bf10_dlog_b, at.derivative_se)
        lines.append((name, f"{default:.3g}", *at_default, f"{sweep.bf10.min():.3g} to {sweep.bf10.max():.3g}"))
    grid[0, 0].set_ylabel("log BF10")
    grid[1, 0].set_ylabel("d log BF10 / d log b")
    columns = ["Problem", "Default b", "log BF10 there", "d log BF10 / d log b there", "BF10 over the range"]
    return Output(pd.concat(parts), pd.DataFrame(lines, columns=columns), figure)
