"""The normal-mean Bayes factor as n grows, under each hypothesis, with each data set in its own default box."""

import pandas as pd

import ipjax
from experiments.output import Output, panels

SIZES = 10, 30, 100, 300, 1000, 10_000
EFFECTS = 0.0, 0.3  # the true mean, in standard deviations
SIMULATIONS = 100_000  # for each size and effect


def run() -> Output:
    figure, pair = panels(len(EFFECTS))
    parts = []
    for axes, effect in zip(pair, EFFECTS, strict=True):
        study = ipjax.design_analysis(ipjax.problems.normal_mean(0.0), effect, SIZES, simulations=SIMULATIONS)
        rows = study.to_frame().assign(effect=effect)
        parts.append(rows)
        axes.plot(rows.n, rows.log_bf10_median, "o-", label="median")
        axes.fill_between(rows.n, rows.log_bf10_q05, rows.log_bf10_q95, alpha=0.3, label="5% to 95%")
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(xscale="log", xlabel="n", ylabel="log BF10", title=f"true mean {effect:g} σ")
    pair[1].set_yscale("symlog", linthresh=3)
    pair[1].legend(loc="upper left")

    numbers = pd.concat(parts)
    table = {
        "True mean / σ": numbers.effect,
        "n": numbers.n,
        "Median log BF10": numbers.log_bf10_median.map("{:.2f}".format),
        "Decisive": numbers.decisive.map("{:.4f}".format),
        "Misleading": numbers.misleading.map("{:.4f}".format),
    }
    return Output(numbers, pd.DataFrame(table), figure)
