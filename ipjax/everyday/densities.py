"""The prior and posterior densities of a test's effects under the alternative, as curves."""

from typing import NamedTuple

import numpy as np

from ipjax.everyday.result import Comparison
from ipjax.posteriors import Interval

_PRIOR_DRAWS = 400_000
_BINS = 120


class Curve(NamedTuple):
    x: np.ndarray
    density: np.ndarray


class Densities(NamedTuple):
    posteriors: dict[str, Curve]
    intervals: dict[str, Interval]
    prior: Curve | None  # shared by all the effects; None where it is improper
    null_value: float | None
    window: tuple[float, float]


def _quantiles(values: np.ndarray, weights: np.ndarray, tail: float) -> np.ndarray:
    return np.quantile(values, [tail, 1 - tail], weights=weights, method="inverted_cdf")


def _curve(values: np.ndarray, weights: np.ndarray, low: float, high: float, blur: float) -> Curve:
    """A histogram smoothed over `blur` bins. It stops where the draws do, so that a one-sided law keeps its edge."""
    from scipy.ndimage import gaussian_filter1d

    low, high = max(low, values.min()), min(high, values.max())
    if not low < high:
        return Curve(np.empty(0), np.empty(0))
    mass = np.histogram((values - low) / (high - low), _BINS, (0, 1), weights=weights)[0]
    density = gaussian_filter1d(mass, blur) * _BINS / (high - low)
    x = low + (high - low) * np.r_[0, (np.arange(_BINS) + 0.5) / _BINS, 1]
    return Curve(x, np.pad(density, 1, "edge"))


def _shown(result: Comparison, draws: dict[str, np.ndarray], parameter: str | None) -> dict[str, np.ndarray]:
    if parameter is None and (effects := result.effects_of(draws)):
        return effects
    name = parameter or next(iter(draws))
    if name not in draws:
        raise ValueError(f"the alternative has no parameter {name!r}; it has {', '.join(draws)}")
    return {name + " of the logs" * getattr(result.problem.pair.alternative, "on_logs", False): draws[name]}


def densities(result: Comparison, parameter: str | None = None) -> Densities:
    """Of the effects, or of the parameter named. Two families have no effect, so they show the first parameter."""
    parameter, posterior = parameter or result.main_parameter, result.posterior()
    weights, shown = posterior.weights.ravel(), _shown(result, posterior.draws, parameter)
    curves, ends = {}, []
    for name, values in shown.items():
        low, high = _quantiles(values.ravel(), weights, 0.01)
        curves[name] = _curve(values.ravel(), weights, 1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low, blur=2.5)
        ends += list(curves[name].x[[0, -1]])

    null_value = result.null_value_of(parameter)
    # Any further from the null value, and the posterior would be a spike.
    if null_value is not None and abs(null_value - np.mean(ends)) < 5 * np.ptp(ends):
        ends += [null_value - 0.05 * np.ptp(ends), null_value + 0.05 * np.ptp(ends)]
    window, prior = (float(min(ends)), float(max(ends))), None

    if (draws := result.prior_draws(parameter, _PRIOR_DRAWS)) is not None:
        values = np.concatenate(list(_shown(result, draws, parameter).values()))
        # The window of a large sample holds few of the prior's draws, so the bins are never much finer than it.
        margin = max(np.ptp(np.quantile(values, [0.25, 0.75])) - np.ptp(window) / 2, 0)
        prior = _curve(values, np.full(len(values), 1 / len(values)), window[0] - margin, window[1] + margin, blur=1.5)
    return Densities(
        curves, {name: posterior.summary(values) for name, values in shown.items()}, prior, null_value, window
    )
