"""Location, scale and location-scale models of any standard distribution. Their posteriors come from pivots."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.core.constraint import Frame, Law
from ipjax.core.values import BATCH, MOST_RAW_OBSERVATIONS, Data, Observed, Sample, Tails, Theta
from ipjax.families import Family
from ipjax.models.censoring import refuse_improper, values_and_events
from ipjax.models.numerical_posterior import NumericalPosterior
from ipjax.numerics import special
from ipjax.numerics.fingerprints import retraced
from ipjax.numerics.lanes import larger, once, row_sum
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array, is_traced, namespace


def apart(first: Array, second: Array) -> Array:
    """Values that round to the same number would give a σ that absorbs the chain, and overflows its derivative."""
    limits = jnp.finfo(first.dtype)
    rounding = jax.lax.stop_gradient(limits.eps / 4 * jnp.abs(first)) + limits.tiny**0.4
    return larger(jnp.abs(first - second), rounding)


def _padded(values: Array) -> Sample:
    xp, n = namespace(values), values.shape[-1]
    length = max(8, 1 << (n - 1).bit_length()) if n <= BATCH else -(-n // BATCH) * BATCH
    padding = xp.broadcast_to(values[..., :1], (*values.shape[:-1], length - n))
    return Sample(xp.concatenate([values, padding], -1), (np.arange(length) < n).astype(float))


class LocationScaleModel(NumericalPosterior):
    """A training sample has one value for each free parameter."""

    family: Family = field(static=True)
    on_logs: bool = field(static=True, default=False)  # the family describes the logs of the data
    mean_suffices: bool = field(static=True, default=False)  # for both models of the pair

    @property
    def posterior_noise(self) -> int:
        return self.size

    @property
    def multimodal(self) -> bool:
        """Heavy tails give each cluster of values its own mode, unless the scale can grow to span them."""
        return self.scale is not None and math.isfinite(self.family.tail_index)

    def as_of_now(self, observations: int | None) -> Self:
        return retraced(self)

    def in_frame(self, frame: Frame) -> Self:
        loc = None if self.loc is None else frame.location(self.loc)
        return replace(self, loc=loc, scale=None if self.scale is None else frame.length(self.scale))

    def parameters(self, theta: Theta) -> dict[str, Array]:
        free = {"location": self.loc is None, "scale": self.scale is None}
        return {name: value for name, value in zip(free, (theta.loc[0], theta.scale), strict=True) if free[name]}

    def law(self, theta: Theta, design: Array) -> Law:
        return Law(self.family, self.size, theta.loc, theta.scale)

    def into_tails(self, u: Array, theta: Theta, reach: Array) -> Tails:
        if math.isinf(self.family.tail_index):
            return super().into_tails(u, theta, reach)
        bend = once(jnp.clip(0.3 * jnp.log(reach / theta.scale), 0, 1))
        log_tail = once(jnp.log(2 * jnp.minimum(u, 1 - u)))
        bent = jnp.maximum(jnp.exp((1 + bend) * log_tail) / 2, jnp.finfo(u.dtype).epsneg)

        def log_boost(x: Array) -> Array:
            tail_depth = self.family.tail_index * jnp.log1p(1.5 * jnp.abs(x - theta.loc) / theta.scale)
            return once(row_sum(bend / (1 + bend) * tail_depth - jnp.log1p(bend)))

        return Tails(once(jnp.where(u < 0.5, bent, 1 - bent)), row_sum(jnp.log1p(bend) + bend * log_tail), log_boost)

    def _side(self, x: Array) -> tuple[Array, Array]:
        """The sign of a value about the fixed location, and its probability."""
        sign = jnp.where(x[0] < self.loc, -1, 1)
        return sign, jax.nn.sigmoid(-sign * self.family.log_odds(jnp.zeros((), x.dtype)))

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        if self.scale is not None:
            return self.at(x[0] - self.scale * self.family.quantile(u[0]), jnp.zeros_like(x[0]))
        if self.loc is not None:
            sign, chance = self._side(x)
            z = self.family.from_log_odds(-sign * special.logit(chance * u[0]))
            return self.at(self.loc, jnp.log(apart(x[0], self.loc) / jnp.maximum(jnp.abs(z), 1e-7)))
        # Order two standard draws like the two values, and solve x = loc + scale * z.
        z = once(self.family.quantile(u))
        scale = apart(x[0], x[1]) / jnp.maximum(jnp.abs(z[0] - z[1]), 1e-7)
        return Theta(once((x[0] + x[1]) / 2 - scale * (z[0] + z[1]) / 2)[None], scale)

    def log_marginal(self, x: Array, design: Array) -> Array:
        if self.scale is not None:
            return jnp.zeros_like(x[0]) if self.loc is None else self.law(self.at(x[0], x[0]), design).log_density(x)
        if self.loc is not None:
            return jnp.log(self._side(x)[1] / apart(x[0], self.loc))
        return -jnp.log(2 * apart(x[0], x[1]))

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        assert data.sample is not None
        inverse = 1 / theta.scale
        total = data.sample.total(lambda y: self.family.log_density((y - theta.loc) * inverse), inverse)
        return total + data.counts[0] * jnp.log(inverse)

    def log_posterior(self, data: Data, theta: Theta) -> Array:
        return self.log_likelihood(data, theta)

    def observe(self, raw: Any) -> Observed:
        if self.mean_suffices:
            spread = checked.spread_of(raw, needs_sd=False)
            n, mean = namespace(spread).broadcast_arrays(spread.n, spread.mean)
            counts, zeros = n[..., None], np.zeros((*n.shape, 1))
            sample = Sample(zeros + (spread.remainder / self.scale)[..., None], counts)
            return Observed(Frame(mean[()], self.scale), Data(counts, zeros, sample), spread)

        values = checked.as_values(raw)
        xp, n = namespace(values), values.shape[-1]
        if n > MOST_RAW_OBSERVATIONS:
            raise ValueError(f"this problem takes at most {MOST_RAW_OBSERVATIONS:,} observations, not {n:,}")
        if n < self.size:
            raise ValueError("at least two observations are needed, and there are fewer")
        if self.on_logs:
            checked.refuse(
                (values <= 0).any(-1), "lifetime families need positive data, and these are not all positive"
            )
            values = xp.log(values)
        spread, origin = checked.spread_of(values), xp.median(values, -1)
        deviations, unit = values - origin[..., None], self.scale
        if unit is None:
            if self.loc is None:
                constant = checked.is_constant(spread.rms, abs(spread.mean))
                checked.refuse(constant, "the data are constant: they have no spread")
            distances = xp.abs(deviations if self.loc is None else values - self.loc[..., None])
            unit = xp.median(distances, -1)
            unit = xp.where(unit > 0, unit, distances.mean(-1))
            checked.refuse(unit == 0, "the data are constant at the fixed location: they have no spread")
        scaled = deviations / unit[..., None]
        if not is_traced(scaled):  # a trace in float32 could not hold the limit
            checked.refuse(
                abs(scaled).max(-1) > 1e100, "an observation is over 1e100 times the data's scale from the rest"
            )
        return Observed(Frame(origin, unit), Data(np.full(1, float(n)), np.zeros(1), _padded(scaled)), spread)

    def check(self, observed: Observed) -> Observed:
        """With heavy tails, enough equal values make the likelihood blow up as the scale goes to zero."""
        if self.scale is not None or math.isinf(self.family.tail_index) or is_traced(self, observed):
            return observed
        assert observed.data.sample is not None
        n = int(observed.data.counts[0])
        values, limit = observed.data.sample.values[..., :n], self.family.tail_index
        improper = f"so the {self.family} model's posterior is improper and there is no Bayes factor"
        if self.loc is not None:
            ties = (values == np.asarray(observed.frame.location(self.loc))[..., None]).sum(-1)
            checked.refuse(ties >= limit * (n - ties), f"too many values tie at the null location, {improper}")
        else:
            least, ordered = math.ceil((limit * n + 1) / (limit + 1)), np.sort(values, -1)
            tied = (ordered[..., least - 1 :] == ordered[..., : n - least + 1]).any(-1)
            checked.refuse(tied, f"too many values tie ({least} or more of {n} are equal), {improper}")
        return observed


class CensoredModel(LocationScaleModel):
    """With a free location and scale, for data that may be right-censored. The priors do not change.

    The sample's weights and count are those of the uncensored values, and the statistic is the count of all.
    """

    def observe(self, raw: Any) -> Observed:
        values, events = values_and_events(raw)
        observed, xp = super().observe(values), namespace(events)
        assert observed.data.sample is not None
        padded, weights = observed.data.sample
        weights = weights * xp.pad(events, [(0, 0)] * (events.ndim - 1) + [(0, len(weights) - events.shape[-1])])
        return observed._replace(
            data=Data(weights.sum(-1, keepdims=True), observed.data.counts, Sample(padded, weights))
        )

    def check(self, observed: Observed) -> Observed:
        assert observed.data.sample is not None
        values, weights = (part[..., : int(observed.data.statistics[0])] for part in observed.data.sample)
        refuse_improper(values, weights > 0, self.family.tail_index)
        return observed

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        assert data.sample is not None
        (values, weights), inverse = data.sample, 1 / theta.scale
        censored = Sample(values, (jnp.arange(len(values)) < data.statistics[0]) - weights)
        above = censored.total(lambda y: jax.nn.log_sigmoid(-self.family.log_odds((y - theta.loc) * inverse)), inverse)
        return super().log_likelihood(data, theta) + above
