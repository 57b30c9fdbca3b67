"""The bridge for groups with their own scales, one of which can be thousands of times narrower than the set.

The chain then seldom passes within that scale of the group's mean. But a prior changes slowly when all its locations
move together, so the chain's position is spread by a normal shift δ with standard deviation h, and δ is drawn toward
the data. That multiplies each marginal by about 1 + h² π″ / 2π, and most of this cancels in their ratio.
"""

import jax.numpy as jnp

from ipjax.core.capabilities import SeparateScales
from ipjax.core.pair import Pair
from ipjax.core.values import Theta
from ipjax.core.vectorised import VectorisedModel
from ipjax.estimators.averages import Bridge, BridgeWeights
from ipjax.estimators.row import DataArrays, Row, Setting
from ipjax.numerics import noise
from ipjax.numerics.lanes import larger, once
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array, namespace

_WIDEST = 0.2  # h, over the distance to the set's edge
_LARGEST_BIAS = 0.002  # in log BF10, extrapolated from runs with h of 0.125 and 0.375 of that distance


class ShiftedWeights(BridgeWeights):
    widest: float = field(static=True)

    @property
    def noise_size(self) -> int:
        return super().noise_size + 1

    def meeting(
        self, model: VectorisedModel, position: Theta, x: Array, design: Array, theta: Theta, u: Array
    ) -> tuple[Theta, Array, Array]:
        assert isinstance(model, SeparateScales)
        position, box = self.in_data_frame(position), self.row.box
        # A group's two samples must meet within less than this reach, so the weights' tails are light.
        reaches = once(jnp.hypot(model.scales(theta), model.scales(position)))
        groups = jnp.stack([theta.loc, theta.loc - position.loc, reaches], 1)
        target, gap, reach = once(jnp.where(reaches[0] < reaches[1], groups[0], groups[1]))
        widest = self.widest * larger(box.unit - jnp.abs(target - box.origin), 1e-6 * box.unit)
        width = once(widest / (1 + (reach / widest) ** 2))  # next to none where the reach is wide already

        # The shift's own law times a normal density of the remaining gap is again normal.
        total, z = once(jnp.hypot(width, reach)), noise.normal(u[-1])
        standard = once((width * gap / total + reach * z) / total)
        position = position._replace(loc=once(position.loc + width * standard))
        x = model.restrict(self.row.constraint, position, design).draw(u[: model.size])
        return position, once(x), jnp.log(reach / total) + (z * z - standard * standard) / 2


class SmoothedBridge(Bridge):
    def tally(self, setting: Setting, arrays: DataArrays) -> ShiftedWeights:
        assert setting.row is not None
        return ShiftedWeights(setting.row, arrays, _WIDEST / self.refinement)

    def row_errors(self, rows: Row, pair: Pair, relative_scale: Array) -> Array:
        reach = namespace(relative_scale).minimum(relative_scale, 1e3) * self.refinement / _WIDEST
        return _LARGEST_BIAS / (self.refinement * (1 + 2 * reach**2)) ** 2
