"""The bridge in several legs, for data that lie where the chain seldom goes.

With g(x | θ) a model's truncated density and P(θ) its mass, the two integral priors satisfy

    π(θ) = E[P(θ) / mᴺ(x) · u(x)],   x from g(· | θ)
    u(x) = ∫ g(x | θ′) π′(θ′) dθ′ = mᴺ′(x) · E[π′(θ′) / P′(θ′)],   θ′ from the other model's default posterior given x

The chain estimates the first form of u well, apart from the rare θ′ at which g is large. Those are what the second
form draws. So the integral is shared: the chain takes the part where g is small, and the rest is handed to θ′, where
the same question arises one leg further from the data. The paths that do this are a particle filter beside the
chain. Every step adds new ones from the data and takes all of them two legs on, so that the series is never cut
short: once the burn-in has filled the filter, one step's terms estimate the whole of it.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ipjax.core.capabilities import DataPosterior
from ipjax.core.transition import Step
from ipjax.core.values import Theta
from ipjax.estimators.averages import Bridge, Summing
from ipjax.estimators.base import LANES
from ipjax.estimators.row import Kernel
from ipjax.estimators.sums import LOG_ZERO, Sums
from ipjax.numerics import noise
from ipjax.numerics.derivatives import with_slope_of
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array

_HANDOVER = 150  # the chain takes densities up to about this many times the box's uniform one
_LOOK_AHEAD = 0.3  # the power of the two default marginals' product that u(x) roughly follows


class Paths(NamedTuple):
    theta: Theta
    log_weight: Array
    source: Theta  # the draw from the data's posterior that began the path


Filter = tuple[Paths, Paths]  # the paths that began under the null, and under the alternative
Terms = tuple[Theta, Array]  # sources, and log weights whose sum estimates a marginal, times the number of lanes


class _Samples(NamedTuple):
    x: Array
    design: Array
    log_weight: Array
    log_look_ahead: Array  # a guess at log u(x), up to a constant
    source: Theta


def _resample(samples: _Samples, count: int, u: Array) -> _Samples:
    """Systematic, in proportion to weight times the look-ahead. Frozen choices keep derivatives unbiased."""
    frozen = jax.lax.stop_gradient(samples.log_weight + samples.log_look_ahead)
    top = frozen.max()
    running = jnp.cumsum(once(jnp.exp(frozen - top)))
    parent = jnp.searchsorted(running, (jnp.arange(count) + u) * (running[-1] * (1 - 1e-6) / count))
    samples = samples._replace(log_weight=samples.log_weight - frozen + top + jnp.log(running[-1] / count))
    return jax.tree.map(lambda leaf: once(leaf[..., parent]), samples)


class ParticleFilter(Summing):
    def _sizes(self) -> tuple[list[int], list[int]]:
        """The noise of the new paths, and of one leg."""
        null, alternative = self.row.pair.null, self.row.pair.alternative
        new = [self.row.pair.data_noise, null.size, 1]
        return new, [null.size, 1, 1, max(null.posterior_noise, alternative.posterior_noise)]

    @property
    def noise_size(self) -> int:
        new, leg = self._sizes()
        return sum(new) + 2 * sum(leg)

    def _new_paths(self, u: Array) -> Filter:
        row, arrays = self.row, self.arrays

        def one(model: DataPosterior, nodes: Array) -> Paths:
            theta, log_weight = model.data_posterior(u[: model.data_noise], row.data(arrays), nodes, row.constraint)
            return Paths(theta, log_weight, theta)

        null, alternative = row.pair.having(DataPosterior)
        return one(null, arrays.null_nodes), one(alternative, arrays.alternative_nodes)

    def first_paths(self, like: Array) -> Filter:
        paths = self._new_paths(jnp.full((self._sizes()[0][0], *like.shape), 0.5))
        return tuple(path._replace(log_weight=jnp.full_like(like, LOG_ZERO)) for path in paths)  # type: ignore[return-value]

    def _sample(self, model: DataPosterior, other: DataPosterior, paths: Paths, u: Array, design: Array) -> _Samples:
        own = model.restrict(self.row.constraint, paths.theta, design)
        x, log_mass = own.draw(u), own.log_mass
        if self.row.constraint.interval is not None:
            # A derivative along the paths would grow at every leg. So x keeps its place in the box, and its density
            # carries the derivative instead; a floor would move against the box, so it cannot be treated this way.
            origin, unit = self.row.box
            x = with_slope_of(origin + unit * jax.lax.stop_gradient((x - origin) / unit), x)
            log_mass = with_slope_of(model.log_density(x, paths.theta, design) + model.size * jnp.log(unit), log_mass)
        log_marginal = once(model.log_marginal(x, design))
        log_weight = once(jnp.maximum(paths.log_weight + log_mass - log_marginal, LOG_ZERO))
        # Tight samples have small weights, but the chain gives them a high density, as both default marginals do.
        log_look_ahead = _LOOK_AHEAD * (log_marginal + other.log_marginal(x, design))
        return _Samples(x, design, log_weight, log_look_ahead, paths.source)

    def _cross(
        self, samples: _Samples, other: DataPosterior, place: Theta, offset: Array, u: Array
    ) -> tuple[Paths, Array]:
        """The paths that are handed on, and the log of the part that the chain at `place` accounts for."""
        constraint, box = self.row.constraint, self.row.box
        x, design, log_weight, _, source = _resample(samples, len(offset), offset[0])
        log_handover = math.log(_HANDOVER) - other.size * jnp.log(2 * box.unit)

        place = place.in_frame(box.inverse())
        chained = once(other.log_density(x, place, design) - other.restrict(constraint, place, design).log_mass)
        met = log_weight + chained - jax.nn.softplus(2 * (chained - log_handover))

        theta = other.posterior(u[: other.posterior_noise], x, design)
        log_mass = once(other.restrict(constraint, theta, design).log_mass)
        share = jax.nn.log_sigmoid(2 * (other.log_density(x, theta, design) - log_mass - log_handover))
        log_weight += other.log_marginal(x, design) - log_mass + share
        return Paths(theta, once(log_weight), source), once(met)

    def weighted(self, old: Filter, step: Step, u: Array) -> tuple[tuple[Terms, Terms], Filter]:
        """`u` ends in this estimator's own noise."""
        new_sizes, leg_sizes = self._sizes()
        data_u, new_u, (new_design,), *legs = noise.split(u[-self.noise_size :], new_sizes + 2 * leg_sizes)
        out_u, (out_design,), (out_offset,), out_posterior, back_u, (back_design,), (back_offset,), back_posterior = (
            legs
        )
        models, places = self.row.pair.having(DataPosterior), (step.origin, step.theta1)

        def joined(*trees: Array) -> Array:
            return jax.tree.map(lambda *leaves: once(jnp.concatenate(leaves, -1)), *trees)

        def round_trip(home: int, new: Paths) -> tuple[Paths, Terms]:
            model, other = models[home], models[1 - home]
            samples = self._sample(model, other, *joined((new, new_u, new_design), (old[home], out_u, out_design)))
            away, first = self._cross(samples, other, places[1 - home], out_offset, out_posterior)
            samples = self._sample(other, model, away, back_u, back_design)
            back, second = self._cross(samples, model, places[home], back_offset, back_posterior)
            return back, joined((away.source, first), (back.source, second))

        (null, null_terms), (alternative, alternative_terms) = (
            round_trip(home, new) for home, new in enumerate(self._new_paths(data_u))
        )
        return (null_terms, alternative_terms), (null, alternative)

    def terms(self, paths: Filter, step: Step, u: Array) -> tuple[Sums, Filter]:  # type: ignore[override]
        """Resampling evens out a step's terms, so the diagnostics see their sum as one weight."""
        weighted, paths = self.weighted(paths, step, u)
        return Sums.of(*(jax.nn.logsumexp(met, keepdims=True) for _, met in weighted)), paths


class Relay(Bridge):
    summing = ParticleFilter
    twice_differentiable = False  # its paths carry a first derivative only

    def usual_lanes(self, kernel: Kernel) -> int:
        return min(super().usual_lanes(kernel), 64)

    def step_seconds(self, kernel: Kernel, splits: bool, observations: int) -> float:
        return 300e-9 * self.replicates * min(self.lanes, LANES) + 1.2 * super().step_seconds(
            kernel, splits, observations
        )
