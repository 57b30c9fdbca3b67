"""Table 1: BF10 for an exponential mean below 1 against one above it, under integral priors and Moreno's."""

import numpy as np

import ipjax
from experiments.output import Output, side_by_side, tidy

SIZES = np.array([5, 10, 15, 20, 50])[:, None]
MEANS = np.array([0.1, 0.6, 1.4, 1.9])
PRINTED = [
    [0.002, 0.205, 1.596, 5.64],
    [0.000, 0.089, 2.320, 21.74],
    [0.000, 0.045, 3.326, 81.91],
    [0.000, 0.024, 4.720, 306.8],
    [0.000, 0.001, 35.34, 813537],
]
PRINTED_MORENO = [
    [0.000, 0.241, 4.370, 20.22],
    [0.000, 0.098, 7.676, 98.06],
    [0.000, 0.046, 12.360, 422.28],
    [0.000, 0.023, 19.08, 1735.1],
    [0.000, 0.001, 187.09, 6040420],
]


def as_printed(value: float) -> str:
    return f"{value:.3f}" if value < 5 else f"{value:.7g}"


def run() -> Output:
    data = ipjax.Summary(SIZES, MEANS)
    result = ipjax.bayes_factor(ipjax.problems.exponential_mean(1.0), data, target_se=0.002)
    numbers = tidy(
        n=SIZES,
        mean=MEANS,
        printed=PRINTED,
        ours=result.bf10,
        se=result.bf10 * result.se,
        printed_moreno=PRINTED_MORENO,
        moreno=np.exp(ipjax.comparators.moreno_exponential(data)),
        reliable=result.reliable,
    )
    table = side_by_side(numbers, ["n"], "mean", as_printed)
    table.insert(0, "Priors", "integral")
    for n, rows in numbers.groupby("n"):
        cells = (f"{as_printed(row.printed_moreno)} / {row.moreno:.6g}" for row in rows.itertuples())
        table.loc[len(table)] = ["Moreno", n, *cells]
    return Output(numbers, table)
