"""The 2013 paper's four chains in a set of any shape, by plain rejection and the mean likelihood, without ipjax."""

import math

import numba
import numpy as np

from tests.plain_chains import ratio_of_means

SHAPES = "box", "ball", "diamond", "ring"


@numba.njit
def _holds(shape, z):
    squares, lengths = 0.0, 0.0
    for value in z:
        squares, lengths = squares + value * value, lengths + abs(value)
    return (True, squares <= len(z), lengths <= 1, 0.01 <= squares <= 1)[shape]


@numba.njit
def _value(rng, cauchy, loc, scale, reach):
    """In [-reach, reach]."""
    if cauchy:
        return loc + scale * math.tan(rng.uniform(math.atan((-reach - loc) / scale), math.atan((reach - loc) / scale)))
    nearest = min(max(loc, -reach), reach)
    while True:
        if scale < reach and abs(loc - nearest) < scale:
            x = rng.normal(loc, scale)
            if abs(x) <= reach:
                return x
        else:
            x = rng.uniform(-reach, reach)
            if 2 * scale**2 * rng.standard_exponential() > (x - loc) ** 2 - (nearest - loc) ** 2:
                return x


@numba.njit
def _sample(rng, shape, cauchy, locs, scale, last):
    """The number of tries has no mean, so the rare law that would need very many gets the last sample again."""
    x, reach = np.empty(len(locs)), math.sqrt(len(locs)) if shape == 1 else 1.0
    for _ in range(50_000):
        for i in range(len(x)):
            x[i] = _value(rng, cauchy, locs[i], scale, reach)
        if _holds(shape, x):
            return x
    return last


@numba.njit
def _location_test(rng, shape, cauchy, y, null, batches, steps):
    sums, loc, scale, x = np.zeros((batches + 1, 2)), null, 0.5, np.zeros(2)
    for step in range((batches + 1) * steps * 2):
        x, model = _sample(rng, shape, cauchy, np.full(2, loc), scale, x), 1 - step % 2
        if model == 1:
            z1, z2 = (rng.standard_cauchy(), rng.standard_cauchy()) if cauchy else (rng.normal(), rng.normal())
            scale = abs((x[0] - x[1]) / (z1 - z2)) + 1e-14
            loc = (x[0] + x[1] - scale * (z1 + z2)) / 2
        elif cauchy:  # log σ is a uniform draw between the log distances, plus half a logistic one
            first, second = np.log(np.abs(x - null) + 1e-14)
            loc, scale = null, math.exp(first + rng.random() * (second - first) + rng.logistic() / 2)
        else:
            loc, scale = null, math.sqrt(np.sum((x - null) ** 2) / rng.chisquare(2))
        squares = ((y - loc) / scale) ** 2
        log_likelihood = -np.sum(np.log1p(squares) if cauchy else squares / 2) - len(y) * math.log(scale)
        sums[step // (2 * steps), model] += math.exp(log_likelihood)
    return np.log(sums[1:])


@numba.njit
def _variance_test(rng, shape, y, boundary, batches, steps):
    sums, loc, scale, x = np.zeros((batches + 1, 2)), 0.0, boundary / 2, np.zeros(3)
    for step in range((batches + 1) * steps * 2):
        x, model = _sample(rng, shape, False, np.full(3, loc), scale, x), 1 - step % 2
        half = 1.5 * x.var()
        cut = half / boundary**2  # half / σ² is exponential, and below this under the alternative
        gamma = -math.log1p(rng.random() * math.expm1(-cut)) if model else cut + rng.standard_exponential()
        scale = math.sqrt(half / gamma)
        loc = rng.normal(x.mean(), scale / math.sqrt(3))
        sums[step // (2 * steps), model] += math.exp(-np.sum(((y - loc) / scale) ** 2) / 2 - len(y) * math.log(scale))
    return np.log(sums[1:])


@numba.njit
def _anova(rng, shape, y, batches, steps):
    groups = len(y)
    sums, means, scale, x = np.zeros((batches + 1, 2)), np.zeros(groups), 0.3, np.zeros(groups + 1)
    for step in range((batches + 1) * steps * 2):
        doubled, model = rng.integers(0, groups), 1 - step % 2
        x = _sample(rng, shape, False, np.append(means, means[doubled]), scale, x)
        if model == 1:
            scale = abs((x[-1] - x[doubled]) / rng.normal()) / math.sqrt(2) + 1e-14
            means = x[:-1] + scale * rng.standard_normal(groups)
            means[doubled] = rng.normal((x[-1] + x[doubled]) / 2, scale / math.sqrt(2))
        else:
            scale = math.sqrt(len(x) * x.var() / rng.chisquare(groups))
            means = np.full(groups, rng.normal(x.mean(), scale / math.sqrt(len(x))))
        squares = np.sum(((y - means[:, None]) / scale) ** 2)
        sums[step // (2 * steps), model] += math.exp(-squares / 2 - y.size * math.log(scale))
    return np.log(sums[1:])


def log_bf10(problem, value, y, shape, b, center, steps=20_000):
    """With its standard error. `value` is the null's mean, location or largest standard deviation."""
    rng, shape, y = np.random.default_rng(0), SHAPES.index(shape), (np.array(y, float) - center) / b
    if problem == "one_way_anova":
        return ratio_of_means(_anova(rng, shape, y, 100, steps))
    if problem == "normal_variance":
        return ratio_of_means(_variance_test(rng, shape, y, value / b, 100, steps))
    return ratio_of_means(_location_test(rng, shape, problem == "cauchy_location", y, (value - center) / b, 100, steps))
