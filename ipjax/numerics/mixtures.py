"""Heavy-tailed importance proposals. Points are on axes (coordinates, lanes)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg, special

from ipjax.numerics import noise
from ipjax.numerics.tracing import Array

_SCALES = np.array([1, 1.25, 1.6, 2.2, 3.2, 5, 8, 16, 40, 160])
_DEGREES = 4
_RAY = np.array([0.3, 0.55, 1, 1.8, 3, 6, 10, 100])  # multiples of a mode, at which Student components begin
_FIXED = 2  # the last of those, which stay where they began, each with this weight:
_FIXED_WEIGHT = 0.02
_CLIPPED = 12  # the largest weights of a component, which are made equal so that no lone draw moves it


class Mixture(NamedTuple):
    """Normal laws about a mode. Component j has weight ∝ rateʲ, and is sⱼ times as wide as the first.

    It is also moved by (sⱼ - 1) times `outward`.
    """

    place: Array
    root: Array  # the lower Cholesky factor of the first component's precision
    inverse_root: Array
    outward: Array
    rate: Array

    @property
    def _weights(self) -> Array:
        weights = self.rate ** np.arange(len(_SCALES))
        return weights / weights.sum()

    def draw(self, u: Array) -> Array:
        """From one more uniform than there are coordinates."""
        scale = jnp.asarray(_SCALES, u.dtype)[(u[0] > self._weights.cumsum()[:-1, None]).sum(0)]
        center = self.place[:, None] + (scale - 1) * self.outward[:, None]
        return center + scale * (self.inverse_root.T @ noise.normal(u[1:]))

    def log_density(self, x: Array) -> Array:
        scales = jnp.asarray(_SCALES, x.dtype)[:, None]
        z, direction = self.root.T @ (x - self.place[:, None]), self.root.T @ self.outward
        squares = ((z[:, None] - direction[:, None, None] * (scales - 1)) ** 2).sum(0)
        each = jnp.log(self._weights)[:, None] - len(x) * jnp.log(scales) - squares / (2 * scales**2)
        return special.logsumexp(each, 0) + jnp.log(jnp.diag(self.root) / math.sqrt(2 * math.pi)).sum()


class StudentMixture(NamedTuple):
    """Student laws that are fitted to a posterior shaped like a cone. Each field begins with an axis of components."""

    weights: Array
    centers: Array
    roots: Array  # lower Cholesky factors of the scale matrices
    inverse_roots: Array

    @staticmethod
    def of(weights: Array, centers: Array, scales: Array) -> "StudentMixture":
        roots = jnp.linalg.cholesky(scales)
        identity = jnp.broadcast_to(jnp.eye(roots.shape[-1], dtype=roots.dtype), roots.shape)
        return StudentMixture(weights, centers, roots, linalg.solve_triangular(roots, identity, lower=True))

    @staticmethod
    def along_ray(mode: Mixture) -> "StudentMixture":
        widths, scale = np.maximum(_RAY, 0.7)[:, None, None], mode.inverse_root.T @ mode.inverse_root
        return StudentMixture.of(jnp.ones(len(_RAY)) / len(_RAY), _RAY[:, None] * mode.place, widths**2 * scale)

    def mixed_with(self, other: "StudentMixture") -> "StudentMixture":
        """In equal shares."""
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), self, other)
        return both._replace(weights=both.weights / 2)

    def draw(self, u: Array) -> Array:
        """From three more uniforms than there are coordinates."""
        z = noise.normal(u[3:]) / jnp.sqrt(2 * noise.half_chi_squared(u[1:3], _DEGREES) / _DEGREES)
        which = jnp.searchsorted(self.weights.cumsum()[:-1], u[0])
        return (self.centers[which] + (self.roots[which] * z.T[:, None]).sum(2)).T

    def _terms(self, x: Array) -> tuple[Array, Array]:
        """Each component's weighted log-density, and its squared distance."""
        z = self.inverse_roots @ x - self.inverse_roots @ self.centers[..., None]
        half, squares = len(x) / 2, (z * z).sum(1)
        constant = math.lgamma(_DEGREES / 2 + half) - math.lgamma(_DEGREES / 2) - half * math.log(_DEGREES * math.pi)
        heights = constant + jnp.log(self.weights) - jnp.log(jnp.diagonal(self.roots, 0, 1, 2)).sum(1)
        return heights[:, None] - (_DEGREES / 2 + half) * jnp.log(1 + squares / _DEGREES), squares

    def log_density(self, x: Array) -> Array:
        return special.logsumexp(self._terms(x)[0], 0)

    def refitted(self, x: Array, log_weights: Array) -> "StudentMixture":
        """A damped step of population Monte Carlo (Cappé and others, 2008), for a mixture that began `along_ray`."""
        terms, squares = self._terms(x)
        logs = terms + log_weights - special.logsumexp(terms, 0)
        shares = jnp.exp(logs - logs.max()) + 1e-30
        free = np.arange(len(_RAY)) < len(_RAY) - _FIXED
        weights = 0.7 * shares.sum(1) / shares.sum() + 0.3 / free.sum()
        weights = jnp.where(free, (1 - _FIXED * _FIXED_WEIGHT) * weights / (weights @ free), _FIXED_WEIGHT)
        shares = jnp.minimum(shares, jnp.sort(shares, 1)[:, -_CLIPPED, None])
        trust = free / (1 + 2 * len(x) * ((shares / shares.sum(1, keepdims=True)) ** 2).sum(1))
        pulls = shares / (_DEGREES + squares)
        pulls /= pulls.sum(1, keepdims=True)
        centers = jnp.where(free[:, None], pulls @ x.T, self.centers)
        gaps, old = x - centers[..., None], self.roots @ self.roots.mT
        return self.of(weights, centers, old + trust[:, None, None] * (1.2 * (pulls[:, None] * gaps) @ gaps.mT - old))


def resampled(x: Array, log_weights: Array, count: int) -> Array:
    """That many of some weighted points, by systematic resampling, on axes (points, coordinates)."""
    weights = jnp.exp(log_weights - log_weights.max())
    running = jnp.minimum(weights, jnp.sort(weights)[-_CLIPPED] + 1e-30).cumsum()
    return x.T[jnp.searchsorted(running, running[-1] * (np.arange(count) + 0.5) / count)]
