"""What a family with a shape offers, and its marginal likelihood."""

import abc
import dataclasses
from collections.abc import Callable, Hashable
from typing import ClassVar, NamedTuple

import numpy as np

from ipjax.models.shapes.quadrature import Masses, about_peak


class Weighted(NamedTuple):
    """Distinct values with their counts, or nodes with their weights."""

    values: np.ndarray
    weights: np.ndarray

    @property
    def mean(self) -> float:
        return self.values @ self.weights / self.weights.sum()

    @property
    def deviations(self) -> np.ndarray:
        return self.values - self.mean


class Reduced(NamedTuple):
    """One data set, as every family of its kind reads it."""

    events: Weighted
    censored: Weighted
    origin: float  # what lifetimes were divided by, or the mean of counts
    typical_shape: float  # near which to look for the posterior
    design: Hashable = None  # what a training sample has in common with the data


@dataclasses.dataclass(frozen=True)
class ShapeFamily(abc.ABC):
    """A family with a scale or a mean, whose prior is flat in its log, and at most one other parameter.

    That one is the shape s, a number on the whole line that grows with the dispersion. A training sample is two
    values, and one number x says all that they tell of s.
    """

    name: str
    fixed_shape: float | None = None

    kind: ClassVar[str]  # of data; only families of one kind can be compared
    on_logs: ClassVar[bool] = False  # its parameters are those of the data's logs

    def __str__(self) -> str:
        return self.name

    @abc.abstractmethod
    def check(self, values: np.ndarray, events: np.ndarray) -> None:
        """Refuse the rows that are impossible, or whose posterior is improper."""

    @abc.abstractmethod
    def reduce(self, values: np.ndarray, events: np.ndarray, step: float) -> Reduced:
        """Any error must vanish with `step`, here and below."""

    @abc.abstractmethod
    def log_likelihood(self, data: Reduced, shapes: np.ndarray, step: float) -> np.ndarray:
        """With the scale or the mean integrated out, up to a term that all families of the kind share."""

    @abc.abstractmethod
    def training_nodes(self, design: Hashable, step: float) -> Weighted:
        """A rule for summing over x."""

    @abc.abstractmethod
    def log_training_law(self, design: Hashable, x: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """log f(x | s), for a column of shapes."""

    def log_default_prior(self, design: Hashable, shapes: np.ndarray) -> np.ndarray:
        """log πᴺ(s), up to a constant. It is flat in the log of the standard deviation of a training sample's gap."""
        return np.zeros_like(shapes)

    @abc.abstractmethod
    def named_shape(self, shapes: np.ndarray) -> dict[str, np.ndarray]:
        """The parameter that users know, from s."""

    @abc.abstractmethod
    def other_parameter(
        self, generator: np.random.Generator, data: Reduced, shapes: np.ndarray, picks: np.ndarray, drawn: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Its posterior draws, by name. The shapes `drawn` lie in the cells of the nodes `shapes[picks]`."""

    def posterior(self, data: Reduced, log_prior: Callable[[np.ndarray], np.ndarray], step: float) -> Masses:
        """Of the shape, as one function whose total is the marginal likelihood."""
        if self.fixed_shape is not None:
            shapes = np.array([self.fixed_shape])
            return Masses(shapes[None], np.zeros((1, 1)), self.log_likelihood(data, shapes, step)[None])

        def log_posterior(shapes: np.ndarray) -> np.ndarray:
            return (self.log_likelihood(data, shapes[0], step) + log_prior(shapes[0]))[None]

        return about_peak(log_posterior, np.array([data.typical_shape]), np.array([0.5]), step)


def stirling_error(x: np.ndarray) -> np.ndarray:
    """log Γ(x) less (x - 1/2) log x - x + log √(2π), which keeps its digits however large x is."""
    from scipy.special import gammaln

    small, large = np.minimum(x, 100), np.maximum(x, 100)
    direct = gammaln(small) - (small - 0.5) * np.log(small) + small - 0.5 * np.log(2 * np.pi)
    return np.where(x < 100, direct, (1 / 12 - 1 / (360 * large * large)) / large)
