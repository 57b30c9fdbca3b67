"""An importance proposal for the coefficients of a binomial regression whose data are nearly or wholly separated.

`basis` is the design, on axes (columns, rows), and `weights` counts each row in the training samples. A sample is a
pair: the rows' successes, and their trials.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics import noise, weighted_rows
from ipjax.numerics.links import LINKS, Link, log_terms
from ipjax.numerics.mixtures import Mixture, StudentMixture, resampled
from ipjax.numerics.packing import take
from ipjax.numerics.tracing import Array, PyTree

_ROUNDS = 7  # of fitting
BLOCK = 256  # draws that are evaluated at once


def local_components(size: int) -> int:
    """How many a fitted proposal has. More serve better, but each costs the square of the size at every draw."""
    return min(32 * size, max(2**14 // size**2, 32))


def approximate_posterior(
    link: Link, basis: Array, weights: Array, sample: PyTree, coefficients: Array
) -> tuple[Array, Array]:
    """The log-likelihood, and the log of about Σ |det X_S| ∏ Jeffreys, which has nearly the integral prior's shape."""
    eta = coefficients.T @ basis
    log_prior = weighted_rows.rough_log_total(basis, jnp.log(weights) + link.log_jeffreys(eta))
    return log_terms(link.logs(eta), *sample).sum(1), log_prior


@functools.partial(jax.jit, static_argnums=(0, 1))
def fitted_mixtures(name: str, blocks: int, basis: Array, weights: Array, samples: PyTree, modes: Mixture) -> PyTree:
    """A `StudentMixture` for each data set, and the log of its draws' mean weight under `approximate_posterior`.

    Half of it is a few broad laws along the ray through the mode, and half is many local ones. The prior has narrow
    ridges wherever many rows lie on the boundary at once, as tied values do, and broad laws miss them. A local law is
    about a posterior draw, and is as narrow as the rows near that draw's boundary make it.
    """
    link, size, count = LINKS[name], len(basis), local_components(len(basis))

    def local(centers: Array) -> StudentMixture:
        gram = weighted_rows.gram(weights * (jnp.exp(link.log_jeffreys(centers @ basis)) + 1e-7), basis)
        scales = 1.7 * jnp.linalg.inv(gram) + 0.09 * centers[:, None] * centers[..., None]  # tuned on 8 columns
        return StudentMixture.of(jnp.ones(count) / count, centers, scales)

    def one(sample: PyTree, mode: Mixture) -> tuple[StudentMixture, Array]:
        def block(mixture: StudentMixture, key: Array) -> tuple[Array, Array]:
            points = mixture.draw(noise.from_key(key, size + 3, jnp.zeros(BLOCK)))
            log_posterior = sum(approximate_posterior(link, basis, weights, sample, points))
            return points.T, log_posterior - mixture.log_density(points)

        def refit(halves: tuple[StudentMixture, StudentMixture], keys: Array) -> tuple[tuple, Array]:
            points, log_weights = jax.lax.map(functools.partial(block, StudentMixture.mixed_with(*halves)), keys)
            weighted = points.reshape(-1, size).T, log_weights.ravel()
            log_mean = jax.nn.logsumexp(log_weights) - math.log(log_weights.size)
            return (halves[0].refitted(*weighted), local(resampled(*weighted, count))), log_mean

        broad, keys = StudentMixture.along_ray(mode), jax.random.split(jax.random.key(0), (_ROUNDS, blocks))
        copies = take(broad, np.arange(count) % len(broad.weights))._replace(weights=jnp.ones(count) / count)
        halves, log_means = jax.lax.scan(refit, (broad, copies), keys)
        return StudentMixture.mixed_with(*halves), jnp.median(log_means[-3:])

    return jax.lax.map(lambda both: one(*both), (samples, modes))
