"""Lifetimes, by their logs z = μ + w, where the law of w has the shape s and μ has a flat prior.

A training sample counts through x = log |z₁ - z₂|. A censored value's likelihood is the survival function.
"""

import abc
import math
from collections.abc import Hashable

import numpy as np

from ipjax import data as checked
from ipjax.models.censoring import refuse_improper
from ipjax.models.shapes.family import Reduced, ShapeFamily, Weighted, stirling_error
from ipjax.models.shapes.quadrature import Masses, about_peak

_LOG_GAPS = -46.0, 30.0  # the logs of two float64 values differ by at least e^-37, and at most e^8
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_BINS = 20  # times 1 / step, both of equal widths and of equal counts


def _exp(w: np.ndarray) -> np.ndarray:
    """Bounded, so that a sum over the data stays finite."""
    return np.exp(np.minimum(w, 500))


def _excess(w: np.ndarray) -> np.ndarray:
    """exp(w) - 1 - w."""
    return np.where(abs(w) < 1e-5, w * w * (0.5 + w / 6), np.expm1(np.minimum(w, 500)) - w)


def _log_sum_exp(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    top = terms.max(-1)
    return top + np.log(np.exp(terms - top[..., None]) @ weights)


def _binned(z: np.ndarray, bins: int) -> Weighted:
    """Few values as they are. Many as a two-point Gaussian rule for each bin, which keeps its first three moments."""
    z, counts = np.unique(z, return_counts=True)
    if len(z) <= 4 * bins:
        return Weighted(z, counts)
    levels = np.arange(bins) / bins
    starts = np.union1d(z.searchsorted(z[0] + levels * np.ptp(z)), (levels * len(z)).astype(int))
    sizes = np.add.reduceat(counts, starts)
    mean = np.add.reduceat(counts * z, starts) / sizes
    deviations = z - np.repeat(mean, np.diff(starts, append=len(z)))
    variance, third = (np.add.reduceat(counts * deviations**power, starts) / sizes for power in (2, 3))
    shift = third / (2 * variance + 1e-300)
    half = np.sqrt(shift**2 + variance) + 1e-300
    side = np.array([[-1], [1]])
    return Weighted((mean + shift + side * half).ravel(), (sizes * (1 - side * shift / half) / 2).ravel())


class LifetimeFamily(ShapeFamily):
    """μ is integrated out by quadrature, unless a subclass has a closed form."""

    kind = "lifetimes"

    @abc.abstractmethod
    def log_density(self, w: np.ndarray, shapes: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def log_survival(self, w: np.ndarray, shapes: np.ndarray) -> np.ndarray: ...

    def check(self, values: np.ndarray, events: np.ndarray) -> None:
        highest = values.max(-1)
        checked.refuse((values <= 0).any(-1), "lifetime families need positive data, and these are not all positive")
        checked.refuse(checked.is_constant((highest - values.min(-1)) / 2, highest), "the data are constant")
        refuse_improper(values, events)

    def reduce(self, values: np.ndarray, events: np.ndarray, step: float) -> Reduced:
        origin = values[events].max()
        relative = (values - origin) / origin
        z = np.where(abs(relative) < 0.5, np.log1p(relative), np.log(values) - np.log(origin))
        spread = np.concatenate([z[events], z[~events & (z > 0)]]).std()
        observed, censored = (_binned(z[part], round(_BINS / step)) for part in (events, ~events))
        return Reduced(observed, censored, origin, np.log(spread))

    def _locations(self, data: Reduced, shapes: np.ndarray, step: float) -> Masses:
        def log_likelihood(locations: np.ndarray) -> np.ndarray:
            at, own = locations[..., None], shapes[:, None, None]
            observed = self.log_density(data.events.values - at, own) @ data.events.weights
            return observed + self.log_survival(data.censored.values - at, own) @ data.censored.weights

        highest = np.full(len(shapes), data.censored.values.max(initial=0))  # where no family's likelihood underflows
        return about_peak(log_likelihood, highest, np.full(len(shapes), np.exp(data.typical_shape)), step)

    def log_likelihood(self, data: Reduced, shapes: np.ndarray, step: float) -> np.ndarray:
        return self._locations(data, shapes, step).log_total

    def training_nodes(self, design: Hashable, step: float) -> Weighted:
        x = np.arange(*_LOG_GAPS, step)
        return Weighted(x, np.full(len(x), step))

    def other_parameter(
        self, generator: np.random.Generator, data: Reduced, shapes: np.ndarray, picks: np.ndarray, drawn: np.ndarray
    ) -> dict[str, np.ndarray]:
        _, locations = self._locations(data, shapes, 0.1).draw(generator, picks)
        return (
            {"location": locations + np.log(data.origin)} if self.on_logs else {"mean": data.origin * _exp(locations)}
        )


class _LogLocationScale(LifetimeFamily):
    """w = σ u for a standard u, and s = log σ."""

    on_logs = True

    @abc.abstractmethod
    def standard_log_density(self, u: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def standard_log_survival(self, u: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def log_gap_density(self, gap: np.ndarray) -> np.ndarray:
        """Of |u₁ - u₂|."""

    def log_density(self, w: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        return self.standard_log_density(w * np.exp(-shapes)) - shapes

    def log_survival(self, w: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        return self.standard_log_survival(w * np.exp(-shapes))

    def log_training_law(self, design: Hashable, x: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        return self.log_gap_density(np.exp(x - shapes)) + (x - shapes)

    def named_shape(self, shapes: np.ndarray) -> dict[str, np.ndarray]:
        return {"scale": np.exp(shapes)}


class LogNormal(_LogLocationScale):
    def standard_log_density(self, u: np.ndarray) -> np.ndarray:
        return -0.5 * u * u - _LOG_SQRT_2PI

    def standard_log_survival(self, u: np.ndarray) -> np.ndarray:
        from scipy.special import log_ndtr

        return log_ndtr(-u)

    def log_gap_density(self, gap: np.ndarray) -> np.ndarray:
        return -gap * gap / 4 - 0.5 * math.log(math.pi)

    def log_likelihood(self, data: Reduced, shapes: np.ndarray, step: float) -> np.ndarray:
        """With no censoring it is (σ √(2π))^(1 - n) exp(-Σ (z - z̄)² / 2σ²) / √n."""
        if len(data.censored.values):
            return super().log_likelihood(data, shapes, step)
        n, squares = data.events.weights.sum(), data.events.deviations**2 @ data.events.weights
        return (1 - n) * (shapes + _LOG_SQRT_2PI) - squares * _exp(-2 * shapes) / 2 - np.log(n) / 2


class LogLogistic(_LogLocationScale):
    def standard_log_density(self, u: np.ndarray) -> np.ndarray:
        return -abs(u) - 2 * np.log1p(np.exp(-abs(u)))

    def standard_log_survival(self, u: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, u)

    def log_gap_density(self, gap: np.ndarray) -> np.ndarray:
        gap = np.maximum(gap, 1e-3)  # below which it is flat, and the formula loses its digits
        return np.log(2 * gap / np.tanh(gap / 2) - 4) - gap - 2 * np.log(-np.expm1(-gap))


class Weibull(_LogLocationScale):
    def standard_log_density(self, u: np.ndarray) -> np.ndarray:
        return u - _exp(u)

    def standard_log_survival(self, u: np.ndarray) -> np.ndarray:
        return -_exp(u)

    def log_gap_density(self, gap: np.ndarray) -> np.ndarray:
        return math.log(2) - gap - 2 * np.log1p(np.exp(-gap))

    def log_likelihood(self, data: Reduced, shapes: np.ndarray, step: float) -> np.ndarray:
        """With e uncensored values of mean z̄, it is σ^(1 - e) Γ(e) / (Σ exp((z - z̄) / σ))^e, summed over all."""
        count, (z, weights) = data.events.weights.sum(), np.hstack([data.events, data.censored])
        log_sum = _log_sum_exp(np.outer(_exp(-shapes), z - data.events.mean), weights)
        return (1 - count) * shapes + math.lgamma(count) - count * log_sum


class Gamma(LifetimeFamily):
    """exp(w) has mean 1 and the shape k = exp(-s). The exponential has s = 0."""

    def log_density(self, w: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        return -np.exp(-shapes) * _excess(w) - (shapes / 2 + _LOG_SQRT_2PI + stirling_error(np.exp(-shapes)))

    def log_likelihood(self, data: Reduced, shapes: np.ndarray, step: float) -> np.ndarray:
        """With no censoring it is c(k)^n / c(nk) times (geometric mean / mean)^(nk), where c is the density at 0."""
        if len(data.censored.values):
            return super().log_likelihood(data, shapes, step)
        n, w, zero = data.events.weights.sum(), data.events.deviations, np.zeros(())
        shares = data.events.weights / n
        log_ratio = np.log1p(_excess(w) @ shares) if w.max() < 1 else _log_sum_exp(w, shares)
        constant = n * self.log_density(zero, shapes) - self.log_density(zero, shapes - np.log(n))
        return constant - n * np.exp(-shapes) * log_ratio

    def log_survival(self, w: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """Where t = k exp(w) or the tail underflows, from the first terms of a series or a continued fraction."""
        from scipy.special import gammaincc, gammaln

        k, log_t = np.exp(-shapes), w - shapes
        t = k * _exp(w)
        tail = np.where(log_t < -40, -np.expm1(k * log_t - gammaln(k + 1)), gammaincc(k, t))
        far = self.log_density(w, shapes) - np.log(t - k + 1 + (k - 1) / (t - k + 3))
        return np.where(tail > 1e-290, np.log(tail), far)

    def log_training_law(self, design: Hashable, x: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """The gap d has the density Γ(k + 1/2) / (√π Γ(k)) cosh(d / 2)^(-2k)."""
        from scipy.special import poch

        k, half = np.exp(-shapes), np.exp(x) / 2
        log_cosh = np.where(half < 20, np.log1p(2 * np.sinh(half / 2) ** 2), half - math.log(2))
        return np.log(poch(k, 0.5) / math.sqrt(math.pi)) - 2 * k * log_cosh + x

    def log_default_prior(self, design: Hashable, shapes: np.ndarray) -> np.ndarray:
        """The variance of w is ψ′(k)."""
        from scipy.special import polygamma

        k = np.exp(-shapes)
        return np.log(-k * polygamma(2, k) / polygamma(1, k))

    def named_shape(self, shapes: np.ndarray) -> dict[str, np.ndarray]:
        return {"shape": np.exp(-shapes)}
