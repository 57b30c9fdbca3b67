"""What probing tells of a shape that is known by a predicate alone, and draws in it by rejection from its box."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.constraint import Sampler
from ipjax.numerics import noise, rejection
from ipjax.numerics.tracing import Array, PyTree, precisely

Predicate = Callable[[Array], Array]  # of one sample in the cube [-1, 1]^size

LEAST_SHARE = 1e-3  # of the cube; a wide law then needs a thousand proposals for each draw
_PROBES = 2**18  # enough to see a share of 1e-5
_MOST_PROBED_VALUES = 2**23
_ANCHORS = 64
_MOST_TRIES = 2**14  # a wide law in the thinnest shape then fails once in 1e7 draws
_MOVES = 64  # of a slice sampler; enough for a law 5 σ outside a diamond, unless σ is tiny beside the diamond
_HALVINGS = 16
_CROWD = 64  # lanes, from which a majority that fails is no accident


class _Lanes(NamedTuple):
    parameters: PyTree
    center: Array
    half_width: Array


class _Slice(NamedTuple):
    x: Array
    low: Array
    high: Array
    moves: Array
    tries: Array


class Outline(NamedTuple):
    contains: Predicate
    share: float  # of the cube's volume
    anchors: np.ndarray  # (size, points), in the shape

    @property
    def usual_tries(self) -> float:
        """For each draw of a chain, as measured in diamonds. Laws that lean outside make it far more than 1 / share."""
        return min(max(self.share, LEAST_SHARE) ** -1.8, _MOST_TRIES / 6)

    def draw(self, sampler: Sampler, center: Array, half_width: Array, u: Array) -> Array:
        """A sample in the shape, whose cube has this centre and half-width. It has no derivative.

        A law that lies so far outside that all its proposals fail is sampled by a Markov chain from a nearby point of
        the boundary. If most lanes fail, the answer would rest on those chains, so their draws are NaN.
        """
        if self.share < LEAST_SHARE:
            return sampler.draw(sampler.parameters, center, half_width, u) * jnp.nan

        def propose(lanes: _Lanes, u: Array) -> tuple[Array, Array]:
            x = sampler.draw(lanes.parameters, lanes.center, lanes.half_width, u)
            return x, self._holds_in(lanes, x)

        def mend(inputs: tuple[_Lanes, Array, Array]) -> Array:
            lanes, outside, u = inputs
            x = self._near(sampler, lanes, outside)
            return self._slice_sampled(sampler, lanes, x, noise.seed_of(u)) if sampler.takes_rectangles else x

        def finish(inputs: tuple[_Lanes, Array]) -> Array:
            lanes, u = inputs
            x, accepted = rejection.first_accepted(propose, lanes, u, _MOST_TRIES)
            accidental = (2 * accepted.sum() > len(accepted)) | (len(accepted) < _CROWD)
            failed = ~accepted & accidental & ~jnp.isnan(x).any(0)
            return rejection.for_few(mend, (lanes, x, u), failed, jnp.where(accepted, x, jnp.nan))

        cube = (jnp.broadcast_to(jnp.asarray(value, u.dtype), u.shape[1:]) for value in (center, half_width))
        return rejection.over_all_lanes(finish)(jax.lax.stop_gradient((_Lanes(sampler.parameters, *cube), u)))

    def _holds_in(self, lanes: _Lanes, x: Array) -> Array:
        return holds(self.contains, (x - lanes.center) / lanes.half_width)

    def _near(self, sampler: Sampler, lanes: _Lanes, outside: Array) -> Array:
        """A possible sample in the shape, on the way to `outside` from the nearest anchor; NaN if there is none."""

        def better(best: Array, x: Array) -> Array:
            x = sampler.nearest(lanes.parameters, x)
            further = ((x - outside) ** 2).sum(0) > ((best - outside) ** 2).sum(0)
            return jnp.where(self._holds_in(lanes, x) & ~further, x, best)

        def try_anchor(best: Array, anchor: Array) -> tuple[Array, None]:
            return better(best, lanes.center + lanes.half_width * anchor[:, None]), None

        best = jax.lax.scan(try_anchor, outside * jnp.nan, self.anchors.T.astype(outside.dtype))[0]
        steps = 0.5 ** np.arange(1, _HALVINGS + 1, dtype=outside.dtype)
        return jax.lax.scan(lambda now, step: (better(now, now + step * (outside - best)), None), best, steps)[0]

    def _slice_sampled(self, sampler: Sampler, lanes: _Lanes, start: Array, seed: Array) -> Array:
        """Moves that keep the truncated law: propose in a rectangle, which shrinks toward x after each rejection."""
        low, high = (jnp.broadcast_to(lanes.center + side * lanes.half_width, start.shape) for side in (-1, 1))

        def step(now: _Slice) -> _Slice:
            u = noise.hashed(seed, _MOST_TRIES + now.tries, len(start), start.dtype)
            y = sampler.draw(lanes.parameters, (now.low + now.high) / 2, (now.high - now.low) / 2, u)
            moves = self._holds_in(lanes, y) & (now.moves < _MOVES)
            return _Slice(
                jnp.where(moves, y, now.x),
                jnp.where(moves, low, jnp.where(y < now.x, y, now.low)),
                jnp.where(moves, high, jnp.where(y > now.x, y, now.high)),
                now.moves + moves,
                now.tries + 1,
            )

        first = _Slice(start, low, high, jnp.zeros(len(seed), jnp.int32), jnp.int32(0))
        return jax.lax.while_loop(lambda now: (now.moves < _MOVES).any() & (now.tries < 32 * _MOVES), step, first).x


def holds(contains: Predicate, z: Array) -> Array:
    """The predicate for samples along the first axis, within the cube but for rounding."""
    within = (jnp.abs(z) <= 1 + 1e-4).all(0)
    return within & jax.vmap(contains, 1)(z)


def probe(contains: Predicate, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Fixed uniform points of the cube, and which of them are in the shape."""
    points = np.random.default_rng(0).uniform(-1, 1, (size, min(_PROBES, _MOST_PROBED_VALUES // size)))
    return points, precisely(jax.jit(functools.partial(holds, contains)), points)


@functools.lru_cache(64)
def _share_and_anchors(contains: Predicate, size: int) -> tuple[float, np.ndarray]:
    points, inside = probe(contains, size)
    return float(inside.mean()), points[:, inside][:, :_ANCHORS].copy()


def outline_of(contains: Predicate, size: int) -> Outline:
    """The predicate itself is not remembered: an earlier, equal one may close over values that have since changed."""
    return Outline(contains, *_share_and_anchors(contains, size))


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
