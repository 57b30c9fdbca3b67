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

from ipjax.core.model import Model
from ipjax.core.transition import Step
from ipjax.core.values import Theta
from ipjax.estimators.averages import Summing
from ipjax.estimators.row import data_of
from ipjax.estimators.sums import LOG_ZERO, Sums
from ipjax.numerics import noise
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array, with_slope_of

_HANDOVER = 150  # the chain takes densities up to about this many times the box's uniform one
_REACH = 0.25  # in half-widths: roughly the largest scale that is handed on
_PROMISE = 0.3  # the power of the two default marginals' product that u(x) roughly follows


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
    log_promise: Array  # a guess at log u(x), up to a constant
    source: Theta


def _resample(samples: _Samples, count: int, u: Array) -> _Samples:
    """Systematic, in proportion to weight times promise. Frozen choices keep derivatives unbiased."""
    frozen = jax.lax.stop_gradient(samples.log_weight + samples.log_promise)
    top = frozen.max()
    running = jnp.cumsum(once(jnp.exp(frozen - top)))
    parent = jnp.searchsorted(running, (jnp.arange(count) + u) * (running[-1] * (1 - 1e-6) / count))
    samples = samples._replace(log_weight=samples.log_weight - frozen + top + jnp.log(running[-1] / count))
    return jax.tree.map(lambda leaf: once(leaf[..., parent]), samples)


class Relay(Summing):
    replicates: int = field(static=True)  # each has its own slice of a pool of designs

    def _sizes(self) -> tuple[list[int], list[int]]:
        """The noise of the new paths, and of one leg."""
        null, alternative = self.row.pair.null, self.row.pair.alternative
        new = [max(null.data_noise, alternative.data_noise), null.size, 1]
        return new, [null.size, 1, 1, max(null.posterior_noise, alternative.posterior_noise)]

    @property
    def noise_size(self) -> int:
        new, leg = self._sizes()
        return sum(new) + 2 * sum(leg)

    def _new_paths(self, u: Array) -> Filter:
        row, bulk = self.row, self.bulk

        def one(model: Model, nodes: Array) -> Paths:
            theta, log_weight = model.data_posterior(u[: model.data_noise], data_of(row, bulk), nodes, row.constraint)
            return Paths(theta, log_weight, theta)

        return one(row.pair.null, bulk.null_nodes), one(row.pair.alternative, bulk.alternative_nodes)

    def unfilled(self, like: Array) -> Filter:
        paths = self._new_paths(jnp.full((self._sizes()[0][0], *like.shape), 0.5))
        return tuple(path._replace(log_weight=jnp.full_like(like, LOG_ZERO)) for path in paths)  # type: ignore[return-value]

    def _sample(self, model: Model, other: Model, paths: Paths, u: Array, design: Array) -> _Samples:
        own = model.restrict(self.row.constraint, paths.theta, design)
        x, log_mass = own.draw(u), own.log_mass
        if self.row.constraint.interval is not None:
            # A derivative along the paths would grow at every leg. So x keeps its place in the box, and its density
            # carries the derivative instead; a floor would move against the box, so it cannot be treated this way.
            # Nor can the zero of a model without an intercept, unless the box is centred on it.
            origin, unit = self.row.box
            zeros = [one.mean for one in (model, other) if getattr(one, "mean", None) is not None]  # type: ignore[attr-defined]
            holds = jnp.abs(zeros[0] - origin) < 1e-6 * unit if zeros else True
            x = with_slope_of(jnp.where(holds, origin + unit * jax.lax.stop_gradient((x - origin) / unit), x), x)
            held_mass = model.log_density(x, paths.theta, design) + model.size * jnp.log(unit)
            log_mass = with_slope_of(jnp.where(holds, held_mass, log_mass), log_mass)
        log_marginal = once(model.log_marginal(x, design))
        log_weight = once(jnp.maximum(paths.log_weight + log_mass - log_marginal, LOG_ZERO))
        # Tight samples have small weights, but the chain gives them a high density, as both default marginals do.
        log_promise = _PROMISE * (log_marginal + other.log_marginal(x, design))
        return _Samples(x, design, log_weight, log_promise, paths.source)

    def _cross(self, samples: _Samples, other: Model, place: Theta, offset: Array, u: Array) -> tuple[Paths, Array]:
        """The paths that are handed on, and the log of the part that the chain at `place` accounts for."""
        constraint, box = self.row.constraint, self.row.box
        x, design, log_weight, _, source = _resample(samples, len(offset), offset[0])
        log_handover = math.log(_HANDOVER) - other.size * jnp.log(2 * box.unit)

        place = place.in_frame(box.inverse())
        chained = once(other.log_density(x, place, design) - other.restrict(constraint, place, design).log_mass)
        met = log_weight + chained - jax.nn.softplus(2 * (chained - log_handover))

        theta, log_widened = other.widened_posterior(u[: other.posterior_noise], x, design, _REACH * box.unit)
        log_mass = once(other.restrict(constraint, theta, design).log_mass)
        share = jax.nn.log_sigmoid(2 * (other.log_density(x, theta, design) - log_mass - log_handover))
        log_weight += other.log_marginal(x, design) + log_widened - log_mass + share
        return Paths(theta, once(log_weight), source), once(met)

    def advance(self, old: Filter, step: Step, u: Array) -> tuple[Filter, tuple[Terms, Terms]]:
        """`u` ends in this estimator's own noise."""
        new_sizes, leg_sizes = self._sizes()
        data_u, new_u, (new_design,), *legs = noise.split(u[-self.noise_size :], new_sizes + 2 * leg_sizes)
        out_u, (out_design,), (out_offset,), out_posterior, back_u, (back_design,), (back_offset,), back_posterior = (
            legs
        )
        if self.row.pair.pooled:  # keep to the slice that the chain is using
            start = jnp.minimum(jnp.floor(step.design * self.replicates), self.replicates - 1)
            new_design, out_design, back_design = (
                (start + part) / self.replicates for part in (new_design, out_design, back_design)
            )
        models, places = (self.row.pair.null, self.row.pair.alternative), (step.origin, step.theta1)

        def joined(*trees: Array) -> Array:
            return jax.tree.map(lambda *leaves: once(jnp.concatenate(leaves, -1)), *trees)

        def round_trip(home: int, new: Paths) -> tuple[Paths, Terms]:
            model, other = models[home], models[1 - home]
            samples = self._sample(model, other, *joined((new, new_u, new_design), (old[home], out_u, out_design)))
            away, first = self._cross(samples, other, places[1 - home], out_offset, out_posterior)
            samples = self._sample(other, model, away, back_u, back_design)
            back, second = self._cross(samples, model, places[home], back_offset, back_posterior)
            return back, joined((away.source, first), (back.source, second))

        null, alternative = (round_trip(home, new) for home, new in enumerate(self._new_paths(data_u)))
        return (null[0], alternative[0]), (null[1], alternative[1])

    def gather(self, total: Sums, old: Filter, step: Step, u: Array, weight: Array) -> tuple[Sums, Filter]:
        """Resampling evens out a step's terms, so the diagnostics see their sum as one weight."""
        paths, terms = self.advance(old, step, u)
        return self.kept(total, Sums.of(*(jax.nn.logsumexp(met, keepdims=True) for _, met in terms)), weight), paths
