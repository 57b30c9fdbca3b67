"""Figure 1: the integral prior of an exponential mean that lies below 1."""

import numpy as np

from experiments.histograms import exponential_prior
from experiments.output import Output


def run() -> Output:
    return exponential_prior("null", np.linspace(0, 1, 26))
