"""The normal-mean and Cauchy problems as a user would write them, at each level."""

import jax
import jax.numpy as jnp
from jax.scipy import special, stats

import ipjax
from ipjax.problems import pair

LAWS = {"normal": stats.norm, "Cauchy": stats.cauchy}
QUANTILES = {"normal": special.ndtri, "Cauchy": lambda u: jnp.tan(jnp.pi * (u - 0.5))}


def normal_log_marginal(y, free_mean):
    degrees, squares = len(y) - free_mean, jnp.sum((y - free_mean * y.mean()) ** 2)
    return special.gammaln(degrees / 2) - degrees / 2 * jnp.log(jnp.pi * squares) - free_mean * jnp.log(len(y)) / 2


def location_scale_functions(family, **changes):
    def posterior(key, x):
        z = (jax.random.normal if family == "normal" else jax.random.cauchy)(key, (2,))
        sigma = jnp.maximum(jnp.abs(x[0] - x[1]), 1e-12) / jnp.maximum(jnp.abs(z[0] - z[1]), 1e-7)
        return {"mu": x.mean() - sigma * z.mean(), "sigma": sigma}

    parts = {
        "simulate": lambda key, theta, box: box.sample(key, family, theta["mu"], theta["sigma"], 2),
        "posterior": posterior,
        "log_likelihood": lambda y, theta: LAWS[family].logpdf(y, theta["mu"], theta["sigma"]).sum(),
        "log_prior": lambda theta: -jnp.log(theta["sigma"]),
        "size": 2,
        "initial": {"mu": 0.0, "sigma": 1.0},
    }
    return ipjax.model_from_functions(**parts | changes)


def from_functions(family, marginals=False):
    def posterior(key, x):
        u = jax.random.uniform(key, (2,), minval=1e-7)
        if family == "normal":
            return {"sigma": jnp.sqrt(jnp.sum(x**2) / (-2 * jnp.log(u[0])))}
        logs = jnp.log(jnp.abs(x) + 1e-20)
        return {"sigma": jnp.exp(logs[0] + u[0] * (logs[1] - logs[0]) + special.logit(u[1]) / 2)}

    null = ipjax.model_from_functions(
        lambda key, theta, box: box.sample(key, family, 0.0, theta["sigma"], 2),
        posterior,
        lambda y, theta: LAWS[family].logpdf(y, 0.0, theta["sigma"]).sum(),
        log_marginal=(lambda y: normal_log_marginal(y, 0)) if marginals else None,
        log_prior=lambda theta: -jnp.log(theta["sigma"]),
        size=2,
        initial={"sigma": 1.0},
    )
    extra = {"log_marginal": lambda y: normal_log_marginal(y, 1)} if marginals else {}
    return pair(null, location_scale_functions(family, **extra), center=0.0)


def from_distribution(family):
    own = ipjax.distribution(LAWS[family].logpdf, LAWS[family].cdf, QUANTILES[family])
    return pair(ipjax.model_from_family(own, location=0.0), ipjax.model_from_family(own))


def from_density(family):
    def model(parameters):
        return ipjax.model_from_density(
            lambda x, theta: LAWS[family].logpdf(x, theta.get("mu", 0.0), theta["sigma"]),
            lambda x, theta: LAWS[family].cdf(x, theta.get("mu", 0.0), theta["sigma"]),
            lambda theta: -jnp.log(theta["sigma"]),
            parameters,
        )

    return pair(model({"sigma": (0, None)}), model({"mu": (None, None), "sigma": (0, None)}), center=0.0)


def poisson_against_geometric():
    counts = {"support": (0, None), "discrete": True}
    poisson = ipjax.model_from_density(
        lambda k, theta: stats.poisson.logpmf(k, theta["rate"]),
        lambda k, theta: special.gammaincc(k + 1, theta["rate"]),
        lambda theta: -jnp.log(theta["rate"]) / 2,
        {"rate": (0, None)},
        **counts,
    )
    geometric = ipjax.model_from_density(
        lambda k, theta: k * jnp.log(theta["mean"]) - (k + 1) * jnp.log1p(theta["mean"]),
        lambda k, theta: -jnp.expm1(-(k + 1) * jnp.log1p(1 / theta["mean"])),
        lambda theta: -(jnp.log(theta["mean"]) + jnp.log1p(theta["mean"])) / 2,
        {"mean": (0, None)},
        **counts,
    )
    return pair(poisson, geometric, names=("the counts are Poisson", "the counts are geometric"))
