"""Figure 2: the integral prior of an exponential mean that lies above 1."""

import numpy as np

from experiments.histograms import exponential_prior
from experiments.output import Output


def run() -> Output:
    return exponential_prior("alternative", np.linspace(1, 11, 26))
