"""Truncated draws that also keep away from a point, or from each other."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation

Between = Callable[[Array, Array], Truncation]  # one law, truncated to (low, high)
_CELLS_PER_PIECE = 10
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


def apart(between: Between, loc: Array, scale: Array, low: Array, high: Array, floor: Array) -> Truncation:
    """Two values of one law in [low, high], at least `floor` apart. A draw takes noise of shape (2, lanes).

    The smaller value has density f(x) P(x + floor < X < high), which is inverted numerically, on cells that crowd
    round the places where it bends. In the CDF's scale it is nearly linear, so few cells are needed.
    """
    top = high - floor
    first, second = jnp.clip(loc - floor, low, top), jnp.clip(loc, low, top)
    grade = np.linspace(0, 1, _CELLS_PER_PIECE + 1, dtype=first.dtype)[:, None]

    def piece(anchor: Array, end: Array) -> Array:
        return anchor + scale * jnp.sinh(grade * jnp.arcsinh((end - anchor) / scale))

    middle = (first + second) / 2
    pieces = piece(first, low)[::-1], piece(first, middle), piece(second, middle)[::-1], piece(second, top)
    starts, ends = jnp.concatenate([p[:-1] for p in pieces]), jnp.concatenate([p[1:] for p in pieces])
    least = 8 * jnp.finfo(first.dtype).eps * (jnp.abs(starts) + floor)
    cells = between(starts, jnp.maximum(ends, starts + least))

    def partner(x: Array) -> Truncation:
        return between(jnp.minimum(x + floor, high - 4 * jnp.finfo(x.dtype).eps * (jnp.abs(high) + floor)), high)

    early, late = (partner(cells.draw(jnp.full_like(starts, node))).log_mass for node in _GAUSS)
    log_masses = jnp.where(ends > starts + least, cells.log_mass + jnp.logaddexp(early, late), -1e30)
    log_mass = jax.nn.logsumexp(log_masses, axis=0)  # the two orders and the two Gauss weights cancel

    def draw(u: Array) -> Array:
        shares = jnp.exp(log_masses - log_mass)
        totals = jnp.cumsum(shares, axis=0)
        # The first bit of the noise says which value comes first.
        swapped, target = u[0] > 0.5, _open(2 * u[0] % 1) * totals[-1]
        cell = jnp.argmax(totals >= target, axis=0)[None]

        def pick(values: Array) -> Array:
            return jnp.take_along_axis(values, cell, axis=0)[0]

        within = _open(1 - (pick(totals) - target) / pick(shares))
        tilt = jnp.clip(3**0.5 * jnp.tanh((pick(early) - pick(late)) / 2), 0, 1)
        v = 2 * within / (1 + tilt + jnp.sqrt((1 + tilt) ** 2 - 4 * tilt * within))
        smaller = between(pick(starts), pick(ends)).draw(_open(v))
        larger = partner(smaller).draw(u[1])
        return jnp.where(swapped, jnp.stack([larger, smaller]), jnp.stack([smaller, larger]))

    return Truncation(draw, log_mass)
