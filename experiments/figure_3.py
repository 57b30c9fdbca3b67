"""Figure 3: the probability that a normal sd is above 1, under integral and empirical expected posterior priors."""

import numpy as np

import ipjax
from experiments.output import Output, panels, probability_se, tidy

SIZES = np.array([10, 20])[:, None]
SDS = np.linspace(0.6, 1.5, 19)


def empirical(n: int) -> np.ndarray:
    """These priors depend on the observations, so each point has its own sample, rescaled to a mean of 0 and its sd."""
    z = np.random.default_rng(n).standard_normal((len(SDS), n))
    samples = (z - z.mean(1, keepdims=True)) * (SDS / z.std(1, ddof=1))[:, None]
    return 1 / (1 + np.exp(-ipjax.comparators.empirical_expected_posterior_variance(samples).log_bf10))


def run() -> Output:
    data, boxes = ipjax.Summary(SIZES, 0.0, SDS), ipjax.Box(5 * SDS, 0.0)
    result = ipjax.bayes_factor(ipjax.problems.normal_variance(1.0), data, boxes, target_se=0.01)
    numbers = tidy(
        n=SIZES,
        s=SDS,
        ours=1 - result.prob_null(),
        se=probability_se(result),
        empirical=[empirical(n) for n in SIZES.ravel()],
        reliable=result.reliable,
    )
    figure, pair = panels(2, sharey=True)
    for axes, (n, rows) in zip(pair, numbers.groupby("n"), strict=True):
        axes.plot(rows.s, rows.empirical, "C3", label="empirical expected posterior")
        axes.plot(rows.s, rows.ours, "C0--", label="integral")
        axes.set(xlabel="sample standard deviation s", title=f"n = {n}", ylim=(0, 1))
    pair[0].set_ylabel("P(σ > 1 | data)")
    pair[0].legend(loc="upper left")
    return Output(numbers, figure=figure)
