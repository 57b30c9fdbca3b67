"""The exponential test's two priors, which Figures 1 and 2 draw in the same way."""

import numpy as np

import ipjax
from experiments.output import Output, panels, tidy


def exponential_prior(model: str, edges: np.ndarray) -> Output:
    marginal = ipjax.integral_priors(ipjax.problems.exponential_mean(1.0)).marginal(model, "theta", edges)
    shown = marginal.density @ np.diff(edges)
    figure, axes = panels()
    axes.stairs(marginal.density, edges, fill=True, alpha=0.6, label=f"integral ({shown:.0%} of its mass)")
    axes.plot(edges, 2 / (1 + edges) ** 2, "C3", label="Moreno")
    axes.set(xlabel="mean θ", ylabel="density", title=f"Prior under the {model}", xlim=edges[[0, -1]])
    axes.legend()
    return Output(tidy(theta=marginal.x, density=marginal.density, se=marginal.se), figure=figure)
