"""Models from a log-density and a log default prior alone."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.constraints import Box
from ipjax.constraints.mapped_box import MappedBox
from ipjax.core.constraint import Constraint, Sampler
from ipjax.core.values import Observed, Theta
from ipjax.models.own import foreign
from ipjax.models.own.gridded import GriddedModel
from ipjax.numerics import densities, inversion, peaks, separated
from ipjax.numerics.fingerprints import Fingerprinted, scalar_function
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import field, replace
from ipjax.numerics.ranges import Range
from ipjax.numerics.tracing import Array, is_traced, precisely, whole_number
from ipjax.numerics.truncated import Truncation

_MOST_TERMS = 2**14  # of the sum that checks a density's total
_CHEAP = 50  # nanoseconds for a CDF that is quicker to bisect than a grid is to fill


class DensityModel(GriddedModel):
    density: Fingerprinted = field(static=True)
    distribution: Fingerprinted | None = field(static=True)
    prior: Fingerprinted = field(static=True)
    most_values: int = field(static=True)  # cells of a discrete model's law in a box

    @property
    def evaluation_nanoseconds(self) -> float:
        return super().evaluation_nanoseconds + (self.density.nanoseconds + self.prior.nanoseconds) / 5

    @property
    def nanoseconds(self) -> float:
        cells = self.most_values if self.discrete else densities.CELLS
        return super().nanoseconds + cells * self.evaluation_nanoseconds

    def _call(self, function: Any, x: list[Array], values: Any) -> Array:
        def one(*numbers: Array) -> Array:
            return function(*numbers[: len(x)], dict(zip(self.names, numbers[len(x) :], strict=True)))

        arguments = (jnp.asarray(argument, float) for argument in (*x, *values))
        return densities.with_finite_slopes(lambda *each: jnp.vectorize(one)(*each).astype(float))(*arguments)

    def log_density_of(self, x: Array, values: list[Array]) -> Array:
        return self._call(self.density, [x], values)

    def log_prior(self, values: Array) -> Array:
        return self._call(self.prior, [], values)

    def rounding_risk(self, largest: Array) -> Array:
        """Any untraced call takes float64. The terms of a count's log-probability cancel, the more the larger it is."""
        return math.inf if self.shapes else 2 + self.discrete * largest / 100

    def log_total(self, values: Array, near: Array) -> Array:
        """Of one observation's density over its support, or NaN where that reaches too far from `near` to tell."""
        if self.discrete:
            k = jnp.maximum(near - _MOST_TERMS // 2, np.ceil(self.support.low)) + np.arange(_MOST_TERMS)
            terms = peaks.finite(jnp.where(k <= self.support.high, self.log_density_of(k, list(values)), -jnp.inf))
            ends = jnp.maximum(jnp.where(k[0] - 1 < self.support.low, -jnp.inf, terms[0]), terms[-1])
            return jnp.where(ends < -25, jax.nn.logsumexp(terms), jnp.nan)
        log_density = functools.partial(self._log_density_on_line, list(values))
        low, start, high = self.support.within(jnp.stack([-1e150, near, 1e150]))
        nodes, log_weights = peaks.find(log_density, start, 1 + abs(start), low, high, 30).grid(_MOST_TERMS)
        terms = peaks.finite(log_density(nodes))
        reaches_bound = (((nodes <= low) | (nodes >= high)) & (terms > -10)).any()
        return jnp.where(reaches_bound, jnp.nan, jax.nn.logsumexp(terms + log_weights))

    def _log_density_on_line(self, values: list[Array], z: Array) -> Array:
        x, log_slope = self.support.natural(z)
        return self.log_density_of(once(x), values) + log_slope

    def limits(self, constraint: Constraint) -> tuple[Array, Array]:
        if isinstance(constraint, MappedBox):
            return self.sample_at(0.0, constraint), self.sample_at(1.0, constraint)
        return super().limits(constraint)

    def sample_at(self, places: Array, constraint: Constraint) -> Array:
        if isinstance(constraint, MappedBox):
            return constraint.support.natural(constraint.center + constraint.b * (2 * jnp.asarray(places) - 1))[0]
        return super().sample_at(places, constraint)

    def restrict(self, constraint: Constraint, theta: Theta, design: Array) -> Truncation:
        """A continuous law is inverted on the real line, where it has no pole at a bound of its support."""
        if not isinstance(constraint, Box | MappedBox) and constraint.interval_for(self.size) is None:
            if thinned := constraint.by_rejection(Sampler(self.size, theta, self._in_box, self._nearest)):
                return thinned
            raise ValueError("a model from a density needs a Box, a SpreadBox, a Ball or a Region")
        values, floor, fineness = list(self.values(theta)), constraint.least_spread, self.fineness
        natural, mapped, zeros = self.support.natural, self.support.within, jnp.zeros_like(theta.scale)
        log_density = functools.partial(self._log_density_on_line, values)

        def between(*ends: Array) -> Truncation:
            low, high = (end + zeros for end in ends)
            if self.discrete:
                log_mass = functools.partial(self.log_density_of, values=values)
                return densities.whole_numbers(log_mass, low, high, self.most_values, fineness)
            if self.distribution is None:
                draw, log_mass = densities.between(log_density, mapped(low), mapped(high), fineness)
            else:
                draw, log_mass = inversion.by_cdf(
                    lambda z: self._call(self.distribution, [natural(z)[0]], values),
                    log_density,
                    mapped(low),
                    mapped(high),
                )
            return Truncation(lambda u: once(jnp.clip(natural(draw(u))[0], low, high)), log_mass)

        def shifted(z: Array, sign: int) -> Array:
            gap = sign * jnp.asarray(floor)
            return z + gap if isinstance(constraint, MappedBox) else mapped(natural(z)[0] + gap)

        low, high = self.limits(constraint)
        if floor is None:
            draw, log_mass = between(low, high)
            return Truncation(draw, self.size * log_mass)
        if self.size == 1:
            return separated.away_from(between, constraint.center, floor, constraint.b)
        draw, log_mass = densities.apart(log_density, mapped(low + zeros), mapped(high + zeros), shifted, fineness)
        return Truncation(lambda u: once(natural(draw(u))[0]), log_mass)

    def _in_box(self, theta: Theta, center: Array, half_width: Array, u: Array) -> Array:
        return self.restrict(Box(half_width, center), theta, None).draw(u)

    def _nearest(self, theta: Theta, x: Array) -> Array:
        x = jnp.round(x) if self.discrete else x
        return jnp.where((self.support.low <= x) & (x <= self.support.high), x, jnp.nan)

    def check(self, observed: Observed) -> Observed:
        assert observed.data.sample is not None
        y, (low, high) = observed.data.sample.values, self.support
        checked.refuse(((y < low) | (y > high)).any(-1), f"the data lie outside a model's support, {low:g} to {high:g}")
        fractional = (y % 1 != 0).any(-1) & self.discrete
        checked.refuse(fractional, "a discrete model needs whole numbers, and these data are not")
        return observed

    def check_set(self, constraint: Constraint) -> None:
        if constraint.least_spread is not None and (self.discrete or self.size > 2):
            raise ValueError("SpreadBox needs training samples of one or two continuous values; use Box")
        if constraint.bounded and not is_traced(constraint) and not isinstance(constraint, MappedBox):
            half_width = constraint.half_width(self.size)
            low = np.maximum(constraint.center - half_width, self.support.low)
            high = np.minimum(constraint.center + half_width, self.support.high)
            least = 0 if constraint.least_spread is None else constraint.least_spread
            empty = np.floor(high) < np.ceil(low) if self.discrete else high - low <= least
            checked.refuse(empty, "the box holds none of a model's support")


def _second_is_inner(model: DensityModel) -> bool:
    """A location or a rate is integrated inside, and a scale or a shape outside.

    Where the ranges do not tell, the outer one is that whose posterior from two close values is about 1.5 wide.
    """
    first, second = (
        (name in model.shapes, not span.whole) for name, span in zip(model.names, model.ranges, strict=True)
    )
    if first != second:
        return first > second

    @jax.jit
    def quartile_ranges() -> Array:
        t, x = np.linspace(-20, 20, 201), model.support.natural(jnp.array([2.0, 2.2]))[0]
        heights = model.log_posterior(x.round() if model.discrete else x, t[:, None], t[None])
        shares = jax.nn.softmax(peaks.finite(heights), None)
        return 0.2 * (1 + (jnp.abs(jnp.stack([shares.sum(1), shares.sum(0)]).cumsum(1) - 0.5) < 0.25).sum(1))

    oddness = np.abs(np.log(precisely(quartile_ranges) / 1.5))
    return bool(oddness[1] > oddness[0])


def model_from_density(
    log_density: Callable[..., Any],
    cdf: Callable[..., Array] | None = None,
    log_prior: Any = None,
    parameters: dict[str, Any] | None = None,
    *,
    support: Any = None,
    discrete: bool | None = None,
    most_values: int = 128,
) -> DensityModel:
    """A model of independent observations, with at most two parameters. The functions are JAX functions of numbers.

    Args:
        log_density: `(x, theta)` for one observation, where theta is a dict of the parameters. Or a function of theta
            alone that returns a distribution, such as one of NumPyro's, which supplies `cdf`, `support` and `discrete`.
        cdf: `(x, theta)`, optional. It makes draws quicker, and is ignored if it is a slow loop such as `gammainc`.
        log_prior: `(theta)` to the log default prior, which may be improper.
        parameters: each name's range, such as `{"mu": (None, None), "sigma": (0, None)}`.
        support: the range of an observation; by default, the real line.
        discrete: observations are whole numbers.
        most_values: a box with more whole numbers than this has them grouped, at an error that is part of `se`.

    >>> import jax.numpy as jnp
    >>> rayleigh = ipjax.model_from_density(
    ...     lambda x, theta: jnp.log(2 * x * theta["rate"]) - theta["rate"] * x**2,
    ...     log_prior=lambda theta: -jnp.log(theta["rate"]),
    ...     parameters={"rate": (0, None)},
    ...     support=(0, None),
    ... )
    """
    if parameters is None and isinstance(log_prior, dict):  # given in order, without the CDF
        cdf, log_prior, parameters = None, cdf, log_prior
    if not isinstance(parameters, dict) or len(parameters) > 2:
        raise ValueError(
            "parameters must be a dict of at most two ranges by name; beyond that, use model_from_functions"
        )
    ranges = tuple(Range.of(bounds, f"the range of {name}") for name, bounds in parameters.items())
    x, theta = np.float64(math.pi), dict.fromkeys(parameters, np.float64(0.5))
    if foreign.is_distribution(getattr(log_density, "__self__", log_density)) and not callable(log_density):
        raise TypeError("log_density must be a function, such as lambda theta: Gamma(theta['shape'], theta['rate'])")
    if callable(log_density) and len(inspect.signature(log_density).parameters) == 1:
        bounds, is_discrete = foreign.support_of(log_density, theta)
        support, discrete = bounds if support is None else support, is_discrete if discrete is None else discrete
        density = foreign.method(log_density, "log_density", x, theta)
        below = foreign.optional_method(log_density, "cdf", x, theta)
    else:
        density = scalar_function(log_density, "log_density", x, theta)
        below = None if cdf is None else scalar_function(cdf, "cdf", x, theta)

    def is_shape(name: str) -> bool:
        along = jax.make_jaxpr(lambda value: jax.jvp(lambda v: density(x, theta | {name: v}), (value,), (value,)))
        return "digamma" in str(along(0.5))

    model = DensityModel(
        max(len(ranges), 1),
        tuple(parameters),
        ranges,
        density,
        below if below is not None and below.nanoseconds < _CHEAP else None,
        scalar_function(log_prior, "log_prior", theta),
        whole_number(most_values, "most_values", 2, 2**16),
        shapes=tuple(filter(is_shape, parameters)),
        support=Range.of((None, None) if support is None else support, "support"),
        discrete=bool(discrete),
    )
    return replace(model, swapped=len(ranges) == 2 and _second_is_inner(model))
