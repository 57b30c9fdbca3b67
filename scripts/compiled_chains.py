"""The method of Cano and Salmerón (2013) as one scalar chain, compiled with Numba.

This is the benchmark's baseline and the tests' brute force, so it shares no code with ipjax. It works in
float64, truncates by rejection, and averages the likelihood along the chain (the ergodic estimator).

A model's parameters are an array `theta`: the scale first, then one location or one for each group. Data and
box are first moved so that a fixed location is 0 and a fixed scale is 1.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[np.float64]
Limits = tuple[float, float, float]  # the box's low and high edges, and the floor on a training sample's spread

BATCHES = 100
BURN_IN = 1000
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)

# Nothing in the chain allocates. Reference counts on the arrays would cost about as much as the draws.
compiled = numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, _nrt=False)
compiled_entry = numba.njit(error_model="numpy", nogil=True)


class Estimate(NamedTuple):
    """A log Bayes factor, its Monte Carlo standard error, and the work done, without compilation."""

    log_bf10: float
    se: float
    transitions: int
    seconds: float


# Truncated draws


@compiled
def truncated_normal(rng: Generator, mean: float, sd: float, low: float, high: float) -> float:
    """Reject from a normal, uniform or exponential proposal, whichever accepts often."""
    if low <= mean <= high:
        if high - low > 2.5 * sd:
            while True:
                x = mean + sd * rng.standard_normal()
                if low <= x <= high:
                    return x
        while True:
            x = low + (high - low) * rng.random()
            if (x - mean) ** 2 <= 2 * sd * sd * rng.standard_exponential():
                return x

    # Step inwards from the nearer edge: mean + sd * z would lose the box to rounding.
    edge, inwards = (low, sd) if mean < low else (high, -sd)
    gap, width = (edge - mean) / inwards, (high - low) / sd
    rate = 0.5 * (gap + math.sqrt(gap * gap + 4))
    if rate * width < 1.3:
        while True:
            step = width * rng.random()
            if step * (gap + 0.5 * step) <= rng.standard_exponential():
                return edge + inwards * step
    while True:
        step = rng.standard_exponential() / rate
        if step <= width and (step - 1 / rate) ** 2 <= 2 * rng.standard_exponential():
            return edge + inwards * step


@compiled
def truncated_exponential(rng: Generator, limit: float) -> float:
    """A standard exponential, given that it is below `limit`."""
    while True:
        if limit > 1:
            draw = rng.standard_exponential()
            if draw <= limit:
                return draw
        else:
            draw = limit * (1 - rng.random())
            if draw <= rng.standard_exponential():
                return draw


@compiled
def standard_laplace(rng: Generator) -> float:
    return math.copysign(rng.standard_exponential(), rng.random() - 0.5)


@compiled
def truncated_laplace(rng: Generator, location: float, scale: float, low: float, high: float) -> float:
    peak = min(max(location, low), high)  # an exponential tail has the same shape wherever it starts
    while True:
        if high - low > 2 * scale:
            x = peak + scale * standard_laplace(rng)
            if low <= x <= high:
                return x
        else:
            x = low + (high - low) * rng.random()
            if abs(x - peak) <= scale * rng.standard_exponential():
                return x


@compiled
def standard_cauchy(rng: Generator) -> float:
    return rng.standard_normal() / rng.standard_normal()


@compiled
def truncated_cauchy(rng: Generator, location: float, scale: float, low: float, high: float) -> float:
    width = high - low
    peak = min(max(location, low), high)
    least_square = scale * scale + (peak - location) ** 2
    if least_square > width * width:
        while True:
            x = low + width * rng.random()
            if rng.random() * (scale * scale + (x - location) ** 2) <= least_square:
                return x
    if peak == location:
        while True:
            x = location + scale * standard_cauchy(rng)
            if low <= x <= high:
                return x
    # A narrow peak just outside the box defeats both proposals, so invert the CDF from the nearer edge.
    gap = abs(peak - location)
    slope = math.tan(rng.random() * math.atan2(scale * width, least_square + gap * width))
    return peak + math.copysign(least_square * slope / (scale - gap * slope), peak - location)


@compiled
def positive_cauchy(rng: Generator, location: float, scale: float) -> float:
    """A Cauchy draw given that it is positive, in a form that has no cancellation."""
    span = math.atan2(scale, -location)
    angle = span * (1 - rng.random())
    return math.hypot(location, scale) * math.sin(span - angle) / math.sin(angle)


# Training samples: fill x from the model at theta, truncated to the limits.


@compiled
def sample_normal(rng: Generator, theta: Array, limits: Limits, x: Array) -> None:
    for i in range(x.size):
        x[i] = truncated_normal(rng, theta[1], theta[0], limits[0], limits[1])


@compiled
def sample_normal_groups(rng: Generator, theta: Array, limits: Limits, x: Array) -> None:
    """One value from each group, and last a second value from a random group."""
    groups = x.size - 1
    doubled = int(groups * rng.random())
    for i in range(x.size):
        x[i] = truncated_normal(rng, theta[1 + (i if i < groups else doubled)], theta[0], limits[0], limits[1])


@compiled
def sample_cauchy(rng: Generator, theta: Array, limits: Limits, x: Array) -> None:
    for i in range(x.size):
        x[i] = truncated_cauchy(rng, theta[1], theta[0], limits[0], limits[1])


@compiled
def sample_exponential(rng: Generator, theta: Array, limits: Limits, x: Array) -> None:
    low = max(limits[0], 0.0)
    x[0] = low + theta[0] * truncated_exponential(rng, (limits[1] - low) / theta[0])


@compiled
def sample_laplace(rng: Generator, theta: Array, limits: Limits, x: Array) -> None:
    x[0] = truncated_laplace(rng, theta[1], theta[0], limits[0], limits[1])


@compiled
def sample_log_exponential(rng: Generator, theta: Array, limits: Limits, x: Array) -> None:
    least, most = math.exp(limits[0] - theta[1]), math.exp(limits[1] - theta[1])
    x[0] = theta[1] + math.log(least + truncated_exponential(rng, most - least))


def magnitude_sampler(truncated: Callable) -> Callable:
    """The sampler of |x| >= floor, for a family symmetric about 0. The posteriors do not use the sign."""

    @compiled
    def sample(rng: Generator, theta: Array, limits: Limits, x: Array) -> None:
        low, high, floor = limits
        while True:
            x[0] = truncated(rng, 0.0, theta[0], max(floor, low, -high), max(high, -low))
            both_signs_fit = x[0] <= min(high, -low)
            if both_signs_fit or rng.random() < 0.5:
                return

    return sample


@compiled
def sample_normal_pair_apart(rng: Generator, theta: Array, limits: Limits, x: Array) -> None:
    """Propose the gap and the midpoint, since redrawing a pair until it clears the floor can take forever."""
    low, high, floor = limits
    while True:
        gap = truncated_normal(rng, 0.0, theta[0] * math.sqrt(2.0), floor, high - low)
        middle = truncated_normal(rng, theta[1], theta[0] * math.sqrt(0.5), low + floor / 2, high - floor / 2)
        x[0], x[1] = middle - gap / 2, middle + gap / 2
        if low <= x[0] and x[1] <= high:
            return


@compiled
def sample_laplace_pair_apart(rng: Generator, theta: Array, limits: Limits, x: Array) -> None:
    """As for the normal. The pair's density is exp(-max(gap, 2 |midpoint - location|) / scale)."""
    low, high, floor = limits
    scale, peak = theta[0], min(max(theta[1], low), high)
    middle_scale = scale + floor / 2
    while True:
        gap = truncated_laplace(rng, 0.0, 2 * scale, floor, high - low)
        middle = truncated_laplace(rng, peak, middle_scale, low + floor / 2, high - floor / 2)
        x[0], x[1] = middle - gap / 2, middle + gap / 2
        offset = abs(middle - peak)
        log_target = (floor - max(gap, 2 * offset)) / scale
        log_envelope = (floor - gap) / (2 * scale) + (floor / 2 - offset) / middle_scale
        if low <= x[0] and x[1] <= high and log_envelope - log_target <= rng.standard_exponential():
            return


# Default posteriors: overwrite the free entries of theta with a draw given x.


@compiled
def mean_and_sum_of_squares(x: Array) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(x.size):
        total += x[i]
    mean = total / x.size
    for i in range(x.size):
        squares += (x[i] - mean) ** 2
    return mean, squares


@compiled
def posterior_point(rng: Generator, x: Array, theta: Array) -> None:
    """A point null has nothing to draw."""


def location_posterior(standard: Callable) -> Callable:
    @compiled
    def posterior(rng: Generator, x: Array, theta: Array) -> None:
        theta[1] = x[0] - standard(rng)

    return posterior


def scale_posterior(standard: Callable) -> Callable:
    @compiled
    def posterior(rng: Generator, x: Array, theta: Array) -> None:
        theta[0] = abs(x[0] / standard(rng))

    return posterior


def location_scale_posterior(standard: Callable) -> Callable:
    """Solve x = location + scale * z for two standard draws. The family must be symmetric."""

    @compiled
    def posterior(rng: Generator, x: Array, theta: Array) -> None:
        first, second = standard(rng), standard(rng)
        signed_scale = (x[0] - x[1]) / (first - second)
        theta[0], theta[1] = abs(signed_scale), x[0] - signed_scale * first

    return posterior


@compiled
def standard_normal(rng: Generator) -> float:
    return rng.standard_normal()


@compiled
def standard_log_exponential(rng: Generator) -> float:
    return math.log(rng.standard_exponential())


@compiled
def posterior_normal_zero_mean(rng: Generator, x: Array, theta: Array) -> None:
    theta[0] = math.sqrt((x[0] ** 2 + x[1] ** 2) / (2 * rng.standard_exponential()))


def signed_mean_posterior(sign: float) -> Callable:
    """From two normal values: the mean from its Cauchy marginal on one side of 0, then the sd given the mean."""

    @compiled
    def posterior(rng: Generator, x: Array, theta: Array) -> None:
        mean = sign * positive_cauchy(rng, sign * (x[0] + x[1]) / 2, abs(x[0] - x[1]) / 2)
        theta[0] = math.sqrt(((x[0] - mean) ** 2 + (x[1] - mean) ** 2) / (2 * rng.standard_exponential()))
        theta[1] = mean

    return posterior


@compiled
def posterior_sd_below_one(rng: Generator, x: Array, theta: Array) -> None:
    mean, squares = mean_and_sum_of_squares(x)
    theta[0] = math.sqrt(squares / (squares + 2 * rng.standard_exponential()))
    theta[1] = mean + theta[0] * math.sqrt(1 / 3) * rng.standard_normal()


@compiled
def posterior_sd_above_one(rng: Generator, x: Array, theta: Array) -> None:
    mean, squares = mean_and_sum_of_squares(x)
    theta[0] = math.sqrt(squares / (2 * truncated_exponential(rng, squares / 2)))
    theta[1] = mean + theta[0] * math.sqrt(1 / 3) * rng.standard_normal()


@compiled
def posterior_equal_means(rng: Generator, x: Array, theta: Array) -> None:
    mean, squares = mean_and_sum_of_squares(x)
    degrees = x.size - 1
    chi_square = rng.standard_normal() ** 2 if degrees % 2 else 0.0
    for _ in range(degrees // 2):
        chi_square += 2 * rng.standard_exponential()
    theta[0] = math.sqrt(squares / chi_square)
    theta[1] = mean + theta[0] / math.sqrt(x.size) * rng.standard_normal()


@compiled
def posterior_free_means(rng: Generator, x: Array, theta: Array) -> None:
    groups = x.size - 1
    doubled = int(groups * rng.random())  # the null's values are exchangeable, so the group can be chosen here
    theta[0] = math.sqrt(0.5) * abs((x[doubled] - x[groups]) / rng.standard_normal())
    for i in range(groups):
        error = theta[0] * rng.standard_normal()
        theta[1 + i] = (x[i] + x[groups]) / 2 + math.sqrt(0.5) * error if i == doubled else x[i] + error


@compiled
def posterior_first_mean_greater(rng: Generator, x: Array, theta: Array) -> None:
    """The difference from its Cauchy marginal above 0, then the sd, then the size-weighted mean of the means."""
    if rng.random() < 0.5:
        first_share, observed, squares = 2 / 3, (x[0] + x[2]) / 2 - x[1], (x[0] - x[2]) ** 2 / 2
    else:
        first_share, observed, squares = 1 / 3, x[0] - (x[1] + x[2]) / 2, (x[1] - x[2]) ** 2 / 2
    difference = positive_cauchy(rng, observed, math.sqrt(1.5 * squares))
    theta[0] = math.sqrt((squares + (difference - observed) ** 2 / 1.5) / (2 * rng.standard_exponential()))
    overall = (x[0] + x[1] + x[2]) / 3 + theta[0] * math.sqrt(1 / 3) * rng.standard_normal()
    theta[1], theta[2] = overall + (1 - first_share) * difference, overall - first_share * difference


@compiled
def posterior_cauchy_zero_location(rng: Generator, x: Array, theta: Array) -> None:
    """The inverse CDF of Cano and Salmerón (2013), section 4.3."""
    log_ratio, u = 2 * math.log(abs(x[1] / x[0])), rng.random()
    odds = math.expm1(u * log_ratio) / -math.expm1((u - 1) * log_ratio) if log_ratio else u / (1 - u)
    theta[0] = abs(x[0]) * math.sqrt(odds)


@compiled
def posterior_exponential_below_one(rng: Generator, x: Array, theta: Array) -> None:
    theta[0] = x[0] / (x[0] + rng.standard_exponential())


@compiled
def posterior_exponential_above_one(rng: Generator, x: Array, theta: Array) -> None:
    theta[0] = x[0] / truncated_exponential(rng, x[0])


# Likelihoods, each after the function that reduces the data for it.


class Group(NamedTuple):
    """One group of observations. `values` is None when only a summary was given."""

    n: float
    mean: float
    squares: float
    values: Array | None


def raw_values(groups: list[Group]) -> Array:
    if groups[0].values is None:
        raise ValueError("this problem needs the observations, not a summary")
    return groups[0].values


def pooled_statistics(groups: list[Group]) -> Array:
    n = sum(group.n for group in groups)
    mean = sum(group.n * group.mean for group in groups) / n
    return np.array([n, sum(group.squares + group.n * (group.mean - mean) ** 2 for group in groups), n, mean])


def group_statistics(groups: list[Group]) -> Array:
    sizes_and_means = [number for group in groups for number in (group.n, group.mean)]
    return np.array([sum(group.n for group in groups), sum(group.squares for group in groups), *sizes_and_means])


@compiled
def normal_log_likelihood(theta: Array, statistics: Array) -> float:
    """The statistics are n, the sum of squares within groups, and then each group's size and mean."""
    squares = statistics[1]
    for i in range(1, statistics.size // 2):
        squares += statistics[2 * i] * (statistics[2 * i + 1] - theta[i]) ** 2
    return -statistics[0] * (math.log(theta[0]) + HALF_LOG_TWO_PI) - squares / (2 * theta[0] ** 2)


@compiled
def cauchy_log_likelihood(theta: Array, values: Array) -> float:
    total, product, precision = -values.size * math.log(math.pi * theta[0]), 1.0, 1 / theta[0]
    for i in range(values.size):
        product *= 1 + ((values[i] - theta[1]) * precision) ** 2
        if product > 1e150:  # a logarithm for each value would cost more than the whole transition
            total, product = total - math.log(product), 1.0
    return total - math.log(product)


@compiled
def laplace_log_likelihood(theta: Array, values: Array) -> float:
    distance = 0.0
    for i in range(values.size):
        distance += abs(values[i] - theta[1])
    return -values.size * math.log(2 * theta[0]) - distance / theta[0]


def magnitude_statistics(groups: list[Group]) -> Array:
    return np.array([groups[0].n, np.abs(raw_values(groups)).mean()])


@compiled
def laplace_scale_log_likelihood(theta: Array, statistics: Array) -> float:
    return -statistics[0] * (math.log(2 * theta[0]) + statistics[1] / theta[0])


def exponential_statistics(groups: list[Group]) -> Array:
    return np.array([groups[0].n, groups[0].mean])


@compiled
def exponential_log_likelihood(theta: Array, statistics: Array) -> float:
    return -statistics[0] * (math.log(theta[0]) + statistics[1] / theta[0])


def log_exponential_statistics(groups: list[Group]) -> Array:
    return np.array([groups[0].n, groups[0].mean, np.logaddexp.reduce(raw_values(groups))])


@compiled
def log_exponential_log_likelihood(theta: Array, statistics: Array) -> float:
    return statistics[0] * (statistics[1] - theta[1]) - math.exp(statistics[2] - theta[1])


# Problems


class Model(NamedTuple):
    sample: Callable
    posterior: Callable
    log_likelihood: Callable = normal_log_likelihood
    statistics: Callable[[list[Group]], Array] = pooled_statistics


class Problem(NamedTuple):
    null: Model
    alternative: Model
    training_size: int | None  # None: one more than the number of groups
    location_argument: str | None = None
    scale_argument: str | None = None
    needs_box: bool = True
    needs_floor: bool = False


ZERO_MEAN = Model(sample_normal, posterior_normal_zero_mean)
POSITIVE_MEAN = Model(sample_normal, signed_mean_posterior(1.0))
EQUAL_MEANS = Model(sample_normal, posterior_equal_means)
NORMAL_LOCATION = Model(sample_normal, location_posterior(standard_normal))
posterior_normal = location_scale_posterior(standard_normal)

PROBLEMS = {
    "normal_mean": Problem(ZERO_MEAN, Model(sample_normal, posterior_normal), 2, "mu0"),
    "normal_mean_greater": Problem(ZERO_MEAN, POSITIVE_MEAN, 2, "mu0"),
    "normal_mean_direction": Problem(Model(sample_normal, signed_mean_posterior(-1.0)), POSITIVE_MEAN, 2, "mu0"),
    "normal_mean_known_variance": Problem(
        Model(sample_normal, posterior_point), NORMAL_LOCATION, 1, "mu0", "sigma", needs_box=False
    ),
    "normal_variance": Problem(
        Model(sample_normal, posterior_sd_below_one),
        Model(sample_normal, posterior_sd_above_one),
        training_size=3,
        scale_argument="sigma0",
    ),
    "one_way_anova": Problem(
        EQUAL_MEANS, Model(sample_normal_groups, posterior_free_means, statistics=group_statistics), None
    ),
    "two_sample_greater": Problem(
        EQUAL_MEANS, Model(sample_normal_groups, posterior_first_mean_greater, statistics=group_statistics), 3
    ),
    "cauchy_location": Problem(
        Model(sample_cauchy, posterior_cauchy_zero_location, cauchy_log_likelihood, raw_values),
        Model(sample_cauchy, location_scale_posterior(standard_cauchy), cauchy_log_likelihood, raw_values),
        training_size=2,
        location_argument="theta0",
    ),
    "exponential_mean": Problem(
        Model(sample_exponential, posterior_exponential_below_one, exponential_log_likelihood, exponential_statistics),
        Model(sample_exponential, posterior_exponential_above_one, exponential_log_likelihood, exponential_statistics),
        training_size=1,
        scale_argument="theta0",
        needs_box=False,
    ),
    "normal_vs_laplace_location": Problem(
        NORMAL_LOCATION,
        Model(sample_laplace, location_posterior(standard_laplace), laplace_log_likelihood, raw_values),
        training_size=1,
    ),
    "normal_vs_log_exponential": Problem(
        NORMAL_LOCATION,
        Model(
            sample_log_exponential,
            location_posterior(standard_log_exponential),
            log_exponential_log_likelihood,
            log_exponential_statistics,
        ),
        training_size=1,
    ),
    "normal_vs_laplace_scale": Problem(
        Model(magnitude_sampler(truncated_normal), scale_posterior(standard_normal)),
        Model(
            magnitude_sampler(truncated_laplace),
            scale_posterior(standard_laplace),
            laplace_scale_log_likelihood,
            magnitude_statistics,
        ),
        training_size=1,
        needs_floor=True,
    ),
    "normal_vs_laplace_location_scale": Problem(
        Model(sample_normal_pair_apart, posterior_normal),
        Model(
            sample_laplace_pair_apart, location_scale_posterior(standard_laplace), laplace_log_likelihood, raw_values
        ),
        training_size=2,
        needs_floor=True,
    ),
}


# The chain


@compiled
def add_exponential(peak: float, total: float, term: float) -> tuple[float, float]:
    """Add exp(term) to a sum held as total * exp(peak)."""
    if term > peak:
        return term, total * math.exp(peak - term) + 1
    if term < peak - 50:  # lost to rounding, and common enough that skipping exp saves time
        return peak, total
    return peak, total + math.exp(term - peak)


@functools.cache
def compile_chain(name: str) -> Callable:
    """The four-step chain for one problem. Closing over the models lets the compiler inline them."""
    sample0, posterior0, log_likelihood0, _ = PROBLEMS[name].null
    sample1, posterior1, log_likelihood1, _ = PROBLEMS[name].alternative

    @compiled_entry
    def chain(
        rng: Generator, x: Array, limits: Limits, statistics0: Array, statistics1: Array, batches: int, steps: int
    ) -> Array:
        """Advance x in place, and return each batch's log sum of likelihoods under each model."""
        theta0, theta1 = np.zeros(x.size + 1), np.zeros(x.size + 1)
        theta0[0] = theta1[0] = 1.0
        log_sums = np.empty((batches, 2))
        for batch in range(batches):
            peak0, total0, peak1, total1 = -1e300, 0.0, -1e300, 0.0
            for _ in range(steps):
                posterior0(rng, x, theta0)
                sample0(rng, theta0, limits, x)
                posterior1(rng, x, theta1)
                sample1(rng, theta1, limits, x)
                peak0, total0 = add_exponential(peak0, total0, log_likelihood0(theta0, statistics0))
                peak1, total1 = add_exponential(peak1, total1, log_likelihood1(theta1, statistics1))
            log_sums[batch, 0], log_sums[batch, 1] = peak0 + math.log(total0), peak1 + math.log(total1)
        return log_sums

    return chain


def as_group(data: Any, shift: float = 0.0, scale: float = 1.0) -> Group:
    """Standardise observations, or any summary with fields n, mean and sd."""
    if hasattr(data, "sd"):
        sd = math.nan if data.sd is None else float(data.sd) / scale
        return Group(float(data.n), (float(data.mean) - shift) / scale, (float(data.n) - 1) * sd**2, None)
    values = (np.asarray(data, dtype=np.float64) - shift) / scale
    if values.ndim != 1 or values.size == 0 or not np.isfinite(values).all():
        raise ValueError("each group must be a 1-D array of finite numbers")
    return Group(float(values.size), values.mean(), values.size * values.var(), values)


def split_groups(name: str, data: Any, stated_count: int | None) -> list[Any]:
    if PROBLEMS[name].null is not EQUAL_MEANS:
        return [data]
    expected = 2 if name == "two_sample_greater" else stated_count or max(len(data), 2)
    if len(data) != expected:
        raise ValueError(f"{name} needs {expected} groups, not {len(data)}")
    return list(data)


def checked_limits(name: str, low: float, high: float, floor: float) -> Limits:
    """Refuse sets on which the chain has no stationary law or a rejection loop could not end."""
    problem = PROBLEMS[name]
    if not low < high or (name == "exponential_mean" and high <= 0):
        raise ValueError("the box is empty")
    if problem.needs_box and math.isinf(high - low):
        raise ValueError(f"{name} needs a finite b")
    widest_spread = max(high, -low) if problem.training_size == 1 else high - low
    if problem.needs_floor and not 0 < floor < widest_spread:
        raise ValueError(f"{name} needs a positive floor that fits in the box")
    if floor and not problem.needs_floor:
        raise ValueError(f"{name} takes no floor")
    return float(low), float(high), float(floor)


def run(
    name: str,
    data: Any,
    *,
    b: float | None = None,
    center: float | None = None,
    floor: float = 0.0,
    transitions: int = 1_000_000,
    seed: int = 0,
    **problem_args: float,
) -> Estimate:
    """Estimate log BF10 for one of `PROBLEMS`, with training samples in [center - b, center + b].

    `data` is a 1-D array or a summary with fields n, mean and sd; grouped problems take a list of these.
    `center` defaults to the location that the problem fixes, or else to the mean of all observations.
    `floor` is the least |x| for the scale pair and the least |x1 - x2| for the location-scale pair.
    `problem_args` are mu0, sigma, sigma0, theta0 or groups; a location defaults to 0 and a scale to 1.

    The standard error comes from 100 batch means, so a batch must be long next to the chain's mixing time.
    """
    if name not in PROBLEMS:
        raise ValueError(f"unknown problem {name!r}; choose from {', '.join(PROBLEMS)}")
    problem = PROBLEMS[name]
    if unknown := set(problem_args) - {problem.location_argument, problem.scale_argument, "groups"}:
        raise TypeError(f"{name} does not take {', '.join(sorted(unknown))}")
    parts = split_groups(name, data, problem_args.get("groups"))

    if problem.location_argument or name in ("exponential_mean", "normal_vs_laplace_scale"):
        shift = problem_args.get(problem.location_argument, 0.0)
    else:
        shift = pooled_statistics([as_group(part) for part in parts])[-1]
    scale = problem_args.get(problem.scale_argument, 1.0)
    groups = [as_group(part, shift, scale) for part in parts]
    middle = 0.0 if center is None else (center - shift) / scale
    half_width = math.inf if b is None else b / scale
    limits = checked_limits(name, middle - half_width, middle + half_width, floor / scale)

    rng = np.random.default_rng(seed)
    start = (0.0, 1.0) if math.isinf(half_width) else limits[:2]
    x = rng.uniform(*start, size=problem.training_size or len(groups) + 1)
    if name == "exponential_mean":
        x = np.abs(x)
    statistics = problem.null.statistics(groups), problem.alternative.statistics(groups)
    advance = functools.partial(compile_chain(name), rng, x, limits, *statistics)
    advance(1, BURN_IN)  # this call also compiles

    steps = math.ceil(transitions / BATCHES)
    started = time.perf_counter()
    log_sums = advance(BATCHES, steps)
    seconds = time.perf_counter() - started
    return Estimate(*ratio_of_means(log_sums), BATCHES * steps, seconds)


def ratio_of_means(log_sums: Array) -> tuple[float, float]:
    """log BF10 and its delta-method error, from a row of two log sums (null, alternative) for each batch."""
    log_totals = np.logaddexp.reduce(log_sums, axis=0)
    shares = np.exp(log_sums - log_totals)
    se = np.std(shares[:, 1] - shares[:, 0], ddof=1) * math.sqrt(len(log_sums))
    return float(log_totals[1] - log_totals[0]), float(se)
