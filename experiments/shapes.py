"""Whether the shape of the set matters: the four constrained problems in a box, a ball and a diamond, over b."""

import numpy as np
import pandas as pd

import ipjax
from experiments.output import Output, panels, tidy, with_error
from experiments.sensitivity import CASES

MULTIPLES = 2.0 ** (np.arange(-1, 5) / 2)  # of the default half-width
TARGET_SE = {"one-way ANOVA": 0.01, "Cauchy location": 0.005}  # these cost most in a diamond


def run() -> Output:
    figure, grid = panels(2, 2)
    parts, lines = [], []
    for axes, (name, (problem, data)) in zip(grid.flat, CASES.items(), strict=True):
        default = ipjax.bayes_factor(problem, data, target_se=0.02).constraint.b
        b = default * MULTIPLES
        diamond = ipjax.Region(lambda z: abs(z).sum() <= 1, b)
        sets = {"box": ipjax.Box(b), "ball": ipjax.Ball(b), "diamond": diamond}
        found = ipjax.bayes_factor(problem, data, sets, target_se=TARGET_SE.get(name, 0.003))
        for shape, marker in zip(sets, "soD", strict=True):
            values, se = found[shape].log_bf10, found[shape].se
            axes.plot(b, values, marker=marker, markersize=4, label=shape)
            axes.fill_between(b, values - 2 * se, values + 2 * se, alpha=0.3)
        axes.axvline(default, color="grey", linestyle=":")
        ticks = default * np.array([1, 2, 4])
        axes.set(title=name, xscale="log", xlabel="b", ylabel="log BF10")
        axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        axes.minorticks_off()

        numbers = found.columns()
        parts.append(tidy(problem=name, **{key: numbers[key] for key in ("set", "b", "log_bf10", "se", "reliable")}))
        at_default = found[:, MULTIPLES.searchsorted(1)]
        lines.append((name, f"{default:.3g}", *map(with_error, at_default.log_bf10, at_default.se)))
    grid[0, 0].legend()
    return Output(pd.concat(parts), pd.DataFrame(lines, columns=["Problem", "b", "Box", "Ball", "Diamond"]), figure)
