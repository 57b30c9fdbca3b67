"""Two normal groups that may differ in variance. A training sample is two values from each, in turn.

The vector `Data.statistics` holds the two means, and then the two root mean squares about them.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from ipjax import data as checked
from ipjax.core.capabilities import SeparateScales, SolvedPair, closed_form_fit
from ipjax.core.constraint import Constraint, Frame, Law, Sampler
from ipjax.core.values import Data, Fit, Nodes, Observed, Theta
from ipjax.families import Normal
from ipjax.models import equal_variance_priors
from ipjax.models.gamma_scale import DataScale, GammaScale
from ipjax.models.normal import NormalModel
from ipjax.numerics import noise
from ipjax.numerics.lanes import once, row_sum
from ipjax.numerics.normal_pairs import normal_pair_apart
from ipjax.numerics.special import LOG_SQRT_2PI
from ipjax.numerics.tracing import Array, namespace
from ipjax.numerics.truncated import Truncation, truncated_normal

SCALE = GammaScale(power=2)
_GROUP = NormalModel(size=2, groups=1)


def side_by_side(rows: Array) -> Array:
    """From (4, lanes) to (2, 2 * lanes): the second group's lanes follow the first's, so that one call serves both."""
    return jnp.concatenate([rows[:2], rows[2:]], axis=-1)


def halves(x: Array) -> tuple[Array, Array]:
    """Each group's mean, and half its sum of squares."""
    means, _, total = _GROUP.training_fit(side_by_side(x), None)
    return means.reshape(2, -1), total.reshape(2, -1)


def _in_box(parameters: tuple[Array, Array], center: Array, half_width: Array, u: Array) -> Array:
    loc, scale = (jnp.repeat(rows, 2, axis=0) for rows in parameters)
    return truncated_normal(loc, scale, center - half_width, center + half_width).draw(u)


class FreeGroups(SeparateScales):
    """Each group has its own mean and variance."""

    @property
    def posterior_noise(self) -> int:
        return 4

    @property
    def data_noise(self) -> int:
        return 4

    @property
    def nanoseconds(self) -> float:
        return 60

    def at(self, loc: Array, log_scale: Array) -> Theta:
        return Theta(jnp.broadcast_to(loc, (2, *log_scale.shape)), jnp.exp(log_scale), None, jnp.exp(log_scale))

    def coordinates(self, theta: Theta) -> tuple[Array, Array]:
        """The smaller scale is the one that can wander off."""
        return theta.loc[0], jnp.log(self.scales(theta).min(0))

    def parameters(self, theta: Theta) -> dict[str, Array]:
        return {"mu1": theta.loc[0], "mu2": theta.loc[1], "sigma1": theta.scale, "sigma2": theta.second_scale}

    def _law(self, theta: Theta) -> Law:
        return Law(Normal(), 2, theta.loc.reshape(1, -1), once(self.scales(theta)).ravel())

    def restrict(self, constraint: Constraint, theta: Theta, design: Array) -> Truncation:
        if thinned := constraint.by_rejection(
            Sampler(4, (theta.loc, self.scales(theta)), _in_box, takes_rectangles=True)
        ):
            return thinned
        law = self._law(theta)
        if (floor := constraint.least_spread) is not None:
            both = normal_pair_apart(law.loc[0], law.scale, constraint.center, constraint.b, floor)
        else:
            both = constraint.restrict(law)

        def draw(u: Array) -> Array:
            return once(jnp.concatenate(jnp.split(both.draw(side_by_side(u)), 2, axis=-1)))

        return Truncation(draw, row_sum(both.log_mass.reshape(2, -1)))

    def log_density(self, x: Array, theta: Theta, design: Array) -> Array:
        return row_sum(self._law(theta).log_density(side_by_side(x)).reshape(2, -1))

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        both = _GROUP.posterior(side_by_side(u), side_by_side(x), None)
        first, second = once(both.scale).reshape(2, -1)
        return Theta(both.loc.reshape(2, -1), first, None, second)

    def log_marginal(self, x: Array, design: Array) -> Array:
        return row_sum(_GROUP.log_marginal(side_by_side(x), None).reshape(2, -1))

    def observe(self, raw: Any) -> Observed:
        if not isinstance(raw, list | tuple) or len(raw) != 2:
            raise ValueError("the data must be a list of 2 samples or summaries, one for each group")
        groups = checked.stack_groups([checked.spread_of(group) for group in raw])
        xp, (spread, within) = namespace(groups), checked.pool(groups)
        checked.refuse((groups.n < 2).any(-1), "each group needs at least two observations, to show its variance")
        constant = checked.is_constant(groups.rms, xp.maximum(abs(groups.lowest), abs(groups.highest)))
        checked.refuse(constant.any(-1), "the data are constant within a group: it has no variance")
        means = xp.concatenate([groups.mean_from(spread.mean[..., None]), groups.rms], -1) / within[..., None]
        return Observed(Frame(spread.mean, within), Data(groups.n, means), spread)

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        scales, squares = (
            self.scales(theta),
            data.statistics[2:, None] ** 2 + (data.statistics[:2, None] - theta.loc) ** 2,
        )
        return -row_sum(data.counts[:, None] * (jnp.log(scales) + (squares / scales**2 - 1) / 2))

    def scale_given(self, data: Data) -> DataScale:
        """With one row for each scale."""
        n = data.counts[:, None]
        return DataScale(SCALE, (n - 1) / 2, 2 * jnp.log(data.statistics[2:, None]) - jnp.log1p(-1 / n))

    def log_data_marginal(self, data: Data) -> Array:
        return self.scale_given(data).log_marginal().sum() + (LOG_SQRT_2PI + 0.5 - jnp.log(data.counts) / 2).sum()

    @closed_form_fit
    def fit(self, data: Data) -> Fit:
        log_marginal = self.log_data_marginal(data)
        return Fit(log_marginal, jnp.zeros_like(log_marginal), data.statistics[2:].min())

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        (scales, _), log_weights = self.scale_given(data).draw(u[2:])
        scales = once(scales)
        loc = data.statistics[:2, None] + scales * jax.lax.rsqrt(data.counts)[:, None] * noise.normal(u[:2])
        return Theta(once(loc), scales[0], None, scales[1] if len(scales) > 1 else None), row_sum(log_weights)


class CommonVariance(FreeGroups, SolvedPair):
    @property
    def posterior_noise(self) -> int:
        return 3

    @property
    def data_noise(self) -> int:
        return 3

    def at(self, loc: Array, log_scale: Array) -> Theta:
        return super().at(loc, log_scale)._replace(second_scale=None)

    def parameters(self, theta: Theta) -> dict[str, Array]:
        return {"mu1": theta.loc[0], "mu2": theta.loc[1], "sigma": theta.scale}

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        means, totals = halves(x)
        scale = once(SCALE.posterior(u[2:], row_sum(totals), 2).scale)
        return Theta(once(means + scale * 0.5**0.5 * noise.normal(u[:2])), scale)

    def log_marginal(self, x: Array, design: Array) -> Array:
        return SCALE.log_marginal(row_sum(halves(x)[1]), 2) - 2 * LOG_SQRT_2PI - math.log(2)

    def scale_given(self, data: Data) -> DataScale:
        """In the data's frame, the sum of squares within groups is n."""
        n = data.counts.sum().reshape(1, 1)
        return DataScale(SCALE, (n - 2) / 2, -jnp.log1p(-2 / n))

    @property
    def prior_noise(self) -> int:
        return 2

    def log_integral_prior(self, theta: Theta, u: Array, refinement: int) -> Array:
        scales = theta.scale[None] if theta.second_scale is None else self.scales(theta)
        return equal_variance_priors.log_density(theta.loc, scales, u, refinement)

    def locations_and_scales(self, statistics: Array) -> tuple[Array, Array]:
        return statistics[..., :2], statistics[..., 2:]

    @property
    def least_scale(self) -> float:
        return math.exp(equal_variance_priors.LOWEST + 1)
