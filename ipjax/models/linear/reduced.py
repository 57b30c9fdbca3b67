"""The reduced pair, for the chain to run on. The base is projected out, and the design is the average one.

A training sample is d = q + 1 normal values with variance σ². Under the base their means are 0, and
under the larger model they are (μ, 0). The data are df such values, with means (√κ μ, 0), where κ =
df / d.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ipjax.core.constraint import Constraint, Frame, Law
from ipjax.core.pair import Pair
from ipjax.core.values import Data, Observed, Theta
from ipjax.families import Normal
from ipjax.models.normal import LeastSquares, NormalModel, above_rounding
from ipjax.numerics.lanes import row_sum
from ipjax.numerics.modules import field
from ipjax.numerics.special import LOG_SQRT_2PI
from ipjax.numerics.tracing import Array, namespace


class Statistics(NamedTuple):
    """What `Data.statistics` holds for linear models. The data's frame has the base's residual scale s₀ as its unit."""

    log_residual_shares: Array  # (..., 2): each model's residual sum of squares over the base's
    rounding: Array  # (..., 1): what it may change log BF10 by
    coordinates: Array  # of the alternative's fit

    def packed(self) -> Array:
        return namespace(self).concatenate(self, -1)

    @staticmethod
    def of(data: Data) -> "Statistics":
        return Statistics(data.statistics[..., :2], data.statistics[..., 2:3], data.statistics[..., 3:])


class ReducedModel(NormalModel):
    """`groups` counts the added columns: 0 for the base."""

    which: int = field(static=True, kw_only=True)  # its place in the pair

    @property
    def tabulates(self) -> bool:
        return False

    def observe(self, raw: Any) -> Observed:
        raise NotImplementedError("the problem reduces the response, as only it holds the designs")

    def law(self, theta: Theta, design: Array) -> Law:
        loc = jnp.pad(theta.loc, ((0, 1), (0, 0))) if self.groups else theta.loc
        return Law(Normal(), self.size, loc, theta.scale)

    def training_fit(self, x: Array, design: Array) -> LeastSquares:
        means = x[: self.groups] if self.groups else jnp.zeros_like(x[:1])
        return LeastSquares(means, 1, above_rounding(row_sum(x[self.groups :] ** 2) / 2, x))

    def log_marginal(self, x: Array, design: Array) -> Array:
        total = self.training_fit(x, design).residual
        return self.scale.log_marginal(total, self.degrees) - self.degrees * LOG_SQRT_2PI

    def data_fit(self, data: Data) -> LeastSquares:
        """Only the estimate's length matters, so it is put on the first axis."""
        log_share = Statistics.of(data).log_residual_shares[self.which]
        axis = np.arange(max(self.groups, 1)) == 0
        length = jnp.sqrt(-self.size * jnp.expm1(log_share)) if self.groups else 0 * data.counts
        means = length * axis
        return LeastSquares(means, jnp.broadcast_to(data.counts / self.size, axis.shape), log_share)

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        means, _, log_share = self.data_fit(data)
        squares = jnp.exp(log_share) + row_sum((means[:, None] - theta.loc) ** 2) / self.size
        return -data.counts[0] * (jnp.log(theta.scale) + (squares / theta.scale**2 - 1) / 2)

    def pull(self, means: Array, counts: Array, toward: Constraint) -> tuple[Array, Array]:
        return jnp.zeros_like(means), 0.0


class NotNested(Pair):
    def in_frame(self, frame: Frame) -> Pair:
        raise ValueError(
            "linear models that are not nested have no chain of their own, as each is compared with the columns that "
            "both span; leave out chains=, steps= and estimator=, or run each model against those columns"
        )


def reduced_pair(null_added: int, alternative_added: int) -> Pair:
    size, zero = max(null_added, alternative_added) + 1, np.float64(0)
    null = ReducedModel(size, null_added, None if null_added else zero, which=0)
    alternative = ReducedModel(size, alternative_added, None if alternative_added else zero, which=1)
    return (NotNested if null_added and alternative_added else Pair)(null, alternative)
