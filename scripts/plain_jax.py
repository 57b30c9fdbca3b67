"""The normal-mean test of Cano and Salmerón (2013), section 4.1, as one would first write it in JAX.

A baseline for the benchmark: float64, vmapped chains, keys split inside the loop, JAX's own samplers and the
ergodic estimator. It takes no special care in the tails.
"""

import math
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

BURN_IN = 50


class Estimate(NamedTuple):
    """A log Bayes factor, its Monte Carlo standard error, and the work done, without compilation or burn-in."""

    log_bf10: float
    se: float
    transitions: int
    seconds: float


def training_sample(key: Array, mean: Array | float, sd: Array, box: Array) -> Array:
    low, high = (box - mean) / sd
    return mean + sd * random.truncated_normal(key, low, high, (2,))


@jax.jit
def advance(keys: Array, null_sds: Array, box: Array, statistics: Array, steps: int) -> tuple[Array, Array, Array]:
    """Return each chain's new key and state, and its log sums of likelihoods under the null and the alternative."""
    n, data_mean, squares = statistics

    def log_likelihood(mean: Array | float, sd: Array) -> Array:
        return -n * jnp.log(sd) - (squares + n * (data_mean - mean) ** 2) / (2 * sd**2)

    def transition(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, null_sd, log_sums = state
        key, null_sample_key, sd_key, mean_key, sample_key, null_sd_key = random.split(key, 6)
        x = training_sample(null_sample_key, 0.0, null_sd, box)
        sd = jnp.sqrt(x.var() / random.gamma(sd_key, 0.5))
        mean = x.mean() + sd * math.sqrt(0.5) * random.normal(mean_key)
        x = training_sample(sample_key, mean, sd, box)
        null_sd = jnp.sqrt(jnp.sum(x**2) / (2 * random.exponential(null_sd_key)))
        log_sums = jnp.logaddexp(log_sums, jnp.stack([log_likelihood(0.0, null_sd), log_likelihood(mean, sd)]))
        return key, null_sd, log_sums

    def chain(key: Array, null_sd: Array) -> tuple[Array, Array, Array]:
        # The loop that scan lowers to, but with a traced length, so that the burn-in compiles the timed run too.
        return jax.lax.fori_loop(0, steps, transition, (key, null_sd, jnp.full(2, -jnp.inf)))

    return jax.vmap(chain)(keys, null_sds)


def run(
    name: str,
    data: Any,
    *,
    b: float,
    center: float | None = None,
    transitions: int = 1_000_000,
    chains: int = 256,
    seed: int = 0,
    mu0: float = 0.0,
) -> Estimate:
    """Estimate log BF10 with training samples in [center - b, center + b]; `center` defaults to `mu0`.

    `name` must be "normal_mean". `data` is a 1-D array, or a summary with fields n, mean and sd.
    `transitions` is the total over all chains, and the standard error comes from their spread.
    """
    if name != "normal_mean":
        raise ValueError(f"plain JAX covers only normal_mean, not {name!r}")
    if not 0 < b < math.inf or chains < 2:
        raise ValueError("b must be positive and finite, and there must be at least two chains")
    if hasattr(data, "sd"):
        n, mean, sd = data.n, data.mean, data.sd
    else:
        n, mean, sd = len(data), np.mean(data), np.std(data, ddof=1)
    middle = 0.0 if center is None else center - mu0
    steps = math.ceil(transitions / chains)

    with jax.enable_x64():
        fixed = jnp.array([middle - b, middle + b], float), jnp.array([n, mean - mu0, (n - 1) * sd**2], float)
        keys, null_sds = random.split(random.key(seed), chains), jnp.full(chains, sd, float)
        keys, null_sds, _ = jax.block_until_ready(advance(keys, null_sds, *fixed, BURN_IN))
        started = time.perf_counter()
        log_sums = np.asarray(advance(keys, null_sds, *fixed, steps)[2])
        seconds = time.perf_counter() - started

    log_totals = np.logaddexp.reduce(log_sums, axis=0)
    shares = np.exp(log_sums - log_totals)
    se = np.std(shares[:, 1] - shares[:, 0], ddof=1) * math.sqrt(chains)
    return Estimate(float(log_totals[1] - log_totals[0]), float(se), chains * steps, seconds)
