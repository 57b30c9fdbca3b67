"""Models from a standard distribution, with a location and a scale that are each free, fixed or in an interval."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.constraint import Constraint, Law
from ipjax.core.values import Data, Fit, Observed, Theta
from ipjax.families import Family, Lifetime, Normal, as_family
from ipjax.models.location_scale import LocationScaleModel
from ipjax.models.own import foreign
from ipjax.models.own.gridded import GriddedModel
from ipjax.numerics import inversion
from ipjax.numerics.fingerprints import Fingerprinted, scalar_function
from ipjax.numerics.modules import field
from ipjax.numerics.ranges import REAL_LINE, Range
from ipjax.numerics.tracing import Array, as_finite
from ipjax.numerics.truncated import Truncation

_WHOLE = {"location": REAL_LINE, "scale": Range(0, math.inf)}


@dataclasses.dataclass(frozen=True)
class Distribution(Family):
    density: Fingerprinted
    cdf: Fingerprinted
    inverse: Fingerprinted | None
    label: str

    def log_density(self, z: Array) -> Array:
        return jnp.vectorize(self.density)(z)

    def log_odds(self, z: Array) -> Array:
        below = jnp.vectorize(self.cdf)(z)
        return jnp.log(below) - jnp.log1p(-below)

    def from_log_odds(self, odds: Array) -> Array:
        return self.quantile(jax.nn.sigmoid(odds))

    def quantile(self, u: Array) -> Array:
        u = jnp.clip(u, 1e-30, 1 - jnp.finfo(u.dtype).epsneg)
        if self.inverse is not None:
            return jnp.vectorize(self.inverse)(u)
        cdf, ends = jnp.vectorize(self.cdf), jnp.full_like(u, 40)
        z = jnp.sinh(inversion.bisect(lambda s: cdf(jnp.sinh(s)) > u, -ends, ends, 16))
        for _ in range(2):  # Newton's steps, which also give the derivative
            slope = jnp.maximum(jnp.exp(self.log_density(z)), 1e-30)
            z += jnp.clip((u - cdf(z)) / slope, -1e-3 * (1 + jnp.abs(z)), 1e-3 * (1 + jnp.abs(z)))
        return z

    def truncated(self, loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
        """A plain CDF has no digits in its upper tail, so there the density serves, as for any user's CDF."""
        loc, scale, low, high = jnp.broadcast_arrays(loc, scale, low, high)
        return inversion.by_cdf(
            lambda x: jnp.vectorize(self.cdf)((x - loc) / scale),
            lambda x: self.log_density((x - loc) / scale) - jnp.log(scale),
            low,
            high,
            lambda level: loc + scale * self.quantile(level),
        )

    def __str__(self) -> str:
        return self.label


def distribution(
    log_density: Any,
    cdf: Callable[..., Array] | None = None,
    quantile: Callable[..., Array] | None = None,
    name: str | None = None,
) -> Distribution:
    """A family on the whole real line, for `model_from_family`.

    Args:
        log_density, cdf, quantile: JAX functions of one number. Without `quantile`, the CDF is inverted numerically.
            In place of all three, give one object that has them as methods, such as a NumPyro distribution.
        name: for printing.

    >>> print(ipjax.distribution(jax.scipy.stats.logistic.logpdf, jax.nn.sigmoid, name="my logistic"))
    my logistic
    """
    z = np.float64(0.5)
    if cdf is None and foreign.is_distribution(log_density):
        if foreign.support_of(lambda: log_density) != ([None, None], False):
            raise ValueError("a family must be continuous on the whole real line; for others, use model_from_density")
        density, below = (foreign.method(lambda: log_density, role, z) for role in ("log_density", "cdf"))
        inverse = foreign.optional_method(lambda: log_density, "quantile", z)
        return Distribution(density, below, inverse, name or type(log_density).__name__)
    density, below = scalar_function(log_density, "log_density", z), scalar_function(cdf, "cdf", z)  # type: ignore[arg-type]
    return Distribution(density, below, quantile and scalar_function(quantile, "quantile", z), name or "custom")


class StandardModel(GriddedModel):
    """The default prior is flat in location and in log scale. Pivots replace the grids where they apply."""

    family: Family = field(static=True)
    fixed: tuple[float | None, float | None] = field(static=True)

    @property
    def unrestricted(self) -> bool:
        return all(span == _WHOLE[name] for name, span in zip(self.names, self.ranges, strict=True))

    @property
    def _pivots(self) -> bool:
        return self.unrestricted and self.size == len(self.names)

    @property
    def nanoseconds(self) -> float:
        return 30 * self.size if self._pivots else super().nanoseconds

    @property
    def costly_marginal(self) -> bool:
        return not self._pivots and super().costly_marginal

    def rounding_risk(self, largest: Array) -> Array:
        return 0

    def grid_error(self, constraint: Constraint) -> float:
        return 0 if self._pivots else super().grid_error(constraint)

    def _plain(self, rows: tuple[int, ...] = ()) -> LocationScaleModel:
        loc, scale = (None if value is None else np.full(rows, value)[()] for value in self.fixed)
        return LocationScaleModel(self.size, loc, scale, self.family)

    def _both(self, values: Any) -> list[Array]:
        free = iter(values)
        return [next(free) if value is None else value for value in self.fixed]

    def _free(self, loc: Array, scale: Array) -> list[Array]:
        return [value for value, fixed in zip((loc, scale), self.fixed, strict=True) if fixed is None]

    def log_density_of(self, x: Array, values: list[Array]) -> Array:
        loc, scale = self._both(values)
        return self.family.log_density((x - loc) / scale) - jnp.log(scale)

    def log_prior(self, values: Array) -> Array:
        log_prior = -jnp.log(values[-1]) if "scale" in self.names else jnp.zeros_like(values[0])
        for value, span in zip(values, self.ranges, strict=True):
            log_prior = jnp.where((span.low <= value) & (value <= span.high), log_prior, -jnp.inf)
        return log_prior

    @property
    def has_normal_law(self) -> bool:
        return isinstance(self.family, Normal)

    def law(self, theta: Theta, design: Array) -> Law:
        loc, scale = (value + jnp.zeros_like(theta.scale) for value in self._both(self.values(theta)))
        return Law(self.family, self.size, loc[None], scale)

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        if not self._pivots:
            return super().posterior(u, x, design)
        theta = self._plain().posterior(u, x, design)
        return self.theta(jnp.stack(self._free(theta.loc[0], theta.scale)))

    def log_marginal(self, x: Array, design: Array) -> Array:
        return self._plain().log_marginal(x, design) if self._pivots else super().log_marginal(x, design)

    def check(self, observed: Observed) -> Observed:
        return self._plain().check(observed) if self.unrestricted else observed

    def fit(self, data: Data, tolerance: float) -> Fit:
        if not self.unrestricted:
            return super().fit(data, tolerance)
        fit = self._plain(data.counts.shape[:1]).fit(data, tolerance)
        assert fit.nodes is not None
        first, second = [*self._free(*fit.nodes[:2]), *fit.nodes[:2]][:2]
        return fit._replace(scale=np.ones(len(data.counts)), nodes=fit.nodes._replace(loc=first, scale=second))


def model_from_family(family: Any, location: Any = None, scale: Any = None) -> StandardModel:
    """location + scale * z, with z from a family: a name such as "Laplace" or "t4", or your own `distribution`.

    Args:
        family: or a distribution object on the whole real line, such as one of NumPyro's.
        location, scale: each is free (None), fixed (a number), or restricted to an interval such as (0, None).

    >>> ipjax.model_from_family("t4", location=(0, None), scale=1).names
    ('location',)
    """
    is_foreign = not isinstance(family, Family) and foreign.is_distribution(family)
    found = distribution(family) if is_foreign else as_family(family)
    if isinstance(found, Lifetime):
        raise ValueError(
            f'{found} describes the logs of the data: use "{found.of_logs}", with on_logs=True in the pair'
        )
    ranges, fixed = {}, []
    for name, given in ("location", location), ("scale", scale):
        fixed.append(
            None
            if given is None or np.ndim(given)
            else float(as_finite(given, f"the {name}", positive=name == "scale"))
        )
        if fixed[-1] is None:
            span = Range.of((None, None) if given is None else given, f"the {name}")
            ranges[name] = Range.of((max(span.low, _WHOLE[name].low), span.high), f"the {name}")
    return StandardModel(max(len(ranges), 1), tuple(ranges), tuple(ranges.values()), found, (fixed[0], fixed[1]))
