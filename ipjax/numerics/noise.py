"""Uniform noise from randomly shifted lattices.

Every lane (a chain, or an integration point) sees independent, exactly uniform noise, so nothing is biased. The
lanes of one replicate cover the unit cube evenly, which lowers the variance, and they share one random shift, which
makes the noise almost free. Replicates have independent shifts.
"""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.lanes import once, row_sum
from ipjax.numerics.tracing import Array

_LARGEST_LATTICE = 4096  # the search for a generator is quadratic in this
_GOLDEN = np.uint32(0x9E3779B9)  # 2³² over the golden ratio, the usual step of a counter that is hashed
NESTED = 16  # blocks of integration points that refine one lattice


def _error_factors(points: int, weight: float) -> tuple[np.ndarray, np.ndarray]:
    """Candidates for a component of a generator, and the factor that each brings to the Korobov-space error."""
    index = np.arange(points)
    fraction = index / points
    kernel = (2 * np.pi**2 * (fraction**2 - fraction + 1 / 6)).astype(np.float32)
    candidates = np.arange(1, max(points // 2, 2), 2)[:: max(1, points // 512)]
    return candidates, np.float32(weight) * kernel[np.outer(candidates, index) % points]


@functools.cache
def _generator(points: int, dimensions: int) -> np.ndarray:
    """A rank-1 lattice's generator, built component by component, for coordinates that matter alike."""
    candidates, factors = _error_factors(points, min(0.15, 1 / dimensions))
    factors, product, chosen = 1 + factors, np.ones(points), []
    for _ in range(dimensions):
        best = int(np.argmin(np.round(factors @ (product / product.sum()), 9)))  # rounding makes ties portable
        chosen.append(candidates[best])
        product = product * factors[best]
    return np.array(chosen)


@functools.cache
def _nested_generator(points: int, dimensions: int) -> np.ndarray:
    """One for `NESTED` times the points that is good at every doubling, for coordinates that matter less and less."""
    candidates, factors = _error_factors(NESTED * points, 1)
    product, chosen = np.ones(NESTED * points), []
    for weight in 0.2 / np.arange(1, dimensions + 1):
        products = product * (1 + weight * factors)
        errors = [products[:, :: 1 << level].mean(1) - 1 for level in range(NESTED.bit_length())]
        best = int(np.argmin(np.round(np.log(np.maximum(errors, 1e-6)).sum(0), 4)))
        chosen.append(candidates[best])
        product = products[best]
    return np.array(chosen)


def shifts(key: Array, counter: Array, replicates: int, dimensions: int) -> Array:
    """One random shift for each replicate, and one more word to shuffle its lanes. `key` is raw key data."""
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), counter)
    return jax.random.bits(key, (replicates, dimensions + 1), jnp.uint32)


def uniforms(shift: Array, lanes: int, dtype: np.dtype) -> Array:
    """Noise of shape (dimensions, lanes) in the open interval (0, 1), from one replicate's shift."""
    points = min(1 << (lanes - 1).bit_length(), _LARGEST_LATTICE)
    generator = _generator(points, shift.shape[0] - 1).astype(np.uint64)
    lane = np.arange(lanes, dtype=np.uint64)
    # Lanes past the largest lattice repeat it, each repeat moved along an irrational direction.
    repeat = np.outer(np.sqrt(np.arange(len(generator)) + np.pi) % 1 * 2**32, lane // points).astype(np.uint64)
    lattice = (np.outer(generator, lane) << np.uint64(32)) // np.uint64(points) + repeat
    # An odd multiplier permutes the lattice, so that no two lanes stay neighbours from step to step.
    return _folded(lattice.astype(np.uint32) * (shift[-1] | 1) + shift[:-1, None], dtype)


def nested_uniforms(shift: Array, block: Array, points: int, dtype: np.dtype) -> Array:
    """One of `NESTED` blocks that share a shift. The first 2, 4, ... of them together are a finer lattice."""
    generator = _nested_generator(points, shift.shape[0] - 1).astype(np.uint32)
    place = sum((block.astype(jnp.uint32) >> bit & 1) * (NESTED >> bit + 1) for bit in range(NESTED.bit_length() - 1))
    index = (NESTED * np.arange(points, dtype=np.uint32) + place) * np.uint32(2**32 // (NESTED * points))
    return _folded(generator[:, None] * index + shift[:-1, None], dtype)


def _folded(bits: Array, dtype: np.dtype) -> Array:
    folded = jnp.where(bits >> 31 == 0, bits, ~bits)  # the tent map makes smooth integrands periodic
    dropped = 8 if dtype == np.float32 else 0
    return once(((folded >> dropped).astype(jnp.int32).astype(dtype) + 0.5) * 2.0 ** (dropped - 31))


def from_key(key: Array, dimensions: int, like: Array) -> Array:
    """Independent noise in the open interval, for lanes shaped like `like`."""
    eps = jnp.finfo(like.dtype).eps
    return jax.random.uniform(key, (dimensions, *like.shape), like.dtype, eps / 2, 1)


def scrambled(word: Array) -> Array:
    """MurmurHash3's finaliser."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def seed_of(u: Array) -> Array:
    """A word for each lane, from its first uniforms, for a draw that needs more noise than it was given."""
    seed = np.uint32(0)
    for word in (jax.lax.stop_gradient(u[:3]) * 2.0**31).astype(jnp.uint32):
        seed = scrambled(seed + word + _GOLDEN)
    return seed


def hashed(seed: Array, counter: Array, dimensions: int, dtype: np.dtype) -> Array:
    """Further noise of shape (dimensions, lanes), which is fresh for each value of the counter."""
    first = jnp.asarray(counter, jnp.uint32) * np.uint32(dimensions)
    words = scrambled(seed ^ scrambled((first + np.arange(1, dimensions + 1, dtype=np.uint32)[:, None]) * _GOLDEN))
    return _folded(words, dtype)


def split(noise: Array, sizes: Sequence[int]) -> list[Array]:
    """Consecutive blocks of rows."""
    ends = list(itertools.accumulate(sizes))
    return [noise[end - size : end] for size, end in zip(sizes, ends, strict=True)]


def in_order(u: Array) -> Array:
    """Two uniforms, sorted. For exchangeable values the law is the same, and their gap is smooth in this noise."""
    room, eps = jnp.sqrt(u[0]), jnp.finfo(u.dtype).eps
    return once(jnp.clip(room * u[1] + np.array([[0], [1]], u.dtype) * (1 - room), eps, 1 - eps))


def normal(u: Array) -> Array:
    return 2**0.5 * jax.lax.erf_inv(2 * u - 1)


def gamma_noise_size(degrees: int) -> int:
    return (degrees + 1) // 2


def half_chi_squared(u: Array, degrees: int) -> Array:
    """A gamma draw of shape degrees / 2: a sum of exponentials, and a squared normal if the count is odd."""
    exponentials = row_sum(-jnp.log(u[: degrees // 2]))
    return exponentials + jax.lax.erf_inv(u[-1]) ** 2 if degrees % 2 else exponentials
