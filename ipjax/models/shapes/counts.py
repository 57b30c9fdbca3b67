"""Counts as negative binomial, with mean μ and variance μ + μ² / r, where r = exp(-s).

Under the prior 1 / μ the total T of a sample has the marginal 1 / T, whatever r is. So the families differ only in
how they share out the total, which is by a Dirichlet-multinomial law. A training sample is two counts that share out
twice the data's mean, and x is the smaller.
"""

from typing import Any

import numpy as np

from ipjax import data as checked
from ipjax.models.shapes.family import Reduced, ShapeFamily, Weighted, stirling_error

POISSON_SHAPE = -100.0  # at which no sample within the limits can tell the family from its limit
_LARGEST = 1e10
_NODES = 50  # times 1 / step, from each end of a training sample's range


def _log_ratio(y: Any, mean: float, r: np.ndarray) -> np.ndarray:
    """log of the negative binomial's probability over the Poisson's, by Stirling's formula, so that little cancels."""
    relative = (y - mean) / (r + mean)
    log_quotient = np.where(relative > -0.5, np.log1p(relative), np.log((r + y) / (r + mean)))
    return (r + y) * log_quotient - (y - mean) - np.log1p(y / r) / 2 + (stirling_error(r + y) - stirling_error(r))


class NegativeBinomial(ShapeFamily):
    """The geometric has s = 0, and the Poisson is the limit as s falls."""

    kind = "counts"

    def check(self, values: np.ndarray, events: np.ndarray) -> None:
        checked.refuse(~events.all(-1), "count families take no censored values")
        whole = (values >= 0) & (values % 1 == 0)
        checked.refuse(~whole.all(-1), "count families need whole numbers, none negative, and these are not all so")
        checked.refuse(values.max(-1) > _LARGEST, f"a count is above {_LARGEST:.0e}; use the lifetime families")
        checked.refuse(values.max(-1) == 0, "the counts are all zero, so the posterior of their mean is improper")

    def reduce(self, values: np.ndarray, events: np.ndarray, step: float) -> Reduced:
        mean, nothing = values.mean(), Weighted(np.empty(0), np.empty(0))
        typical = np.log(max(values.var() / mean - 1, len(values) ** -0.5) / mean)
        counted = Weighted(*np.unique(values, return_counts=True))
        return Reduced(counted, nothing, mean, typical, design=max(2, round(2 * mean)))

    def log_likelihood(self, data: Reduced, shapes: np.ndarray, step: float) -> np.ndarray:
        """Of the counts given their total, over the multinomial's."""
        (y, ties), r = data.events, np.exp(-shapes)
        own = np.array([_log_ratio(y, data.origin, one) @ ties for one in r])
        return own - _log_ratio(y @ ties, y @ ties, ties.sum() * r)

    def training_nodes(self, design: Any, step: float) -> Weighted:
        """Every count near 0 and near half the total, and ever fewer between, with the trapezoidal rule's weights."""
        half, count = design // 2, round(_NODES / step)
        near = np.arange(half + 1) if half < 2 * count else np.geomspace(1, half / 2, count).round() - 1
        x = np.union1d(near, half - near)
        weights = np.convolve(np.diff(x, prepend=-1, append=half + 1), [0.5, 0.5], "valid")
        return Weighted(x, weights * np.where(2 * x == design, 1, 2))

    def log_training_law(self, design: Any, x: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """Beta-binomial."""
        from scipy.special import betaln

        r, mean = np.exp(-shapes), design / 2
        binomial = -betaln(x + 1, design - x + 1) - np.log(design + 1) - design * np.log(2)
        return binomial + _log_ratio(x, mean, r) + _log_ratio(design - x, mean, r) - _log_ratio(design, design, 2 * r)

    def log_default_prior(self, design: Any, shapes: np.ndarray) -> np.ndarray:
        """The variance of the gap is in proportion to (2r + total) / (2r + 1), so this prior is proper."""
        return shapes - np.log(2 + design * np.exp(shapes)) - np.log(2 + np.exp(shapes))

    def named_shape(self, shapes: np.ndarray) -> dict[str, np.ndarray]:
        return {"size": np.exp(-shapes)}

    def other_parameter(
        self, generator: np.random.Generator, data: Reduced, shapes: np.ndarray, picks: np.ndarray, drawn: np.ndarray
    ) -> dict[str, np.ndarray]:
        r, n = np.exp(-drawn), data.events.weights.sum()
        mean = r * generator.gamma(n * data.origin, size=r.shape) / np.maximum(generator.gamma(n * r), 1e-200)
        return {"mean": mean}
