"""The smooth bins from which the null's table is made.

Each transition drops the statistics of x′ into them: its scale, and its mean where the location is free. The last
step, from x′ to θ₀′, is then taken exactly, as a convolution, so there is no bandwidth.
"""

import jax.numpy as jnp
import numpy as np

from ipjax.core import transition
from ipjax.core.capabilities import TabulatedPrior
from ipjax.estimators.row import Kernel
from ipjax.estimators.table import Grid, location_position
from ipjax.numerics import splines
from ipjax.numerics.lanes import once, row_sum
from ipjax.numerics.modules import Module, field
from ipjax.numerics.tracing import Array

Places = list[tuple[Array, Array]]  # along one axis: indices, each with its share


class Histogram(Module):
    """Its counts are a flat array of pages, each of `bins` log scales."""

    grid: Grid
    bins: int = field(static=True)
    pages: int = field(static=True)
    dense: bool = field(static=True)  # add by a matrix product, since an accelerator's scatters contend and vary

    def empty(self) -> Array:
        return jnp.zeros(self.pages * self.bins)

    def _layout(self) -> tuple[Array, Array]:
        """The first bin's centre, and the bins' spacing. A set holds the statistic below the typical one plus 1.5."""
        width, low, high = self.grid.span()
        first = width * jnp.sinh(low) - width / 2
        last = width * jnp.sinh(high) + 1 if self.grid.prior_shape.bounded else 1.5
        return self.grid.typical + first, (last - first) / (self.bins - 1)

    def add(
        self, counts: Array, kernel: Kernel, step: transition.Step, u: Array, weight: Array, page: Array = 0
    ) -> Array:
        """Where the location is free, the pages are its splines."""
        first, spacing = self._layout()
        x, importance = transition.importance_sample(*kernel, step, u)
        statistic = kernel.pair.tabulated_null.scale_statistic(x, transition.split_noise(kernel.pair, u).null_posterior)
        position = once(jnp.clip((statistic - first) * (1 / spacing), 0, self.bins - 1.001))
        index, share, weight = position.astype(jnp.int32), position - jnp.floor(position), weight * importance
        scales, pages = [(index, weight * (1 - share)), (index + 1, weight * share)], [(page, 1.0)]
        if self.grid.prior_shape.located:
            knots = self.grid.location_knots
            column, bumps = splines.locate(once(location_position(row_sum(x) / x.shape[0], knots)), knots)
            pages = [(column + offset, bump) for offset, bump in enumerate(bumps)]
        if self.dense:
            return counts + (_one_hot(pages, self.pages, index) @ _one_hot(scales, self.bins, index).T).ravel()
        for page, page_share in pages:
            for index, amount in scales:
                at = counts.at[index + page * self.bins]
                counts = at.add(amount * page_share, mode="promise_in_bounds", wrap_negative_indices=False)
        return counts

    def smoothed(self, null: TabulatedPrior, counts: Array) -> Array:
        """The density of the null's log scale at the grid's nodes, with axes (replicates, nodes, pages)."""
        first, spacing = self._layout()
        kernel = null.scale_kernel(self.grid.nodes()[:, None] - first - spacing * np.arange(-1.0, self.bins + 1))
        # Linear binning blurs by a sixth of a squared spacing, which a second difference takes back.
        kernel = jnp.maximum(kernel[:, 1:-1] - jnp.diff(kernel, 2) / 12, 0)
        return jnp.einsum("gs,rjs->rgj", kernel, counts.reshape(len(counts), self.pages, self.bins))


def _one_hot(places: Places, count: int, lanes: Array) -> Array:
    """Shape (count, lanes)."""
    return sum(jnp.where(np.arange(count)[:, None] == index + 0 * lanes, share, 0) for index, share in places)
