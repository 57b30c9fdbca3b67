"""A convex shape in the plane, as the interval of the second value at each first one.

A law is integrated over it one value at a time, with no indicator: draw the first value, truncate the second to its
chord, and weigh by the two masses. That is smooth in the noise and in the law.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.constraints.outline import Predicate, holds, probe
from ipjax.core.constraint import Law
from ipjax.numerics import inversion, splines
from ipjax.numerics.lanes import larger, once
from ipjax.numerics.tracing import Array, precisely

_CHORDS = 2049  # straight lines between them miss 1e-5 of a disc
_NODES = 16  # of Gauss's rule, on each side of the first value's median, where a symmetric shape may have a corner
_CORE = 0.2  # the half-width of a square that the shape must hold, for the prior's table to be laid out well
_MOST_MISSED = 3e-5  # of the probes


class Chords(NamedTuple):
    first: float  # the range of the first value
    last: float
    ends: np.ndarray  # (2, chords), at equal steps over that range

    def at(self, z: Array) -> tuple[Array, Array]:
        position = (z - self.first) * ((_CHORDS - 1) / (self.last - self.first))
        cell = jnp.clip(jnp.floor(position), 0, _CHORDS - 2)
        index, share = cell.astype(jnp.int32), position - cell
        low, high = (
            once(splines.lookup(end, index) * (1 - share) + splines.lookup(end, index + 1) * share)
            for end in self.ends.astype(z.dtype)
        )
        return low, larger(high, low + 1e-6)

    def weighted_draw(self, law: Law, u: Array) -> tuple[Array, Array]:
        """For a law in the shape's own frame. The weight's mean is the mass."""
        first = law.family.truncated(law.loc[0], law.scale, self.first, self.last)
        z = once(first.draw(u[0]))
        second = law.family.truncated(law.loc[-1], law.scale, *self.at(z))
        return jnp.stack([z, once(second.draw(u[1]))]), first.log_mass + second.log_mass

    def log_mass(self, law: Law) -> Array:
        """Accurate for a law that is wide or is centred in the shape."""
        nodes, weights = np.polynomial.legendre.leggauss(_NODES)
        u = np.concatenate([nodes + 1, nodes + 3]).astype(law.scale.dtype)[:, None] / 4
        log_weights = once(self.weighted_draw(law, (u, u))[1])
        return jax.nn.logsumexp(log_weights, axis=0, b=np.tile(weights / 4, 2).astype(u.dtype)[:, None])


def _ends(contains: Predicate, z: Array, middle: Array) -> Array:
    """Bisect down and up from a point of each chord."""

    def end(sign: int) -> Array:
        def is_beyond(step: Array) -> Array:
            return ~holds(contains, jnp.stack([z, middle + sign * step]))

        return middle + sign * inversion.bisect(is_beyond, jnp.zeros_like(z), 1 - sign * middle, 40)

    return jnp.stack([end(-1), end(1)])


@functools.lru_cache(64)
def chords_of(contains: Predicate) -> Chords | None:
    """None unless the shape is convex and holds a neighbourhood of its centre."""
    points, inside = probe(contains, 2)
    ever_nearer = points[:, :_CHORDS] * np.geomspace(_CORE, 1e-12, _CHORDS)
    core = np.hstack([ever_nearer, _CORE * points[:, :_CHORDS]])
    if not inside.any() or not precisely(functools.partial(holds, contains), core).all():
        return None
    found = points[:, inside]
    left, right = found[:, found[0].argmin()], found[:, found[0].argmax()]
    z, middle = np.linspace(left, right, _CHORDS).T
    low, high = ends = precisely(jax.jit(functools.partial(_ends, contains)), z, middle)
    convex = (np.diff(low, 2) > -1e-6).all() and (np.diff(high, 2) < 1e-6).all()
    between = (np.interp(points[0], z, low, 2, 2) <= points[1]) & (points[1] <= np.interp(points[0], z, high))
    return Chords(float(z[0]), float(z[-1]), ends) if convex and np.mean(between != inside) < _MOST_MISSED else None
