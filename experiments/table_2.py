"""Table 2: the probability that a normal mean is 0, from ten values, in four boxes and under intrinsic priors."""

import numpy as np

import ipjax
from experiments.output import Output, probability_se, side_by_side, tidy

N = 10
HALF_WIDTHS = np.array([10.0, 25.0, 50.0, 100.0])
# The mean square, the mean, a value for each box, and the intrinsic one. The row (1, 1) is constant data, and left out.
PRINTED = np.array(
    [
        [1, 0.0, 0.814, 0.809, 0.817, 0.812, 0.789],
        [1, 0.2, 0.786, 0.782, 0.788, 0.785, 0.757],
        [1, 0.4, 0.675, 0.672, 0.677, 0.676, 0.635],
        [1, 0.6, 0.395, 0.398, 0.397, 0.401, 0.351],
        [1, 0.8, 0.058, 0.058, 0.056, 0.058, 0.049],
        [10, 0.0, 0.828, 0.820, 0.810, 0.809, 0.789],
        [10, 0.2, 0.826, 0.816, 0.807, 0.806, 0.786],
        [10, 0.4, 0.818, 0.808, 0.798, 0.798, 0.777],
        [10, 0.6, 0.804, 0.793, 0.783, 0.784, 0.761],
        [10, 0.8, 0.783, 0.770, 0.761, 0.762, 0.736],
        [10, 1.0, 0.752, 0.737, 0.728, 0.731, 0.701],
        [50, 0.0, 0.806, 0.826, 0.814, 0.807, 0.789],
        [50, 0.2, 0.806, 0.826, 0.813, 0.806, 0.788],
        [50, 0.4, 0.804, 0.825, 0.811, 0.804, 0.786],
        [50, 0.6, 0.802, 0.822, 0.809, 0.801, 0.783],
        [50, 0.8, 0.798, 0.819, 0.805, 0.797, 0.779],
        [50, 1.0, 0.793, 0.814, 0.799, 0.792, 0.774],
    ]
)


def run() -> Output:
    mean_square, mean = PRINTED[:, :1], PRINTED[:, 1:2]
    data = ipjax.Summary(N, mean, np.sqrt((mean_square - mean**2) * N / (N - 1)))
    result = ipjax.bayes_factor(ipjax.problems.normal_mean(0.0), data, ipjax.Box(HALF_WIDTHS), target_se=0.002)
    intrinsic = 1 / (1 + np.exp(ipjax.comparators.intrinsic_normal_mean(data)))
    numbers = tidy(
        mean_square=mean_square,
        mean=mean,
        b=HALF_WIDTHS,
        printed=PRINTED[:, 2:-1],
        ours=result.prob_null(),
        se=probability_se(result),
        printed_intrinsic=PRINTED[:, -1:],
        intrinsic=intrinsic,
        reliable=result.reliable,
    )
    table = side_by_side(numbers, ["mean_square", "mean"], "b", "{:.3f}".format).rename(
        columns={"mean_square": "mean square"}
    )
    table["intrinsic"] = list(map("{:.3f} / {:.4f}".format, PRINTED[:, -1], intrinsic.ravel()))
    return Output(numbers, table)
