"""Models as a user would write them from their densities, for the benchmark, the calibration and the tests."""

from typing import Any

import jax.numpy as jnp
from jax.scipy import special, stats

import ipjax

HOURS = [3.0, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]  # data/aircondit.csv
COUNTS = [0.0, 1, 3, 2, 7, 1, 0, 4, 9, 2, 0, 5]
POSITIVE = 0, None


def gamma_against_log_normal() -> Any:
    gamma = ipjax.model_from_density(
        lambda x, t: stats.gamma.logpdf(x, t["shape"], scale=1 / t["rate"]),
        lambda x, t: special.gammainc(t["shape"], t["rate"] * x),
        lambda t: -jnp.log(t["shape"] * t["rate"]),
        {"shape": POSITIVE, "rate": POSITIVE},
        support=POSITIVE,
    )
    log_normal = ipjax.model_from_density(
        lambda x, t: stats.norm.logpdf(jnp.log(x), t["mu"], t["sigma"]) - jnp.log(x),
        lambda x, t: stats.norm.cdf(jnp.log(x), t["mu"], t["sigma"]),
        lambda t: -jnp.log(t["sigma"]),
        {"mu": (None, None), "sigma": POSITIVE},
        support=POSITIVE,
    )
    return ipjax.problems.pair(gamma, log_normal)


def poisson_against_negative_binomial() -> Any:
    poisson = ipjax.model_from_density(
        lambda k, t: stats.poisson.logpmf(k, t["mean"]),
        lambda k, t: special.gammaincc(k + 1, t["mean"]),
        lambda t: -jnp.log(t["mean"]) / 2,
        {"mean": POSITIVE},
        support=POSITIVE,
        discrete=True,
    )
    negative_binomial = ipjax.model_from_density(
        lambda k, t: stats.nbinom.logpmf(k, t["r"], t["r"] / (t["r"] + t["mean"])),
        lambda k, t: special.betainc(t["r"], k + 1, t["r"] / (t["r"] + t["mean"])),
        lambda t: -(jnp.log(t["mean"]) + jnp.log1p(t["mean"] / t["r"])) / 2 - 2 * jnp.log1p(t["r"]),
        {"mean": POSITIVE, "r": POSITIVE},
        support=POSITIVE,
        discrete=True,
    )
    return ipjax.problems.pair(poisson, negative_binomial)
