"""Normal models with an unknown variance: a fixed mean, a free one, or one mean for each group."""

import functools
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.core.capabilities import (
    GroupMeans,
    NormalSamples,
    NullPriorOnGrid,
    PriorShape,
    TabulatedPrior,
    closed_form_fit,
)
from ipjax.core.constraint import Constraint, Frame, Law
from ipjax.core.values import Data, Fit, Nodes, Observed, Theta
from ipjax.core.vectorised import VectorisedModel
from ipjax.families import Normal
from ipjax.models import normal_transfer, variance_prior
from ipjax.models.gamma_scale import DataScale, GammaScale
from ipjax.numerics import noise
from ipjax.numerics.lanes import larger, once, row_sum
from ipjax.numerics.modules import field, replace
from ipjax.numerics.special import LOG_SQRT_2PI
from ipjax.numerics.tracing import Array, is_traced, namespace
from ipjax.numerics.truncated import Truncation, normal_draw_about


class LeastSquares(NamedTuple):
    means: Array  # (groups, lanes) for a training sample, (groups,) for data
    counts: Array
    residual: Array  # of a training sample, half the sum of squares; of data, log(sum of squares / n)


def above_rounding(total: Array, x: Array) -> Array:
    """Half a sum of squares, kept above the rounding of x: a smaller σ would draw equal values for ever after."""
    limits = jnp.finfo(x.dtype)
    return once(larger(total, jax.lax.stop_gradient(limits.eps * x[0]) ** 2 + limits.tiny**0.6))


class NormalModel(TabulatedPrior, NormalSamples, GroupMeans):
    """With several groups, a training sample has one value from each, and a second from one picked at random."""

    groups: int = field(static=True)  # free means; with none, the mean is `mean`
    mean: Array = None
    scale: GammaScale = field(default_factory=lambda: GammaScale(power=2))

    @property
    def degrees(self) -> int:
        return self.size - self.groups

    @property
    def posterior_noise(self) -> int:
        return noise.gamma_noise_size(self.degrees) + self.groups

    @property
    def data_noise(self) -> int:
        return 1 + self.groups

    @property
    def has_normal_law(self) -> bool:
        return True

    def in_frame(self, frame: Frame) -> Self:
        mean = None if self.mean is None else frame.location(self.mean)
        return replace(self, mean=mean, scale=self.scale.in_frame(frame))

    def at(self, loc: Array, log_scale: Array) -> Theta:
        rows = jnp.broadcast_to(loc if self.groups else self.mean, (max(self.groups, 1), *log_scale.shape))
        return Theta(rows, *self.scale.at(log_scale))

    def parameters(self, theta: Theta) -> dict[str, Array]:
        names = ["mu"] if self.groups == 1 else [f"mu{group + 1}" for group in range(self.groups)]
        return {**dict(zip(names, theta.loc, strict=False)), "sigma": theta.scale}

    def _doubled(self, design: Array) -> Array:
        """1 in the row of the group that gives two values."""
        group = jnp.minimum(jnp.floor(design * self.groups), self.groups - 1)
        return (np.arange(self.groups)[:, None] == group).astype(group.dtype)

    def law(self, theta: Theta, design: Array) -> Law:
        loc = theta.loc
        if self.groups > 1:
            loc = once(jnp.concatenate([loc, row_sum(self._doubled(design) * loc)[None]]))
        return Law(Normal(), self.size, loc, theta.scale)

    def restrict(self, constraint: Constraint, theta: Theta, design: Array) -> Truncation:
        general = super().restrict(constraint, theta, design)
        if self.groups or constraint.interval is None:
            return general
        low, high = constraint.interval
        return general._replace(draw=lambda u: normal_draw_about(self.mean, theta.scale, low, high, u))

    def training_fit(self, x: Array, design: Array) -> LeastSquares:
        if self.groups > 1:
            doubled = self._doubled(design)
            gap = x[-1] - row_sum(doubled * x[:-1])
            means, counts, total = x[:-1] + doubled * gap / 2, 1 + doubled, gap * gap / 4
        else:
            means = (row_sum(x) / self.size if self.groups else jnp.full_like(x[0], self.mean))[None]
            counts, total = self.size, row_sum((x - means) ** 2) / 2
        return LeastSquares(means, counts, above_rounding(total, x))

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        means, counts, total = self.training_fit(x, design)
        scale_u, mean_u = noise.split(u, [self.posterior_noise - self.groups, self.groups])
        scale, unbounded = self.scale.posterior(scale_u, total, self.degrees)
        loc = means + scale * jax.lax.rsqrt(1.0 * counts) * noise.normal(mean_u) if self.groups else means
        return Theta(once(loc), scale, unbounded)

    def log_marginal(self, x: Array, design: Array) -> Array:
        log_counts = math.log((1, self.size, 2)[min(self.groups, 2)])
        total = self.training_fit(x, design).residual
        return self.scale.log_marginal(total, self.degrees) - self.degrees * LOG_SQRT_2PI - log_counts / 2

    @property
    def gap_is_sufficient(self) -> bool:
        """Whether mᴺ(x) is 1 / (2 |gap|), for the gap between two values with one mean."""
        return self.degrees == 1 and self.scale.side == "any"

    def log_reciprocal_marginal(self, u: Array, law: Law, constraint: Constraint, design: Array) -> Array:
        """The log of an unbiased estimate of ∫ law(x) / mᴺ(x) dx over the set, for a law with this model's pattern."""
        if self.gap_is_sufficient and self.size == 2:
            log_gap = constraint.log_normal_gap(law.loc[0], law.scale, u)
            if log_gap is not None:
                return log_gap + math.log(2)
        if not (self.gap_is_sufficient and constraint.is_product):
            x, log_weight = constraint.weighted_draw(law, u)
            return log_weight - self.log_marginal(x, design)
        draw, log_mass = constraint.restrict(law)
        # With Q the quantile function, the mean gap is the integral of v (Q(½ + v/2) - Q(½ - v/2)) over v in (0, 1).
        v = once(jnp.exp(jnp.log(u[0]) / 3) * (1 - jnp.finfo(u.dtype).eps))
        if self.groups > 1:
            draw = constraint.restrict(law._replace(size=2, loc=law.loc[-1:])).draw
        ends = draw(once(0.5 + np.array([[0.5], [-0.5]], u.dtype) * v))
        gap = ends[0] - ends[1]
        return once(log_mass) + jnp.log(jnp.maximum(gap, 1e-9 * law.scale) / (1.5 * v))

    def importance_noise(self, posterior_u: Array, sample_u: Array) -> tuple[Array, Array, Array] | None:
        """Above a boundary, σ never gets small, so tight samples are single rare events; and so are huge σ."""
        if self.scale.side != "above":
            return None
        offsets = 2 * sample_u[1:] - 1
        radius = once(functools.reduce(jnp.maximum, jnp.abs(offsets)))
        eps = jnp.finfo(radius.dtype).eps
        others = jnp.clip((sample_u[0] + offsets * radius / 2) % 1, eps, 1 - eps)
        weight = 2 * radius ** (self.size - 1) * 3 * posterior_u[0] ** 2
        bent = jnp.concatenate([posterior_u[:1] ** 3, posterior_u[1:]]), jnp.concatenate([sample_u[:1], others])
        return once(bent[0]), once(bent[1]), weight

    @property
    def tabulates(self) -> bool:
        return self.groups < 2

    def integrates_transfer(self, alternative: VectorisedModel, constraint: Constraint) -> bool:
        free_mean = isinstance(alternative, NormalModel) and alternative.groups == 1 and alternative.gap_is_sufficient
        return free_mean and constraint.has_pair_moments(self.mean)

    def transfer_density(self, constraint: Constraint, nodes: Array, typical: Array, depth: Array, u: Array) -> Array:
        return normal_transfer.density(self.mean, constraint, nodes, typical, depth, u)

    def solves_prior(self, alternative: VectorisedModel, constraint: Constraint) -> bool:
        boundary = self.scale.boundary
        if self.scale.side != "below" or not constraint.is_box:
            return False
        return is_traced(boundary) or bool(np.all(boundary >= variance_prior.LEAST_BOUNDARY))

    def solved_prior(self, nodes: Array, refinement: int) -> NullPriorOnGrid:
        return variance_prior.solve(self.scale, self.typical_log_scale(), nodes, refinement)

    @property
    def prior_shape(self) -> PriorShape:
        bounded = self.scale.side == "below"
        lower_rate = 2 if bounded else 0.42 * self.degrees if self.groups else 0.6
        return PriorShape(self.degrees, lower_rate, bounded, located=self.groups == 1)

    @property
    def fixed_location(self) -> Array:
        return self.mean

    def typical_log_scale(self) -> Array:
        return self.scale.typical_log_scale(
            0.5 * namespace(self).log(1 / 3 + (0 if self.mean is None else self.mean**2))
        )

    def scale_statistic(self, x: Array, u: Array) -> Array:
        return jnp.log(self.training_fit(x, None).residual / (self.degrees / 2)) / 2

    def scale_kernel(self, offset: Array) -> Array:
        return self.scale.kernel(offset, self.degrees)

    def log_stretch(self, theta: Theta) -> Array:
        return self.scale.log_stretch(theta.scale, theta.unbounded)

    def observe(self, raw: Any) -> Observed:
        groups = checked.stack_groups([checked.spread_of(group) for group in self._samples(raw)])
        spread, within = checked.pool(groups)
        if self.groups > 1:
            checked.refuse(spread.n <= self.groups, "at least one group needs two observations, to show the variance")
        checked.refuse(spread.n < 2, "at least two observations are needed, and there are fewer")
        magnitude = namespace(spread).maximum(abs(spread.lowest), abs(spread.highest))
        where = " within every group" if self.groups > 1 else ""
        checked.refuse(checked.is_constant(within, magnitude), f"the data are constant{where}: they have no variance")
        means = groups.mean_from(spread.mean[..., None]) / within[..., None]
        data, order = Data(groups.n, means), None
        if self.groups > 1 and self.exchangeable:  # so that the order of the groups cannot change the answer
            order = namespace(data).lexsort((groups.n, means))
            data = jax.tree.map(lambda leaf: namespace(data).take_along_axis(leaf, order, -1), data)
        return Observed(Frame(spread.mean, within), data, spread, order)

    def _samples(self, raw: Any) -> list[Any]:
        if self.groups < 2:
            return [raw]
        if not isinstance(raw, list | tuple):
            raise ValueError(f"grouped data must be a list of {self.groups} samples or summaries, one for each group")
        if len(raw) != self.groups:
            raise ValueError(f"the problem has {self.groups} groups, but the data have {len(raw)}")
        return list(raw)

    def data_fit(self, data: Data) -> LeastSquares:
        """In the data's frame, the sum of squares within groups is n."""
        n = data.counts.sum()
        if self.groups > 1:
            return LeastSquares(data.statistics, data.counts, jnp.zeros_like(n))
        mean = (data.counts / n * data.statistics).sum() if self.groups else self.mean
        return LeastSquares(mean[None], n[None], jnp.log1p((data.counts / n * (data.statistics - mean) ** 2).sum()))

    def scale_given(self, data: Data, extra_squares: Array = 0.0) -> DataScale:
        n, residual = data.counts.sum(), self.data_fit(data).residual
        log_estimate = residual + jnp.log1p(extra_squares / n * jnp.exp(-residual)) - jnp.log1p(-self.groups / n)
        return DataScale(self.scale, (n - self.groups) / 2, log_estimate)

    def data_scale(self, data: Data, nodes: Nodes | None) -> Array:
        return jnp.exp(self.data_fit(data).residual / 2)

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        n = data.counts.sum()
        squares = row_sum(data.counts[:, None] * (data.statistics[:, None] - theta.loc) ** 2)
        return -n * jnp.log(theta.scale) - (n + squares) / (2 * theta.scale**2) + n / 2

    def log_data_marginal(self, data: Data) -> Array:
        return self.log_marginal_with(data, 0.0)

    def log_marginal_with(self, data: Data, extra_squares: Array) -> Array:
        log_counts = jnp.log(self.data_fit(data).counts).sum() if self.groups else 0
        return (
            self.scale_given(data, extra_squares).log_marginal() + self.groups * (LOG_SQRT_2PI + 0.5) - log_counts / 2
        )

    @closed_form_fit
    def fit(self, data: Data) -> Fit:
        log_marginal = self.log_data_marginal(data)
        return Fit(log_marginal, jnp.zeros_like(log_marginal), self.data_scale(data, None))

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        means, counts, _ = self.data_fit(data)
        shift, squares = self.pull(means, counts, toward)
        scales, log_weight = self.draw_scale(u[0], data, 0.0, squares)
        if not self.groups:
            return Theta(jnp.broadcast_to(means[:, None], u[:1].shape), *scales), log_weight
        error = scales.scale * jax.lax.rsqrt(counts)[:, None]
        z, moved = noise.normal(u[1:]), shift[:, None] / error
        log_weight -= row_sum(moved * (z + moved / 2))
        return Theta(once((means + shift)[:, None] + error * z), *scales), log_weight

    def pull(self, means: Array, counts: Array, toward: Constraint) -> tuple[Array, Array]:
        """How a training sample in a box that misses the data would move the means and the sum of squares."""
        if not toward.bounded:
            return jnp.zeros_like(means), 0.0
        gap = jnp.clip(means, toward.center - toward.b, toward.center + toward.b) - means
        added = self.size / len(means)
        shift = gap * added / (counts + added)
        return jax.lax.stop_gradient((shift, (counts * gap * shift).sum()))

    def draw_scale(self, u: Array, data: Data, squares: Array, pulled: Array) -> tuple[Any, Array]:
        """From the posterior with `squares` added to the sum of squares, proposing as if `pulled` were too."""
        target, proposal = self.scale_given(data, squares), self.scale_given(data, squares + pulled)
        scales, log_weight = proposal.draw(u)
        return scales, log_weight + pulled / (2 * scales.scale**2) + (proposal.log_marginal() - target.log_marginal())
