"""Truncated draws that also keep away from a point, or from each other."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation, inside

Between = Callable[[Array, Array], Truncation]  # one law, truncated to (low, high)
_CELLS_PER_PIECE = 10
_PARTS = 6  # of the cell that a draw falls in
_GAUSS = 0.5 - 12**-0.5, 0.5 + 12**-0.5


def _open(u: Array) -> Array:
    eps = jnp.finfo(u.dtype).eps
    return jnp.clip(u, eps, 1 - eps)


def away_from(between: Between, center: Array, floor: Array, b: Array) -> Truncation:
    """One value with floor ≤ |x - center| ≤ b. Only the mass, not the side that is drawn, is differentiable."""
    left, right = between(center - b, center - floor), between(center + floor, center + b)
    share = _open(jax.nn.sigmoid(left.log_mass - right.log_mass))

    def draw(u: Array) -> Array:
        return jnp.where(u < share, left.draw(_open(u / share)), right.draw(_open((u - share) / (1 - share))))

    return Truncation(draw, jnp.logaddexp(left.log_mass, right.log_mass))


def _choose(u: Array, log_masses: Array, *fields: Array) -> tuple[Array, list[Array]]:
    """How far the noise falls into its cell, and that cell's fields."""
    shares = jax.nn.softmax(log_masses, axis=0)
    totals = jnp.cumsum(shares, axis=0)
    target = u * totals[-1]
    cell = jnp.argmax((totals >= target) & (shares > 0), axis=0)[None]
    total, share, *picked = (jnp.take_along_axis(field, cell, axis=0)[0] for field in (totals, shares, *fields))
    return _open(1 - (total - target) / share), picked


def apart(between: Between, loc: Array, scale: Array, low: Array, high: Array, floor: Array) -> Truncation:
    """Two values of one law in [low, high], at least `floor` apart. A draw takes noise of shape (2, lanes).

    The smaller value has density f(x) P(x + floor < X < high), which is inverted numerically. Its cells are even in
    asinh of the distance from the three places where it can peak: either value at `loc`, or the two astride it.
    """
    top, eps = high - floor, jnp.finfo(jnp.result_type(loc, scale)).eps
    # At a tie the edge is taken, so that an empty piece stays empty to first order; clipping would average the two.
    peaks = loc - floor, loc - floor / 2, loc
    first, middle, second = (jnp.where(peak <= low, low, jnp.where(peak >= top, top, peak)) for peak in peaks)
    # Where an edge cuts the peak off, a light tail falls faster than its scale suggests.
    unit = scale * jnp.maximum((scale / (scale + 2 * jnp.abs(peaks[1] - middle))) ** 2, 0.01)
    before, after = (first + middle) / 2, (middle + second) / 2
    anchors = jnp.stack([first, first, middle, middle, second, second])
    far_ends = jnp.stack([jnp.broadcast_to(end, first.shape) for end in (low, before, before, after, after, top)])
    spans = once(jnp.arcsinh((far_ends - anchors) / unit) * np.array([-1, 1] * 3, first.dtype)[:, None])
    anchors, steps = (jnp.repeat(part, _CELLS_PER_PIECE, axis=0) for part in (anchors, spans / _CELLS_PER_PIECE))
    starts = steps * np.tile(np.arange(-_CELLS_PER_PIECE, _CELLS_PER_PIECE, dtype=first.dtype), 3)[:, None]

    def partner(x: Array) -> Truncation:
        return between(jnp.minimum(x + floor, high - 4 * eps * (jnp.abs(high) + floor)), high)

    def weigh(anchors: Array, starts: Array, steps: Array) -> tuple[Array, Array]:
        """Each cell's log mass over the unit (the two orders and the Gauss weights cancel), and its log-slope."""
        stretched = starts + steps * np.array(_GAUSS, first.dtype)[:, None, None]
        x = once(anchors + unit * jnp.sinh(stretched))
        # The mass of a sliver gives the density, since a truncation keeps its digits however narrow it is.
        sliver = jax.lax.stop_gradient(1e-3 * jnp.minimum(unit, high - low) + 2 * eps * jnp.abs(x))
        left, right = x - sliver, x + sliver
        log_density = between(left, right).log_mass - jnp.log(right - left)
        early, late = once(log_density + partner(x).log_mass + jnp.log(jnp.cosh(stretched)))
        used = steps > 1e-30
        log_masses = jnp.logaddexp(early, late) + jnp.log(jnp.where(used, steps, 1))
        return jnp.where(used, log_masses, -jnp.inf), 3**0.5 * (late - early)

    log_masses, _ = weigh(anchors, starts, steps)

    def draw(u: Array) -> Array:
        # The first bit of the noise says which value comes first.
        within, (anchor, start, step) = _choose(_open(2 * u[0] % 1), log_masses, anchors, starts, steps / _PARTS)
        parts = start + step * np.arange(_PARTS, dtype=first.dtype)[:, None]
        log_parts, rises = weigh(anchor, parts, step)
        within, (start, rise) = _choose(within, log_parts, parts, jnp.clip(rises, -15, 15))
        level = jnp.abs(rise) < 0.01
        steep = jnp.where(level, 1, rise)
        v = jnp.where(level, within * (1 + rise * (1 - within) / 2), jnp.log1p(within * jnp.expm1(steep)) / steep)
        smaller = inside(anchor + unit * jnp.sinh(start + v * step), low, top)
        larger = partner(smaller).draw(u[1])
        return jnp.where(u[0] > 0.5, jnp.stack([larger, smaller]), jnp.stack([smaller, larger]))

    return Truncation(draw, jax.nn.logsumexp(log_masses, axis=0) + jnp.log(unit))
