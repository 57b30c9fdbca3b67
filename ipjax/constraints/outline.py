"""What probing tells of a shape that is known by a predicate alone, and draws in it by rejection from its box."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.constraint import Sampler
from ipjax.numerics import rejection
from ipjax.numerics.tracing import Array, PyTree, precisely

Predicate = Callable[[Array], Array]  # of one sample in the cube [-1, 1]^size

LEAST_SHARE = 1e-3  # of the cube; a wide law then needs a thousand proposals for each draw
_PROBES = 2**18  # enough to see a share of 1e-5
_MOST_PROBED_VALUES = 2**23
_ANCHORS = 64
_PATIENCE = 512  # times the usual number of proposals; in a chain, about one draw in 10,000 needs more
_LEAST_TRIES = 2**13
_HALVINGS = 16
_CROWD = 64  # lanes, from which a majority that fails is no accident


class Outline(NamedTuple):
    contains: Predicate
    share: float  # of the cube's volume
    anchors: np.ndarray  # (size, points), in the shape

    def holds(self, z: Array) -> Array:
        """For samples along the first axis."""
        return holds(self.contains, z)

    @property
    def most_tries(self) -> int:
        return max(_LEAST_TRIES, math.ceil(_PATIENCE / self.share))

    def draw(self, sampler: Sampler, center: Array, half_width: Array, u: Array) -> Array:
        """A sample in the shape, whose cube has this centre and half-width. It has no derivative.

        A law that lies so far outside that all its proposals fail has its mass at the boundary, and gets a point of
        the boundary near its first proposal. If most lanes fail, the law is beyond this sampler, and they are NaN.
        """
        if self.share < LEAST_SHARE:
            return sampler.draw(sampler.parameters, center, half_width, u) * jnp.nan

        def propose(lanes: PyTree, u: Array) -> tuple[Array, Array]:
            parameters, center, half_width = lanes
            x = sampler.draw(parameters, center, half_width, u)
            return x, self.holds((x - center) / half_width)

        def finish(inputs: PyTree) -> Array:
            lanes, u = inputs
            x, accepted = rejection.first_accepted(propose, lanes, u, self.most_tries)
            accidental = (2 * accepted.sum() > len(accepted)) | (len(accepted) < _CROWD)

            def mended() -> Array:
                return jnp.where(accepted, x, jnp.where(accidental, self._near(sampler, lanes, x), jnp.nan))

            return jax.lax.cond(accepted.all(), lambda: x, mended)

        cube = (jnp.broadcast_to(jnp.asarray(value, u.dtype), u.shape[1:]) for value in (center, half_width))
        return rejection.over_all_lanes(finish)(jax.lax.stop_gradient(((sampler.parameters, *cube), u)))

    def _near(self, sampler: Sampler, lanes: PyTree, outside: Array) -> Array:
        """A possible sample in the shape, on the way to `outside` from the nearest anchor; NaN if there is none."""
        parameters, center, half_width = lanes

        def better(best: Array, x: Array) -> Array:
            x = sampler.nearest(parameters, x)
            further = ((x - outside) ** 2).sum(0) > ((best - outside) ** 2).sum(0)
            return jnp.where(self.holds((x - center) / half_width) & ~further, x, best)

        def try_anchor(best: Array, anchor: Array) -> tuple[Array, None]:
            return better(best, center + half_width * anchor[:, None]), None

        best = jax.lax.scan(try_anchor, outside * jnp.nan, self.anchors.T.astype(outside.dtype))[0]
        steps = 0.5 ** np.arange(1, _HALVINGS + 1, dtype=outside.dtype)
        return jax.lax.scan(lambda now, step: (better(now, now + step * (outside - best)), None), best, steps)[0]


def holds(contains: Predicate, z: Array) -> Array:
    """The predicate for samples along the first axis, within the cube but for rounding."""
    within = (jnp.abs(z) <= 1 + 1e-4).all(0)
    return within & jax.vmap(contains, 1)(z)


def probe(contains: Predicate, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Fixed uniform points of the cube, and which of them are in the shape."""
    points = np.random.default_rng(0).uniform(-1, 1, (size, min(_PROBES, _MOST_PROBED_VALUES // size)))
    return points, precisely(jax.jit(functools.partial(holds, contains)), points)


@functools.lru_cache(64)
def outline_of(contains: Predicate, size: int) -> Outline:
    points, inside = probe(contains, size)
    return Outline(contains, float(inside.mean()), points[:, inside][:, :_ANCHORS].copy())


def too_thin(outline: Outline, name: str) -> str | None:
    """Why the shape cannot be drawn from, if it cannot."""
    subject = f"for training samples of {len(outline.anchors)} values, the {name}"
    if outline.share == 0:
        return f"{subject} is empty, or too thin to draw from: no probe of its enclosing box fell in it"
    if outline.share < LEAST_SHARE:
        return (
            f"{subject} is too thin to draw from: it fills {outline.share:.1g} of its enclosing box, "
            f"and rejection needs {LEAST_SHARE:g}"
        )
    return None
