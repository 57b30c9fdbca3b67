"""Why the box is needed: without it the normal-mean chain escapes, and the paper's estimate depends on the key."""

import warnings

import jax
import numpy as np
import pandas as pd

import ipjax
from experiments.output import Output, panels, tidy

DATA = ipjax.Summary(10, 0.6, (0.64 * 10 / 9) ** 0.5)  # the row (1, 0.6) of Table 2
CONSTRAINTS = {"no constraint": ipjax.Unconstrained(), "b = 10": ipjax.Box(10.0)}
KEYS = 20
CHAINS, STEPS = 512, 200  # about the paper's 100,000 transitions, in chains short enough not to overflow


def run() -> Output:
    problem, parts = ipjax.problems.normal_mean(0.0), []
    figure, (left, right) = panels(2)
    for colour, (name, constraint) in zip(("C3", "C0"), CONSTRAINTS.items(), strict=True):
        with jax.enable_x64(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ipjax.UnreliableWarning)  # the failure is the point
            work = {"estimator": "ergodic", "chains": CHAINS, "steps": STEPS}
            sigma = ipjax.integral_priors(problem, constraint, **work).trace(STEPS, 8).null["sigma"]
            results = [ipjax.bayes_factor(problem, DATA, constraint, key=key, **work) for key in range(KEYS)]
        prob_null = [result.prob_null() for result in results]
        settled = [result.why_not_recurrent is None and result.diagnostics.settled for result in results]
        parts.append(tidy(constraint=name, key=range(KEYS), prob_null=prob_null, settled=settled))
        left.plot(np.log10(sigma).T, colour, linewidth=0.7)
        right.plot(prob_null, colour + "o", label=name)
    left.set(xlabel="transition", ylabel="log₁₀ σ under the null")
    right.set(xlabel="key", ylabel="P(H0 | data)", ylim=(-0.05, 1.05), xticks=range(0, KEYS, 5))
    figure.legend(loc="outside upper center", ncols=2)

    numbers = pd.concat(parts)
    table = [
        (name, f"{rows.prob_null.min():.3f} to {rows.prob_null.max():.3f}", f"{(~rows.settled).sum()} of {KEYS}")
        for name, rows in numbers.groupby("constraint", sort=False)
    ]
    return Output(
        numbers, pd.DataFrame(table, columns=["Constraint", "P(H0) over keys", "Reported as not settling"]), figure
    )
