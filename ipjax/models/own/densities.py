"""Models from a log-density, a CDF and a log default prior alone."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.constraints import Box
from ipjax.core.constraint import Constraint, Sampler
from ipjax.core.values import Observed, Theta
from ipjax.models.own.gridded import GriddedModel, Range
from ipjax.numerics import inversion
from ipjax.numerics.fingerprints import Fingerprinted, scalar_function
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array, is_traced, whole_number
from ipjax.numerics.truncated import Truncation


class DensityModel(GriddedModel):
    density: Fingerprinted = field(static=True)
    distribution: Fingerprinted = field(static=True)
    prior: Fingerprinted = field(static=True)
    bounds: Range = field(static=True)
    most_values: int = field(static=True)  # of a discrete model in a box; 0 for a continuous one

    @property
    def support(self) -> Range:
        return self.bounds

    @property
    def discrete(self) -> bool:
        return self.most_values > 0

    @property
    def nanoseconds(self) -> float:
        # Each observation's anchor takes 27 values of the CDF, at 50 nodes of a second parameter; a draw takes 30.
        calls = self.size * ((0, 27, 27 * 50)[len(self.names)] + 30 * (not self.discrete))
        return super().nanoseconds + calls * self.distribution.nanoseconds + 4 * self.most_values

    def _call(self, function: Fingerprinted, x: list[Array], values: Any) -> Array:
        def one(*numbers: Array) -> Array:
            return function(*numbers[: len(x)], dict(zip(self.names, numbers[len(x) :], strict=True)))

        return jnp.vectorize(one)(*x, *values).astype(float)

    def log_density_of(self, x: Array, values: list[Array]) -> Array:
        return self._call(self.density, [x], values)

    def cdf(self, x: Array, values: list[Array]) -> Array:
        return self._call(self.distribution, [x], values)

    def log_prior(self, values: Array) -> Array:
        return self._call(self.prior, [], values)

    def observable(self, x: Array) -> Array:
        return jnp.round(x) if self.discrete else x

    def restrict(self, constraint: Constraint, theta: Theta, design: Array) -> Truncation:
        if constraint.interval_for(self.size) is None:
            if thinned := constraint.by_rejection(Sampler(self.size, theta, self._in_box, self._nearest)):
                return thinned
            raise ValueError("a model from a density needs a Box, a Ball or a Region")
        values, (low, high) = list(self.values(theta)), self.limits(constraint)
        if self.discrete:
            integers = jnp.ceil(low) + np.arange(self.most_values)[:, None] + jnp.zeros_like(theta.scale)
            log_masses = jnp.where(integers <= high, self.log_density_of(integers, values), -jnp.inf)
            draw, log_mass = inversion.enumerated(integers, log_masses)
            log_mass = jnp.where(jnp.floor(high) - jnp.ceil(low) < self.most_values, log_mass, jnp.nan)
        else:
            ends = low + jnp.zeros_like(theta.scale), high + jnp.zeros_like(theta.scale)
            draw, log_mass = inversion.by_cdf(
                lambda x: self.cdf(x, values), lambda x: self.log_density_of(x, values), *ends
            )
        return Truncation(draw, self.size * log_mass)

    def _in_box(self, theta: Theta, center: Array, half_width: Array, u: Array) -> Array:
        return self.restrict(Box(half_width, center), theta, None).draw(u)

    def _nearest(self, theta: Theta, x: Array) -> Array:
        x = self.observable(x)
        return jnp.where((self.bounds.low <= x) & (x <= self.bounds.high), x, jnp.nan)

    def check(self, observed: Observed) -> Observed:
        assert observed.data.sample is not None
        y = observed.data.sample.values
        outside = ((y < self.bounds.low) | (y > self.bounds.high)).any(-1)
        checked.refuse(outside, f"the data lie outside a model's support, {self.bounds.low:g} to {self.bounds.high:g}")
        fractional = (y % 1 != 0).any(-1) & self.discrete
        checked.refuse(fractional, "a discrete model needs whole numbers, and these data are not")
        return observed

    def check_set(self, constraint: Constraint) -> None:
        if constraint.bounded and not is_traced(constraint):
            half_width = constraint.half_width(self.size)
            low = np.maximum(constraint.center - half_width, self.bounds.low)
            high = np.minimum(constraint.center + half_width, self.bounds.high)
            count = np.floor(high) - np.ceil(low) + 1
            checked.refuse(count < 1 if self.discrete else low >= high, "the box holds none of a model's support")
            if self.discrete and count.max() > self.most_values:
                raise ValueError(
                    f"the box holds {count.max():.0f} whole numbers; give the model most_values= at least that"
                )


def model_from_density(
    log_density: Callable[..., Array],
    cdf: Callable[..., Array],
    log_prior: Callable[..., Array],
    parameters: dict[str, Any],
    *,
    support: Any = (None, None),
    discrete: bool = False,
    most_values: int = 128,
) -> DensityModel:
    """A model of independent observations, with at most two parameters. The functions are JAX functions of numbers.

    Args:
        log_density, cdf: `(x, theta)` for one observation, where theta is a dict of the parameters.
        log_prior: `(theta)` to the log default prior, which may be improper.
        parameters: each name's range, such as `{"mu": (None, None), "sigma": (0, None)}`. The CDF must be monotone
            in the first, so put a location or a rate first, and a scale or a shape second.
        support: the range of an observation.
        discrete: observations are whole numbers, of which a box may hold `most_values`.
    """
    if not isinstance(parameters, dict) or len(parameters) > 2:
        raise ValueError(
            "parameters must be a dict of at most two ranges by name; beyond that, use model_from_functions"
        )
    most_values = whole_number(most_values, "most_values", 2, 2**16)
    ranges = tuple(Range.of(bounds, f"the range of {name}") for name, bounds in parameters.items())
    x, theta = np.float64(math.pi), dict.fromkeys(parameters, np.float64(0.5))
    return DensityModel(
        max(len(ranges), 1),
        tuple(parameters),
        ranges,
        scalar_function(log_density, "log_density", x, theta),
        scalar_function(cdf, "cdf", x, theta),
        scalar_function(log_prior, "log_prior", theta),
        Range.of(support, "support"),
        most_values * bool(discrete),
    )
