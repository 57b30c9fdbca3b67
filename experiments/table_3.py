"""Table 3: the probability that a normal standard deviation is above 1, in boxes of 5 s and 10 s."""

import numpy as np

import ipjax
from experiments.output import Output, probability_se, side_by_side, tidy

SIZES = np.array([10, 20, 40])[:, None, None]
SDS = np.array([1.1, 1.2, 1.3])[:, None]
WIDTHS = np.array([5, 10])
PRINTED = [
    [[0.50, 0.49], [0.62, 0.63], [0.74, 0.75]],
    [[0.51, 0.52], [0.72, 0.73], [0.88, 0.88]],
    [[0.59, 0.59], [0.86, 0.86], [0.98, 0.97]],
]


def run() -> Output:
    data, boxes = ipjax.Summary(SIZES, 0.0, SDS), ipjax.Box(WIDTHS * SDS, 0.0)
    result = ipjax.bayes_factor(ipjax.problems.normal_variance(1.0), data, boxes, target_se=0.004)
    ours, se = 1 - result.prob_null(), probability_se(result)
    numbers = tidy(n=SIZES, s=SDS, **{"b / s": WIDTHS}, printed=PRINTED, ours=ours, se=se, reliable=result.reliable)
    return Output(numbers, side_by_side(numbers, ["n", "s"], "b / s", "{:.2f}".format))
