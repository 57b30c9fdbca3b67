"""The three chains of the 2008 paper, section 3.5, which are random walks with no constraint."""

import jax
import numpy as np
import pandas as pd
from scipy import stats

import ipjax
from experiments.output import Output, panels, with_error

STEPS, CHAINS = 100, 1024
# A step is a sum of four independent terms. The log of |normal| has variance π²/8, and that of an exponential π²/6.
WALKS = {
    "Laplace, location": (ipjax.problems.normal_vs_laplace_location, "location", 1 + 2 + 2 + 1),
    "Laplace, scale": (ipjax.problems.normal_vs_laplace_scale, "scale", 2 * np.pi**2 / 8 + 2 * np.pi**2 / 6),
    "log-exponential": (ipjax.problems.normal_vs_log_exponential, "location", 2 + 2 * np.pi**2 / 6),
}


def run() -> Output:
    figure, row = panels(len(WALKS), sharey=True)
    lines = []
    for axes, (name, (problem, parameter, variance)) in zip(row, WALKS.items(), strict=True):
        with jax.enable_x64():  # the scale leaves the range of float32
            paths = ipjax.integral_priors(problem(), ipjax.Unconstrained()).trace(STEPS + 1, CHAINS).null[parameter]
        paths = np.log(paths) if parameter == "scale" else paths
        # Chains share some noise, but the steps are independent, so the errors come from the spread between steps.
        means, squares = np.diff(paths).mean(0), (np.diff(paths) ** 2).mean(0)
        lines.append((name, means.mean(), stats.sem(means), variance, squares.mean(), stats.sem(squares)))

        band = 2 * np.sqrt(variance * np.arange(STEPS + 1))
        axes.fill_between(range(STEPS + 1), -band, band, color="0.9", label="± 2 sd, in theory")
        axes.plot((paths - paths[:, :1])[:12].T, linewidth=0.8)
        axes.set(title=f"normal against {name}", xlabel="transition")
        axes.set_ylabel(f"change in {'log σ' if parameter == 'scale' else 'θ'}")
    row[0].legend(loc="upper left")

    numbers = pd.DataFrame(lines, columns=["against", "mean", "mean_se", "theory", "variance", "variance_se"])
    table = {
        "Normal against": numbers.against,
        "Mean step (theory: 0)": list(map(with_error, numbers["mean"], numbers.mean_se)),
        "Variance, theory": numbers.theory.map("{:.3f}".format),
        "Variance, ours": list(map(with_error, numbers.variance, numbers.variance_se)),
    }
    return Output(numbers, pd.DataFrame(table), figure)
