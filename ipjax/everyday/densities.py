"""The prior and posterior densities of a test's effects, as curves.

A prior's marginal density is dominated by scales that the data rule out, so it is taken at the data's own scale.
With a point null θ₀, and η for the other parameters, the curve is

    g(θ) = ∫ f(y | θ₀, η) π₁(θ, η) dη / ∫ f(y | θ₀, η) π₀(η) dη

so that g(θ₀) over the posterior density at θ₀ is BF10, as in the Savage-Dickey ratio. It is the prior given η, times
how much better H1 predicts η than H0 does. Both integrals are means over the priors' draws, with a Gaussian kernel in
place of the likelihood of η. Without a point null, π₁(η) stands for π₀(η), and g is the prior given the scale.
"""

import re
from typing import NamedTuple

import numpy as np

from ipjax.everyday.means import IntervalComparison
from ipjax.everyday.result import Comparison
from ipjax.posteriors import Interval, Posterior

Draws = dict[str, np.ndarray]

_PRIOR_DRAWS = 2**19
_LEAST_EFFECTIVE, _AMPLE = 100, 15_000  # draws of a prior at the data's scale
_POINTS = 200
_SCALE = re.compile(r"(residual )?sigma\d?|scale")
_MOST_HELD = 4  # of the null's parameters; with more, few draws are near the data in all of them
_KERNEL = 0.3  # its widest: in log scale, and as a share of a location's interquartile range under the prior
_NARROWINGS = 4  # each by √2, which halves its bias, while ample draws remain
_NEGLIGIBLE = 1e-3  # the posterior probability of a hypothesis that is not drawn
_TOO_FEW = "the prior seldom reaches the data's scale, and is not drawn"


class Curve(NamedTuple):
    x: np.ndarray
    density: np.ndarray

    def at(self, value: float) -> float:
        return float(np.interp(value, self.x, self.density))


class Densities(NamedTuple):
    posteriors: dict[str, Curve]
    intervals: dict[str, Interval]
    prior: Curve | None  # shared by all the effects
    about_prior: str  # what it is, or why there is none
    window: tuple[float, float]
    null_value: float | None = None
    ratio_is_factor: bool = False  # the prior's height at the null value, over the posterior's, is BF10


def _effective(weights: np.ndarray) -> float:
    return weights.sum() ** 2 / max((weights**2).sum(), 1e-300)


def _local_quadratic(values: np.ndarray, width: float) -> np.ndarray:
    """Regression with a Gaussian kernel of `width` places. Unlike a moving average, it keeps peaks and sloping ends."""
    reach = min(int(5 * width), len(values))
    offsets = np.arange(-reach, reach + 1) / width

    def moment(of: np.ndarray, power: int) -> np.ndarray:
        return np.correlate(np.pad(of, reach), offsets**power * np.exp(-(offsets**2) / 2))

    design = np.stack([moment(np.ones(len(values)), power) for power in range(5)], -1)
    sums = np.stack([moment(values, power) for power in range(3)], -1)
    return np.linalg.solve(design[:, np.add.outer(range(3), range(3))], sums[..., None])[:, 0, 0]


class _Weighted(NamedTuple):
    values: np.ndarray
    weights: np.ndarray

    def quantiles(self, tail: float) -> np.ndarray:
        return np.quantile(self.values, [tail, 1 - tail], weights=self.weights, method="inverted_cdf")

    @property
    def effective(self) -> float:
        return _effective(self.weights)

    def where(self, kept: np.ndarray) -> "_Weighted":
        return _Weighted(self.values[kept], self.weights[kept])

    def curve(self, low: float, high: float) -> Curve:
        """A smoothed histogram. It stops where the draws do, so a one-sided law keeps its edge."""
        first, last = self.values.min(initial=np.inf), self.values.max(initial=-np.inf)
        if not max(low, first) < min(high, last) or not self.weights.any():
            return Curve(np.empty(0), np.empty(0))
        width = (
            np.ptp(self.where(self.weights > 1e-4 * self.weights.max()).quantiles(0.25)) * 1.2 * self.effective**-0.18
        )
        x = np.linspace(max(low, first), min(high, last), _POINTS)
        span = max(low - 6 * width, first), min(high + 6 * width, last)
        bins = int(np.clip(6 * np.ptp(span) / max(width, 1e-3 * np.ptp(span)), 8, 2000))
        mass, _ = np.histogram((self.values - span[0]) / np.ptp(span), bins, (0, 1), weights=self.weights)
        step = np.ptp(span) / bins
        density = np.maximum(_local_quadratic(mass / step, max(width / step, 1)), 0)
        return Curve(x, np.interp(x - span[0], step * (np.arange(bins) + 0.5), density))

    @property
    def reach(self) -> tuple[float, float]:
        """Of a posterior's curve."""
        low, high = self.quantiles(0.01)
        return 1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low


class _PointNull(NamedTuple):
    value: float
    effect: _Weighted  # its posterior under H1
    draws: Draws  # from the null's prior


def _shown(result: Comparison, draws: Draws, parameter: str | None) -> Draws:
    if parameter is None and (effects := result.effects_of(draws)):
        return effects
    name = parameter or next(iter(draws))
    if name not in draws:
        raise ValueError(f"the alternative has no parameter {name!r}; it has {', '.join(draws)}")
    return {name + " of the logs" * getattr(result.problem.pair.alternative, "on_logs", False): draws[name]}


def _namesakes(draws: Draws, name: str) -> list[str]:
    return [name] if name in draws else [own for own in draws if own.rstrip("0123456789") == name]


def _counterpart(draws: Draws, name: str) -> np.ndarray:
    """A parameter of the null, in logs if it is a scale. Where each group has its own, their mean stands for it."""
    each = np.array([draws[own].ravel() for own in _namesakes(draws, name)])
    return (np.log(each) if _SCALE.fullmatch(name) else each).mean(0)


def _fitted(effect: _Weighted, values: np.ndarray, at: float) -> float:
    """The posterior mean of `values` where the effect is `at`, or as near to that as the draws reach."""
    (low, high), quartiles = effect.quantiles(5e-4), effect.quantiles(0.25)
    x = np.arcsinh((np.clip(np.append(effect.values, at), low, high) - quartiles.mean()) / np.ptp(quartiles))
    return values[0] + np.polynomial.Polynomial.fit(x[:-1], values - values[0], 4, w=effect.weights**0.5)(x[-1])


def _at_data_scale(posterior: Posterior, draws: Draws, null: _PointNull | None = None) -> np.ndarray:
    """Weights for the prior's `draws` that make their density g."""
    weights, reference, own, others = posterior.weights.ravel(), draws if null is None else null.draws, [], []
    for name in reference if null else {name.rstrip("12") for name in draws if _SCALE.fullmatch(name)}:
        given, drawn, other = (_counterpart(source, name) for source in (posterior.draws, draws, reference))
        center = np.average(given, weights=weights) if null is None else _fitted(null.effect, given, null.value)
        width = _KERNEL * (1 if _SCALE.fullmatch(name) else np.ptp(np.quantile(other, [0.25, 0.75])))
        own.append((drawn - center) / width)
        others.append((other - center) / width)
    kernel, reference_kernel = (np.exp(-np.square(gaps).sum(0) / 2) for gaps in (own, others))
    for _ in range(_NARROWINGS):
        if min(_effective(kernel**2), _effective(reference_kernel**2)) < _AMPLE:
            break
        kernel, reference_kernel = kernel**2, reference_kernel**2
    return kernel / max(reference_kernel.mean(), 1e-300) / len(kernel)


def _fixes_one(null: Draws, alternative: Draws, scaled: bool) -> bool:
    """Whether the null is a point of the effect. A linear model's null gives its scale alone."""
    added = len(alternative) - len(null)
    nested = all(_namesakes(alternative, name) for name in null)
    return nested and (added == 1 or (scaled and added > 1)) and len(null) <= _MOST_HELD


def _window(ends: list[float], marks: list[float]) -> tuple[float, float]:
    """With the null's values, unless they are so far off that the posterior would be a spike."""
    span, middle = np.ptp(ends), np.mean(ends)
    near = [mark + side * 0.05 * span for mark in marks for side in (-1, 1) if abs(mark - middle) < 5 * span]
    return float(min(ends + near)), float(max(ends + near))


def densities(result: Comparison, parameter: str | None = None) -> Densities:
    """Under H1, of the effects or of the parameter named. Two families have no effect, so they show a parameter."""
    parameter, posterior = parameter or result.main_parameter, result.posterior()
    shown, null_value = _shown(result, posterior.draws, parameter), result.null_value_of(parameter)
    weighted = {name: _Weighted(values.ravel(), posterior.weights.ravel()) for name, values in shown.items()}
    curves = {name: one.curve(*one.reach) for name, one in weighted.items()}
    ends = [end for curve in curves.values() for end in curve.x[[0, -1]]]
    window = _window(ends, [] if null_value is None else [null_value])
    intervals = {name: posterior.summary(values) for name, values in shown.items()}
    found = Densities(curves, intervals, None, "the prior is improper, and is not drawn", window, null_value)
    if (draws := result.prior_draws(parameter, _PRIOR_DRAWS)) is None:
        return found

    each, null = list(_shown(result, draws, parameter).values()), None
    weights, about = np.full(len(each[0]), 1 / len(each[0])), "integral prior" + " of each" * (len(each) > 1)
    scales = [values for name, values in draws.items() if _SCALE.fullmatch(name)]
    if not any(each[0] is scale for scale in scales):
        others = None if null_value is None else result.null_prior_draws(_PRIOR_DRAWS)
        if null_value is not None and others and _fixes_one(others, posterior.draws, bool(scales)):
            null = _PointNull(null_value, next(iter(weighted.values())), others)
        if scales or null:
            weights = _at_data_scale(posterior, draws, null)
            about += ", at the data's scale" if scales else ", at the other parameters' fit"
    prior = _Weighted(np.concatenate(each), np.tile(weights, len(each)) / len(each))
    if prior.effective < _LEAST_EFFECTIVE:
        return found._replace(about_prior=_TOO_FEW)
    return found._replace(prior=prior.curve(*window), about_prior=about, ratio_is_factor=null is not None)


def _in_pieces(weighted: _Weighted, ends: tuple[float, float], window: tuple[float, float]) -> Curve:
    """A density that jumps at an interval's ends."""
    side = np.searchsorted(ends, weighted.values)
    pieces = [weighted.where(side == piece).curve(*window) for piece in range(3)]
    return Curve(*map(np.concatenate, zip(*pieces, strict=True)))


def averaged_densities(result: IntervalComparison) -> Densities:
    """Over both hypotheses, at even prior odds, so that the posterior's mass in the interval is P(H0 | data)."""
    chances, posteriors, priors = (1 - result.prob_null(), result.prob_null()), [], []
    for side, chance in zip((result, result.swapped()), chances, strict=True):
        if chance > _NEGLIGIBLE:
            posterior = side.posterior()
            ((name, effect),) = side.effects_of(posterior.draws).items()
            posteriors.append(_Weighted(effect.ravel(), chance * posterior.weights.ravel()))
    for draws in map(result.unshifted, result.priors().draws(_PRIOR_DRAWS)):
        (values,) = result.effects_of(draws).values()
        priors.append(_Weighted(values, _at_data_scale(posterior, draws) / 2))
    mixture, prior = (_Weighted(*map(np.concatenate, zip(*parts, strict=True))) for parts in (posteriors, priors))
    window = _window(list(mixture.reach), list(result.interval))
    drawn = min(one.effective for one in priors) >= _LEAST_EFFECTIVE
    return Densities(
        {name: _in_pieces(mixture, result.interval, mixture.reach)},
        {},
        _in_pieces(prior, result.interval, window) if drawn else None,
        "integral priors, half each, at the data's scale" if drawn else _TOO_FEW,
        window,
    )
