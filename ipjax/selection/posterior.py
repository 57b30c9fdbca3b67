"""What enumeration and the chains both take, and what both give."""

from typing import NamedTuple

import numpy as np

_PROBES = 400  # a dependence in 1% of the widest models escapes them once in 50 times


class Triangle(NamedTuple):
    """The R of a QR factorisation of the added columns and then the response, with the base projected out.

    The response's column has length 1, so a model's residual sum of squares is its 1 - R².
    """

    values: np.ndarray
    least: np.ndarray  # for each column, the distance from a span at which it counts as inside it
    df: int  # the base's residual degrees of freedom

    @property
    def is_complete(self) -> bool:
        """Whether the largest model, and so every model, has full rank and leaves a residual."""
        return len(self.values) <= self.df and bool(np.all(np.abs(self.values.diagonal()) > self.least))

    @property
    def largest_x(self) -> float:
        """A bound on -log(1 - R²) over the models that are kept."""
        return -2 * float(np.log(max(abs(self.values[-1, -1]), self.least[-1])))

    def is_generic(self, random: np.random.Generator) -> bool:
        """Whether df - 1 columns chosen at random have full rank. A dependence that these all miss is in few models."""
        count = min(self.df, len(self.values)) - 1
        for _ in range(_PROBES):
            chosen = random.choice(len(self.values) - 1, count, replace=False)
            if np.any(np.abs(np.linalg.qr(self.values[:, chosen], mode="raw")[0].diagonal()) <= self.least[chosen]):
                return False
        return True


class Estimate(NamedTuple):
    value: np.ndarray
    se: np.ndarray


class BestModels(NamedTuple):
    """Best first."""

    members: np.ndarray  # (models, terms)
    log_bf10: Estimate
    log_probability: Estimate


class ChainDiagnostics(NamedTuple):
    chains: int
    steps: int  # of each chain, burn-in included
    burn_in: int
    rhat: float  # the largest, over the terms
    drift: float  # in standard errors, the largest gap in a probability between the halves, or from the barred chains
    rounding: float  # the largest error that updates put in a log Bayes factor; infinite if they hid a model


class ModelPosterior(NamedTuple):
    log_odds: Estimate  # of each term's inclusion
    probability_se: np.ndarray
    resolved: np.ndarray  # whether each term's rarer side was seen well enough for its log odds
    derivative: Estimate  # of each inclusion probability in log b
    coefficients: np.ndarray  # averaged over the models, for the triangle's columns
    deviations: np.ndarray  # independent errors of the coefficients, one in each row
    best: BestModels
    left_out: int  # exact for enumeration, and a lower bound for chains
    perfect_fits: int  # those of them that were left out only because they fit exactly
    diagnostics: ChainDiagnostics | None


def probability_of(log_odds: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.exp(-np.logaddexp(0, -log_odds))
