"""Models with at most two parameters, whose default posteriors are integrated and inverted on grids.

Parameters are mapped to the real line, and only the log-density is used. The outer one's grid follows its marginal
posterior. At each of its nodes, the inner one's grid crowds round the modes that single observations give it.
"""

import abc
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.constraints import Box
from ipjax.core.approximate import Approximate
from ipjax.core.constraint import Constraint
from ipjax.core.values import Data, Fit, Nodes, Theta
from ipjax.models.numerical_posterior import Quadrature, pick
from ipjax.models.own.base import OwnModel
from ipjax.numerics import inversion, noise, peaks
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import field, replace
from ipjax.numerics.ranges import REAL_LINE, Range
from ipjax.numerics.tracing import Array, is_traced, precisely

_DEPTH = 11  # in the log: how far below its peak a density is followed
_INNER, _OUTER, _DRAW = 18, 22, 60  # cells of each axis, and of the inner one where it is drawn from
_PROBES = 128  # training samples on which the grids are compared with finer ones
_IMPROPER = 0.08  # a flat tail's mass grows by 0.19 in the log, when the grid is refined and reaches further
# A user's function may overflow before that, and so hide a flat tail. Then its mass shows beyond this coordinate.
_NEAR, _HIDDEN = 150.0, 0.35
_PREDICTIVE_POINTS = 16  # of the data's posterior for each training sample, since they cost far less than a step


class _Grid(NamedTuple):
    nodes: Array
    log_weights: Array
    heights: Array

    @property
    def log_mass(self) -> Array:
        return once(jax.nn.logsumexp(once(self.log_weights + self.heights), 0))

    def draw(self, u: Array) -> Array:
        return once(inversion.tabulated(self.nodes, self.heights).draw(u))


class GriddedModel(OwnModel, Quadrature, Approximate):
    ranges: tuple[Range, ...] = field(static=True)
    swapped: bool = field(static=True, default=False, kw_only=True)  # the second parameter is the inner one
    shapes: tuple[str, ...] = field(static=True, default=(), kw_only=True)  # parameters inside a gamma function
    support: Range = field(static=True, default=REAL_LINE, kw_only=True)
    discrete: bool = field(static=True, default=False, kw_only=True)
    refinement: Array | None = field(default=None, kw_only=True)  # only while the grids' error is measured

    @abc.abstractmethod
    def log_density_of(self, x: Array, values: list[Array]) -> Array:
        """Of single observations; all arguments broadcast."""

    @abc.abstractmethod
    def log_prior(self, values: Array) -> Array: ...

    @property
    def fineness(self) -> Array:
        return 1 if self.refinement is None else self.refinement[0]

    @property
    def nanoseconds(self) -> float:
        """A search takes about 25 values. The estimator's marginal comes with the draw, which its price allows for."""
        search = 25 if self._reconciles else 50
        values = 1, search + _DRAW, (search + _INNER) * (12 + _OUTER) / 2.5
        return self.size * values[len(self.names)] * self.evaluation_nanoseconds

    @property
    def costly_marginal(self) -> bool:
        return len(self.names) == 2

    @property
    def posterior_noise(self) -> int:
        return len(self.names)

    def resized(self, size: int) -> Self:
        return replace(self, size=size)

    def limits(self, constraint: Constraint) -> tuple[Array, Array]:
        """Of the observations that the constraint and the model both allow."""
        center, b = (constraint.center, constraint.b) if constraint.bounded else (0.0, 1.0)
        return jnp.maximum(center - b, self.support.low), jnp.minimum(center + b, self.support.high)

    def sample_at(self, places: Array, constraint: Constraint) -> Array:
        """Observations at places from 0 to 1 across the set."""
        low, high = self.limits(constraint)
        x = low + (high - low) * places
        return jnp.clip(jnp.round(x), jnp.ceil(low), jnp.floor(high)) if self.discrete else x

    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        """The inner parameter fits a sample about `loc`, a place in the box. The outer one is `log_scale`."""
        places = 0.9 * loc + 0.09 * jnp.tanh(jnp.exp(log_scale)) * np.linspace(-1, 1, self.size)[:, None]
        x = self.sample_at((places + 1) / 2, constraint)
        if not self.names:
            return self.theta(x[:0])
        return self.theta(jnp.stack(self.natural(self._sample_peak(x, log_scale).first, log_scale)[0]))

    def coordinates(self, theta: Theta) -> tuple[Array, Array]:
        """The outer parameter is the one that may slide away, as a scale does toward zero."""
        t = [span.unbounded(value) for span, value in zip(self.ranges, theta.loc, strict=False)] or [theta.loc[0]]
        return jnp.arcsinh(t[-self.swapped]), jnp.clip(t[self.swapped - 1], -1e9, 1e9)

    def natural(self, inner: Array, outer: Array) -> tuple[list[Array], Array]:
        """The parameters, and the log prior density of the coordinates."""
        coordinates = (outer, inner) if self.swapped else (inner, outer)
        mapped = [span.natural(t) for span, t in zip(self.ranges, coordinates, strict=False)]
        values = [once(value) for value, _ in mapped]
        return values, sum(log_slope for _, log_slope in mapped) + (self.log_prior(values) if values else 0)

    def _reach(self, is_outer: bool, dtype: np.dtype) -> Array:
        """Of a coordinate. A huge shape leaves no digits in a difference of log gamma functions.

        Finer grids reach further, which shows any mass that lies beyond.
        """
        index, limits = int(is_outer != self.swapped), jnp.finfo(dtype)
        reach: Array = math.log(1e-3 / limits.eps if self.names[index] in self.shapes else limits.max)
        if self.refinement is not None:
            reach = jnp.minimum(reach, self.refinement[1])
        return (1e18 if self.ranges[index].whole else reach) * (0.63 + 0.17 * self.fineness)

    def _find(self, is_outer: bool, log_density: Callable[[Array], Array], z: Array, depth: float) -> peaks.Peak:
        """A location's search starts at `z`, the observations on the real line, with steps as long as their range."""
        reach, start, step = self._reach(is_outer, z.dtype), jnp.zeros_like(z), jnp.full((), 2, z.dtype)
        if not is_outer and self.ranges[self.swapped].whole:
            start, step = z, jnp.where(jnp.ptp(z, 0) > 0, jnp.ptp(z, 0), 1)
        return peaks.find(log_density, start, step, -reach, reach, depth * self.fineness**0.5)

    def kinks(self, values: Array) -> Array:
        return jnp.nan_to_num(self.support.unbounded(jnp.asarray(values)), posinf=0, neginf=0)

    # The posterior of a training sample, for every lane at every step.

    @property
    def _reconciles(self) -> bool:
        """Whether the outer parameter is a dispersion, which makes any two values plausible at once."""
        if not self.size == len(self.names) == 2:
            return self.size == 1
        name, span = self.names[not self.swapped], self.ranges[not self.swapped]
        return span == (0, math.inf) and (name in self.shapes or not self.discrete)

    def log_posterior(self, x: Array, inner: Array, outer: Array) -> Array:
        values, log_prior = self.natural(inner, outer)
        return log_prior + sum(self.log_density_of(one, values) for one in x)

    def _sample_peak(self, x: Array, outer: Array) -> peaks.Peak:
        """The single values' modes or, where light tails put a narrow peak between those, that one."""
        x, outer = jax.lax.stop_gradient((x.reshape(len(x), *[1] * (outer.ndim + 1 - x.ndim), *x.shape[1:]), outer))
        z, depth = self.kinks(x) + jnp.zeros_like(outer), 2 * _DEPTH / len(x) ** 1.5

        def each_alone(inner: Array) -> Array:
            values, log_prior = self.natural(inner, outer)
            return log_prior / len(x) + self.log_density_of(x, values)

        def and_together(inner: Array) -> Array:
            return jnp.concatenate([each_alone(inner[:-1]), depth / _DEPTH * self.log_posterior(x, inner[-1:], outer)])

        if self._reconciles:
            return self._find(False, each_alone, z, depth).merged()
        found = self._find(False, and_together, jnp.concatenate([z, z.mean(0, keepdims=True)]), depth)
        alone, joint = peaks.Peak(*(part[:-1] for part in found)).merged(), peaks.Peak(*(part[-1] for part in found))
        between = jnp.minimum(joint.first - alone.first, alone.last - joint.first) > 1.5 * joint.width
        return jax.tree.map(functools.partial(jnp.where, between), joint, alone)

    def _inner(self, x: Array, outer: Array, cells: int) -> _Grid:
        nodes, log_weights = self._sample_peak(x, outer).grid(cells, self.fineness)
        return _Grid(nodes, log_weights, peaks.finite(self.log_posterior(x, nodes, outer)))

    def _outermost(self, x: Array) -> _Grid:
        """For the marginal posterior of the outer coordinate, or of the only one."""
        if len(self.names) == 1:
            return self._inner(x, jnp.zeros_like(x[0]), _DRAW)
        fixed = jax.lax.stop_gradient(x)
        peak = self._find(True, lambda outer: self._inner(fixed, outer, _INNER).log_mass, fixed[0], _DEPTH)
        nodes, log_weights = peak.grid(_OUTER, self.fineness)
        return _Grid(nodes, log_weights, self._inner(x, nodes, _INNER).log_mass)

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        if not self.names:
            return self.theta(x[:0])
        outer = self._outermost(x).draw(u[-1])
        inner = self._inner(x, outer, _DRAW).draw(u[0]) if len(self.names) == 2 else outer
        return self.theta(jnp.stack(self.natural(inner, outer)[0]))

    def log_marginal(self, x: Array, design: Array) -> Array:
        return self._outermost(x).log_mass if self.names else sum(self.log_density_of(one, []) for one in x)

    def log_density(self, x: Array, theta: Theta, design: Array) -> Array:
        return sum(self.log_density_of(one, list(self.values(theta))) for one in x)

    # The error of those grids.

    def _refining(self, measure: Callable[["GriddedModel"], Array]) -> tuple[Array, Array]:
        """What grids twice as fine change in the rows of a measure, and where the first, log mᴺ(x), is infinite."""
        settings = jnp.array([[1, jnp.inf], [2, jnp.inf], [1, _NEAR / 0.8]])  # the fineness, and a limit on the reach
        usual, fine, near = jax.lax.map(lambda one: measure(replace(self, refinement=one)), settings)
        return fine - usual, ~(jnp.abs(fine - usual)[0] < _IMPROPER) | ((usual - near)[0] > _HIDDEN)

    def is_improper(self, x: Array) -> Array:
        return self._refining(lambda model: model.log_marginal(x, None)[None])[1]

    def grid_error(self, constraint: Constraint) -> float:
        """The mean size of the change in log mᴺ(x), and the mean change in log f(x | θ) / P(θ) at θ drawn given x.

        The change is to grids twice as fine, with the same noise, for samples x all over the widest set of a batch.
        """
        if is_traced(constraint) or not constraint.bounded:
            constraint = Box.between(*precisely(self.support.natural, np.array([0.0, 3.0]))[0])
        widest = np.nanargmax(np.broadcast_to(constraint.b, constraint.shape))
        one = jax.tree.map(lambda leaf: np.broadcast_to(leaf, constraint.shape).flat[widest], constraint)
        x, ((of_marginal, of_draw), failed) = precisely(_changes, self, one)
        if failed.any() if self.discrete else failed.mean() > 0.5:
            sample = ", ".join(f"{value:.4g}" for value in x[:, failed.argmax()])
            raise ValueError(
                f"the posterior of {' and '.join(self.names)} given the training sample ({sample}) is improper, or the "
                "log-density or the prior is not finite there. Check support= and discrete=, and that the log-density "
                "does not underflow; or give a prior that falls off faster, a larger size= in the pair, or a Box "
                "without such samples"
            )
        return float(np.nan_to_num(abs(of_marginal), nan=1).clip(0, 1).mean() + abs(np.nanmean(of_draw.clip(-1, 1))))

    # The data's posterior.

    @property
    def free(self) -> tuple[bool, bool]:
        return len(self.names) > 0, len(self.names) > 1

    @property
    def multimodal(self) -> bool:
        """A lone location may have a mode at each cluster of values."""
        return len(self.names) == 1 and self.ranges[0].whole

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        assert data.sample is not None
        return data.sample.total(lambda y: self.log_density_of(y, list(self.values(theta))), theta.scale)

    def log_joint(self, data: Data, inner: Array, outer: Array) -> Array:
        assert data.sample is not None
        values, log_prior = self.natural(inner, outer)
        log_joint = log_prior + data.sample.total(lambda y: self.log_density_of(y, values), inner)
        for is_outer, t in zip((False, True), (inner, outer)[: len(self.names)], strict=False):
            log_joint = jnp.where(jnp.abs(t) <= self._reach(is_outer, inner.dtype), log_joint, -jnp.inf)
        return jnp.where(jnp.isfinite(log_joint), log_joint, -jnp.inf)

    def inner_peak(self, data: Data, mode: Array, outer: Array) -> tuple[Array, Array]:
        data, outer = jax.lax.stop_gradient((data, outer))
        assert data.sample is not None
        z = self.kinks(data.sample.values)
        ends = jnp.stack([z.mean(), z.mean() + z.std()] if self.ranges[self.swapped].whole else [z[0]])
        peak = self._find(False, lambda inner: self.log_joint(data, inner, outer), ends, 1)
        return peak.first[0], 0.6 * peak.width[0]

    def mode(self, data: Data) -> Array:
        def profile(outer: Array) -> Array:
            center, width = self.inner_peak(data, None, outer[0])
            return jax.nn.logsumexp(
                self.log_joint(data, center + width * np.arange(-6, 7), outer), keepdims=True, b=width
            )

        data = jax.lax.stop_gradient(data)
        if len(self.names) < 2:
            return jnp.zeros(3)
        peak = self._find(True, profile, jnp.zeros(1), 1)
        return jnp.stack([0, peak.first[0], 0.6 * peak.width[0]])

    def outer_width(self, data: Data, mode: Array) -> Array:
        return mode[2]

    def node_values(self, inner: Array, outer: Array) -> list[Array]:
        return [*self.natural(inner, outer)[0], outer, outer][:2]

    def fit(self, data: Data, tolerance: float) -> Fit:
        # A closer fit would be lost beside the error of the chain's own grids.
        return super().fit(data, max(tolerance, 1e-3 * self.free[1]))._replace(scale=np.ones(len(data.counts)))

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        first, second, log_weight = pick(nodes, u[0])
        return self.theta(jnp.stack([first, second])[: len(self.names)]), log_weight

    def log_predictive_ratio(
        self, u: Array, x: Array, design: Array, data: Data, nodes: Nodes | None, toward: Constraint
    ) -> Array:
        spread = (u[:1] + np.arange(_PREDICTIVE_POINTS, dtype=u.dtype)[:, None] * 0.618034) % 1
        theta, log_weight = self.data_posterior(spread[None], data, nodes, toward)
        terms = peaks.finite(log_weight + self.log_density(x, theta, design))
        return jax.nn.logsumexp(terms, 0) - math.log(_PREDICTIVE_POINTS) - self.log_marginal(x, design)


@functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})  # it runs once, on few samples
def _changes(model: GriddedModel, constraint: Constraint) -> tuple[Array, tuple[Array, Array]]:
    """Training samples whose ranges are from 1% to all of the set's, and what finer grids change for each."""
    u = noise.uniforms(noise.shifts(np.zeros(2, np.uint32), 0, 1, 4)[0], _PROBES, np.dtype(float))
    extent = 0.01 ** u[0]
    places = (1 - extent) * u[1] + extent * np.linspace(0, 1, model.size)[:, None]
    x = model.sample_at(places.at[:, :2].set(np.arange(2)) if model.discrete else places, constraint)

    def measured(model: GriddedModel) -> Array:
        theta = model.posterior(u[2:], x, None)
        log_mass = model.restrict(constraint, theta, None).log_mass
        return jnp.stack(
            [model.log_marginal(x, None), model.log_density(x, theta, None) - (0 if log_mass is None else log_mass)]
        )

    return x, model._refining(measured)
