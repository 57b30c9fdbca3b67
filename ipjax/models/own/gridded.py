"""Models with at most two parameters, whose default posteriors are integrated and inverted on grids.

Parameters are mapped to the real line. For a training sample, nodes of the first crowd round the values at which each
observation is in the middle of its law, which the CDF finds at any scale; the second, if any, is integrated outside.
"""

import abc
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.capabilities import DataPosterior
from ipjax.core.constraint import Constraint
from ipjax.core.values import BATCH, Data, Fit, Nodes, Theta
from ipjax.models import numerical_posterior as numerical
from ipjax.models.own.base import OwnModel
from ipjax.numerics import inversion, special
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import field, replace
from ipjax.numerics.packing import in_chunks
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation

_ZOOMS = 14  # each can narrow the data's grid fivefold


class Range(NamedTuple):
    low: float
    high: float

    @staticmethod
    def of(bounds: object, name: str) -> "Range":
        try:
            low, high = bounds  # type: ignore[misc]
            found = Range(-math.inf if low is None else float(low), math.inf if high is None else float(high))  # type: ignore[has-type]
        except (TypeError, ValueError):
            raise ValueError(
                f"{name} must be an interval (low, high), with None for no bound, not {bounds!r}"
            ) from None
        if not found.low < found.high:
            raise ValueError(f"{name} must be an interval with low < high, not {bounds!r}")
        return found

    @property
    def whole(self) -> bool:
        return math.isinf(self.low) and math.isinf(self.high)

    def natural(self, t: Array) -> tuple[Array, Array]:
        """The value at a point of the real line, and the log of its derivative."""
        if self.whole:
            return t, jnp.zeros_like(t)
        if math.isinf(self.high) or math.isinf(self.low):
            return self.low + jnp.exp(t) if math.isinf(self.high) else self.high - jnp.exp(t), t
        width = self.high - self.low
        return self.low + width * jax.nn.sigmoid(t), math.log(width) + special.logistic_log_density(t)

    def search(self, s: Array) -> Array:
        """The part of the real line that is searched, for s in [-1, 1]."""
        if self.whole:
            return jnp.sinh(24 * s)
        return s * (15 if math.isfinite(self.high - self.low) else 28)


class GriddedModel(OwnModel, DataPosterior):
    ranges: tuple[Range, ...] = field(static=True)

    @abc.abstractmethod
    def log_density_of(self, x: Array, values: list[Array]) -> Array:
        """Of single observations; all arguments broadcast."""

    @abc.abstractmethod
    def cdf(self, x: Array, values: list[Array]) -> Array: ...

    @abc.abstractmethod
    def log_prior(self, values: Array) -> Array: ...

    @property
    def support(self) -> Range:
        return Range(-math.inf, math.inf)

    @property
    def nanoseconds(self) -> float:
        return self.size * (100, 700, 16_000)[len(self.names)]

    @property
    def sampler_error(self) -> float:
        """As measured against finer grids and reference values, on normal, Cauchy and count data."""
        return (0, 1e-4, 5e-3)[len(self.names)]

    @property
    def posterior_noise(self) -> int:
        return len(self.names)

    @property
    def data_noise(self) -> int:
        return 1

    def resized(self, size: int) -> Self:
        return replace(self, size=size)

    def limits(self, constraint: Constraint) -> tuple[Array, Array]:
        """Of the observations that the constraint and the model both allow."""
        center, b = (constraint.center, constraint.b) if constraint.bounded else (0.0, 1.0)
        return jnp.maximum(center - b, self.support.low), jnp.minimum(center + b, self.support.high)

    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        """The middle of the posterior of a sample about `loc`, a place in the box."""
        low, high = self.limits(constraint)
        places = 0.9 * loc + 0.09 * jnp.tanh(jnp.exp(log_scale)) * np.linspace(-1, 1, self.size)[:, None]
        x = self.observable(low + (high - low) * (places + 1) / 2)
        return self.posterior(jnp.full_like(x[: len(self.names)], 0.5), x, None)

    def observable(self, x: Array) -> Array:
        return x

    def _natural(self, t: list[Array]) -> tuple[list[Array], Array]:
        mapped = [span.natural(one) for span, one in zip(self.ranges, t, strict=True)]
        return [once(value) for value, _ in mapped], sum(log_slope for _, log_slope in mapped)

    def _log_weight(self, t: list[Array]) -> tuple[list[Array], Array]:
        """The parameters, and their prior density on the real line."""
        values, log_slope = self._natural(t)
        return values, log_slope + (self.log_prior(jnp.stack(jnp.broadcast_arrays(*values))) if values else 0)

    def _log_joint(self, x: Array, t: list[Array]) -> Array:
        values, log_weight = self._log_weight(t)
        return log_weight + sum(self.log_density_of(one, values) for one in x)

    def _anchors(self, x: Array, others: list[Array]) -> tuple[Array, Array]:
        """For each observation, where it pins the first parameter; and the narrowest of their widths."""
        x, others = jax.lax.stop_gradient((x, others))
        shape = jnp.broadcast_shapes(x.shape[1:], *(other.shape for other in others))
        span, ones = self.ranges[0], jnp.ones((len(x), *shape), x.dtype)
        x = x.reshape(len(x), *[1] * (len(shape) - x.ndim + 1), *x.shape[1:])

        def level(t: Array) -> Array:
            return self.cdf(x, self._natural([t, *others])[0])

        first, last = level(span.search(-ones)), level(span.search(ones))
        middle, direction = once((first + last) / 2), once(jnp.sign(last - first))
        anchors = span.search(
            inversion.bisect(lambda s: direction * (level(span.search(s)) - middle) > 0, -ones, ones, 24)
        )
        width = 0.4 * jnp.abs((last - first) / jax.jvp(level, (anchors,), (ones,))[1])
        if not span.whole:
            # An observation that no value puts mid-law, as on the wrong side of a bound, leaves the CDF flat.
            scan = span.search(np.linspace(-1, 1, 15).reshape(-1, *[1] * len(shape)) * ones[0])
            heights = self._log_joint(x, [scan, *others])
            peak = jnp.take_along_axis(scan, jnp.argmax(jnp.nan_to_num(heights, nan=-jnp.inf), 0)[None], 0)
            flat = ~(jnp.abs(last - first) > 1e-4)
            anchors, width = jnp.where(flat, peak, anchors), jnp.where(flat, 2, jnp.minimum(width, 2))
        width = jnp.where(jnp.isfinite(width) & (width > 0), width, 1).min(0)
        ordered = jnp.stack([anchors.min(0), anchors.max(0)])[: len(x)] if len(x) < 3 else jnp.sort(anchors, 0)
        return once(ordered), once(jnp.maximum(width, 8 * jnp.finfo(x.dtype).eps * jnp.abs(anchors).max(0)))

    def _first(self, x: Array, others: list[Array]) -> Truncation:
        """The first parameter's posterior, given the second."""
        anchors, width = self._anchors(x, others)
        cells = 14 if others else 40
        reach = width * (60 if others else 1e5) if self.ranges[0].whole else 30
        ends = [anchors[0] - reach, *((anchors[1:] + anchors[:-1]) / 2), anchors[-1] + reach]
        pieces = [ends[0][None]]
        for anchor, before, after in zip(anchors, ends, ends[1:], strict=False):
            pieces += [
                inversion.graded(anchor, before, width, cells)[-2::-1],
                inversion.graded(anchor, after, width, cells)[1:],
            ]
        nodes = once(jnp.concatenate(pieces))
        return inversion.tabulated(nodes, self._log_joint(x, [nodes, *others]))

    def _second(self, x: Array) -> Truncation:
        """The second parameter's marginal posterior: a coarse pass finds it, and a fine one resolves it."""
        coarse = jnp.asarray(np.linspace(-24, 24, 17)[:, None], x.dtype) + jnp.zeros_like(x[0])
        log_masses = jax.lax.stop_gradient(self._first(x, [coarse]).log_mass)
        center = (jax.nn.softmax(jnp.nan_to_num(log_masses, nan=-1e30) / 2, axis=0) * coarse).sum(0)
        nodes = once(center + jnp.asarray(2.5 * np.sinh(np.linspace(-2.5, 2.5, 33))[:, None], x.dtype))
        return inversion.tabulated(nodes, self._first(x, [nodes]).log_mass)

    def is_improper(self, x: Array) -> Array:
        """Whether the posterior's outermost hundredths lie as far out as its grid goes."""
        tails = jnp.array([0.01, 0.5, 0.99])
        t = jnp.stack(self._drawn(jnp.stack([tails] * len(self.names)), x + jnp.zeros(3)))
        return ~(jnp.ptp(t[-1]) < 24) if not self.ranges[-1].whole else ~jnp.isfinite(t).all()

    def _drawn(self, u: Array, x: Array) -> list[Array]:
        others = [once(self._second(x).draw(u[1]))] if len(self.names) == 2 else []
        return [self._first(x, others).draw(u[0]), *others] if self.names else []

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        return self.theta(jnp.stack(self._natural(self._drawn(u, x))[0]) if self.names else x[:0])

    def log_marginal(self, x: Array, design: Array) -> Array:
        if not self.names:
            return self._log_joint(x, [])
        return once((self._first(x, []) if len(self.names) == 1 else self._second(x)).log_mass)

    def log_density(self, x: Array, theta: Theta, design: Array) -> Array:
        return sum(self.log_density_of(one, list(self.values(theta))) for one in x)

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        assert data.sample is not None
        return data.sample.total(lambda y: self.log_density_of(y, list(self.values(theta))), theta.scale)

    def fit(self, data: Data, tolerance: float) -> Fit:
        return in_chunks(GriddedModel._fit, (self, data), 8 * 129**2 * BATCH)

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        first, second, log_weight = numerical.pick(nodes, u[0])
        return self.theta(jnp.stack([first, second])[: len(self.names)]), log_weight

    def _fit(self, data: Data) -> Fit:
        """A grid that follows the posterior's mean and covariance, from the best draw given a few observations."""
        assert data.sample is not None
        free, y = len(self.names), jax.lax.stop_gradient(data.sample.values)

        def log_posterior(t: Array, data: Data) -> Array:
            values, log_weight = self._log_weight(list(t))
            theta = self.theta(jnp.stack(values) if free else jnp.zeros((0, 1)))
            return jnp.nan_to_num(
                log_weight + self.log_likelihood(data, theta), nan=-jnp.inf, posinf=-jnp.inf, neginf=-jnp.inf
            )

        def grid(points: int, reach: float, mean: Array, root: Array) -> tuple[Array, Array]:
            offsets, weights = numerical.stretched(points, reach)
            index = np.indices((points,) * free).reshape(free, points**free)
            return mean[:, None] + root @ offsets[index], jnp.log(weights)[index].sum(0) + jnp.log(jnp.diag(root)).sum()

        def zoom(_: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
            t, log_weights = grid(17, 7, *frame)
            share = jax.nn.softmax(log_posterior(t, jax.lax.stop_gradient(data)) + log_weights)
            mean = t @ share
            spread = (t - mean[:, None]) * share @ (t - mean[:, None]).T
            return mean, jnp.linalg.cholesky(spread + 0.04 * frame[1] @ frame[1].T)

        frame = jnp.zeros(0), jnp.zeros((0, 0))
        if free:
            places = np.random.default_rng(0).random((self.size + free, 64))
            t = jnp.stack(self._drawn(jnp.asarray(0.1 + 0.8 * places[:free]), y[(places[free:] * len(y)).astype(int)]))
            widths = jnp.diff(jnp.nanquantile(t, np.array([0.2, 0.8]), axis=1), axis=0)[0]
            frame = jax.lax.stop_gradient((t[:, jnp.argmax(log_posterior(t, data))], jnp.diag(widths)))
            frame = jax.lax.fori_loop(0, _ZOOMS, zoom, frame)
        points, reach = (33, 15) if len(y) > 2048 else (1025, 1e4) if free < 2 else (129, 200)
        t, log_weights = grid(points, reach, *frame)
        log_mass = (log_posterior(t, data) + log_weights).reshape(points if free == 2 else 1, 1, -1)
        log_total, error, picked, log_weight = numerical.summarise(log_mass, open_ends=True)
        values = [*self._natural(list(t[:, picked]))[0], *[jnp.ones_like(log_weight)] * 2]
        return Fit(log_total, error, jnp.ones(()), Nodes(values[0], values[1], log_weight, jnp.ones(())))
