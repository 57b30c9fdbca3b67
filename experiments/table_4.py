"""Table 4: BF01 for a Cauchy location of 0, for three samples of twenty in three boxes.

The paper's samples were not published. Evenly spaced quantiles of the same laws stand in, so no seed is chosen.
"""

import numpy as np

import ipjax
from experiments.output import Output, side_by_side, tidy

N, SCALE = 20, 2.0
LOCATIONS = np.array([3.0, 1.0, 0.0])[:, None]
HALF_WIDTHS = np.array([30.0, 80.0, 150.0])
PRINTED = [[0.0192, 0.0197, 0.0200], [0.5346, 0.5649, 0.5625], [1.8986, 1.9103, 1.9663]]


def sample(location: float | np.ndarray) -> np.ndarray:
    return location + SCALE * np.tan(np.pi * ((np.arange(N) + 0.5) / N - 0.5))


def run() -> Output:
    data = sample(LOCATIONS[..., None])
    result = ipjax.bayes_factor(ipjax.problems.cauchy_location(0.0), data, ipjax.Box(HALF_WIDTHS), target_se=0.003)
    ours, se = result.bf01, result.bf01 * result.se
    numbers = tidy(location=LOCATIONS, b=HALF_WIDTHS, printed=PRINTED, ours=ours, se=se, reliable=result.reliable)
    return Output(numbers, side_by_side(numbers, ["location"], "b", "{:.4f}".format))
