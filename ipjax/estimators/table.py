"""The data-free prior: the null's integral prior as a table, one for each replicate.

Reading interpolates the logarithm, which is nearly straight where the nodes are sparse.
"""

import functools

import jax.numpy as jnp
import numpy as np

from ipjax.core.capabilities import PriorShape, TabulatedPrior
from ipjax.core.constraint import Frame
from ipjax.core.values import Theta
from ipjax.numerics import splines
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import Module, field
from ipjax.numerics.tracing import Array, namespace
from ipjax.numerics.truncated import truncated_normal

_LEAST_RATIO = 1e-17  # float32 holds its square, which a second derivative of its log divides by


class Grid(Module):
    """Nodes in log scale, in the frame of the box: dense at the bulk of the prior, and sparse far from it."""

    prior_shape: PriorShape = field(static=True)
    refinement: int = field(static=True)
    typical: Array  # log scale
    depth: Array

    @property
    def knots(self) -> int:
        return self.refinement * (64 if self.prior_shape.bounded else 40 if self.prior_shape.located else 32)

    @property
    def location_knots(self) -> int:
        return 12 * self.refinement + 13

    def span(self) -> tuple[float, Array, Array]:
        """The width of the dense part, and the two ends, as stretched offsets from the bulk."""
        if self.prior_shape.bounded:
            reach = np.arcsinh(9 / self.prior_shape.lower_rate)
            return 4.0, -reach, reach
        width = 2.8 / self.prior_shape.degrees**0.5
        deepest = jnp.maximum(9 / self.prior_shape.lower_rate, self.depth + 2 * width)
        return width, -jnp.arcsinh(deepest / width), np.arcsinh(5 / width)

    def nodes(self) -> Array:
        width, low, high = self.span()
        return self.typical + width * jnp.sinh(low + (high - low) * jnp.linspace(0, 1, self.knots))

    def position(self, log_scale: Array) -> Array:
        width, low, high = self.span()
        return (jnp.arcsinh((log_scale - self.typical) / width) - low) * ((self.knots - 1) / (high - low))


def location_position(mean: Array, knots: int) -> Array:
    """Knots crowd toward the edges of the box, where the prior has a boundary layer."""
    xp = namespace(mean)
    mean = xp.clip(mean, -1 + 1e-6, 1 - 1e-6)
    return ((xp.sqrt(1 + mean) - xp.sqrt(1 - mean)) * 0.5**0.5 + 1) * ((knots - 1) / 2)


def edge_error(room: Array, scale: Array, refinement: int) -> Array:
    """In log BF10, for data `room` inside the box's edge. Both lengths are in half-widths.

    The prior changes over the larger of them, and the knots there are about its square root apart. The constants
    are fitted to the differences from tables with more knots, in boxes 5 to 10,000 times the data's scale.
    """
    xp = namespace(room, scale)
    reach = xp.maximum(room, scale)
    knots_in_reach = xp.sqrt(reach) * (refinement + 1) / 2
    return xp.clip(2e-4 * (knots_in_reach**-3 - 2), 0, 0.3 * scale / reach)  # at most the edge's whole effect


def _projection(knots: int) -> np.ndarray:
    """Maps the moments of the location splines to the coefficients of the nearest density."""
    angle = (np.arange(4000) + 0.5) * np.pi / 4000
    basis = splines.basis(location_position(np.cos(angle), knots), knots)
    return np.linalg.inv(basis * np.sin(angle) * np.pi / 4000 @ basis.T)


class Table(Module):
    """A density as a smooth envelope that all replicates share, times each replicate's own spline."""

    grid: Grid
    envelope: Array  # spline coefficients of the log
    ratio: Array  # (replicates, knots + 2, location splines), or one replicate's
    resolved: Array  # (knots,): 1 where the envelope follows the estimate

    @staticmethod
    def from_nodes(grid: Grid, tally: Array) -> "Table":
        """`tally` has axes (replicates, nodes, moments of the location's splines)."""
        nodes = grid.nodes()
        pooled = tally.sum(-1).mean(0)
        log_pooled = jnp.log(jnp.maximum(pooled, 1e3 * jnp.finfo(pooled.dtype).tiny))
        # Below the scales that were visited the estimate plunges, and a spline through it would ring.
        steepest = grid.prior_shape.degrees + 12
        envelope = (log_pooled - steepest * jnp.abs(nodes - nodes[:, None])).max(1)
        matrix = splines.interpolation_matrix(grid.knots)
        ratio = jnp.einsum("kg,rgj->rkj", matrix, tally * jnp.exp(-envelope)[:, None])
        if grid.prior_shape.located:
            ratio = ratio @ _projection(grid.location_knots)
        resolved = (envelope <= log_pooled) & (pooled > 1e6 * jnp.finfo(pooled.dtype).tiny)
        return Table(grid, matrix @ envelope, ratio, resolved.astype(pooled.dtype))

    def log_density(self, null: TabulatedPrior, theta: Theta, box: Frame, u: Array) -> Array:
        """An unbiased estimate of the prior's density in (location, log scale), from one replicate's table."""
        grid = self.grid
        loc, log_scale = null.coordinates(theta)
        log_scale, (lowest, highest) = log_scale - jnp.log(box.unit), grid.nodes()[np.array([0, -1])]
        inside = jnp.clip(log_scale, lowest, highest)
        log_density = (log_scale - inside) * jnp.where(
            log_scale > highest, -grid.prior_shape.upper_rate, grid.prior_shape.lower_rate
        )
        position = once(grid.position(inside))
        log_density += splines.combine(functools.partial(splines.lookup, self.envelope), position, grid.knots)

        flat, columns = self.ratio.ravel(), self.ratio.shape[-1]
        row = functools.partial(splines.lookup, flat)
        if grid.prior_shape.located:
            # The location is the mean of x′ plus normal noise, so that mean is drawn back from it.
            mean = truncated_normal((loc - box.origin) / box.unit, theta.scale * null.size**-0.5 / box.unit, -1, 1)
            across = once(location_position(mean.draw(u[0]), grid.location_knots))
            log_density += mean.log_mass

            def row(index: Array) -> Array:  # type: ignore[misc]
                return splines.combine(lambda j: splines.lookup(flat, index * columns + j), across, grid.location_knots)

        ratio = once(splines.combine(row, position, grid.knots))
        return log_density + jnp.log(jnp.maximum(ratio, _LEAST_RATIO)) + null.log_stretch(theta)

    def covers(self, log_scale: Array) -> Array:
        """Whether the chain has resolved the prior around this log scale."""
        position = self.grid.position(log_scale)
        near = jnp.abs(np.arange(self.grid.knots) - position) < 1.5
        return jnp.where(near, self.resolved, 1).min() * (position > 0)
