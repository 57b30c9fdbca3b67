"""Special functions in forms that keep their digits in float32 and far out in the tails."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, gammaln, ndtri

from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def _either_side(x: Array, switch: float) -> tuple[Array, Array]:
    """max and min of x and the switch. `jnp.maximum` would halve the derivative at the switch itself."""
    return jnp.where(x > switch, x, switch), jnp.where(x > switch, switch, x)


def bounded_exp(z: Array) -> Array:
    """exp(z), held far enough below overflow that many can be added."""
    return jnp.exp(jnp.minimum(z, 0.9 * math.log(jnp.finfo(z.dtype).max)))


def exp_remainder(x: Array) -> Array:
    """exp(x) - 1 - x."""
    small = jnp.abs(x) < 0.02
    t = jnp.where(small, x, 0)
    series = t * t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720 + t / 5040)))))
    return jnp.where(small, series, jnp.expm1(jnp.minimum(x, 60)) - x)


def stirling_remainder(a: Array) -> Array:
    """log Γ(a) - (a log a - a), which stays small however large a is."""
    large, small = _either_side(a, 15)
    q = 1 / (large * large)
    series = LOG_SQRT_2PI - 0.5 * jnp.log(large) + (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q / 1680))) / large
    return jnp.where(a > 15, series, gammaln(small) - small * jnp.log(small) + small)


def log1mexp(x: Array) -> Array:
    """log(1 - exp(-x)) for positive x."""
    return jnp.log(-jnp.expm1(-jnp.maximum(x, 1e-36)))


@jax.custom_jvp
def normal_quantile(p: Array) -> Array:
    """`ndtri`, whose own derivative goes through its polynomials and costs several times as much."""
    return ndtri(p)


@normal_quantile.defjvp
def _normal_quantile_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    z = once(normal_quantile(primals[0]))
    return z, tangents[0] * jnp.exp(z * z / 2 + LOG_SQRT_2PI)


def log_scaled_normal_tail(z: Array) -> Array:
    """log P(Z > z) + max(z, 0)² / 2, with a derivative that is right for any z."""
    switch = 10 if jnp.result_type(z) == jnp.float32 else 25  # where the series reaches working precision
    far, near = _either_side(z, switch)
    q = 1 / (far * far)
    series = jnp.log1p(-q * (1 - q * (3 - q * (15 - q * (105 - q * (945 - q * 10395))))))
    direct = jnp.log(0.5 * erfc(jnp.maximum(near, -10) * 0.5**0.5)) + 0.5 * jax.nn.relu(near) ** 2
    return jnp.where(z > switch, series - jnp.log(far) - LOG_SQRT_2PI, direct)


def log_normal_tail(z: Array) -> Array:
    return log_scaled_normal_tail(z) - 0.5 * jax.nn.relu(z) ** 2


def logistic_log_density(z: Array) -> Array:
    return -jnp.abs(z) - 2 * jnp.log1p(jnp.exp(-jnp.abs(z)))


def logit(u: Array) -> Array:
    return jnp.log(u / (1 - u))
