"""The conjugate algebra of a scale σ whose likelihood is σ^(-power · shape) · exp(-total / σ^power).

Normal models have power 2 and exponential ones power 1. Then τ = total / σ^power is a gamma variable, truncated
where σ is restricted to one side of a boundary. A restricted scale's training sample must have shape 1.
"""

import math
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp

from ipjax.core.constraint import Frame
from ipjax.numerics import noise, quadrature, special
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import Module, field, replace
from ipjax.numerics.tracing import Array, namespace


class Scales(NamedTuple):
    scale: Array
    unbounded: Array | None  # v with σ^-power = boundary^-power + v^-power, for a scale below its boundary


class GammaScale(Module):
    power: int = field(static=True)
    side: Literal["any", "below", "above"] = field(static=True, default="any")
    boundary: Array = None  # None where the side is "any"

    def in_frame(self, frame: Frame) -> Self:
        return self if self.boundary is None else replace(self, boundary=frame.length(self.boundary))

    def root(self, value: Array) -> Array:
        return jnp.sqrt(value) if self.power == 2 else value

    def at(self, log_scale: Array) -> Scales:
        value = jnp.exp(log_scale)
        if self.side == "below":
            return Scales(self.root(1 / (self.boundary**-self.power + value**-self.power)), value)
        return Scales(value if self.side == "any" else value + self.boundary, None)

    def posterior(self, u: Array, total: Array, degrees: int) -> Scales:
        """For a training sample of shape degrees / 2. Small noise gives a large scale above a boundary."""
        if self.side == "any":
            return Scales(self.root(total / noise.half_chi_squared(u, degrees)), None)
        limit = total / self.boundary**self.power
        if self.side == "above":
            # The derivative of a quotient squares the divisor, which here can be too small for float32.
            log_tau = jnp.log(jnp.maximum(-jnp.log1p(once(u[0] * jnp.expm1(-limit))), 1e-35))
            return Scales(jnp.exp((jnp.log(total) - log_tau) / self.power), None)
        excess = -jnp.log(u[0])
        return Scales(self.root(total / (limit + excess)), self.root(total / excess))

    def log_marginal(self, total: Array, degrees: int) -> Array:
        whole = math.lgamma(degrees / 2) - math.log(self.power) - degrees / 2 * jnp.log(total)
        if self.side == "any":
            return whole
        limit = total / self.boundary**self.power
        return whole + (special.log1mexp(limit) if self.side == "above" else -limit)

    def kernel(self, offset: Array, degrees: int) -> Array:
        """The density of log σ, or of its unbounded image, at `offset` from log(total / shape) / power."""
        shape = degrees / 2
        log_tau = jnp.minimum(math.log(shape) - self.power * offset, 20)
        return self.power * jnp.exp(shape * log_tau - jnp.exp(log_tau) - math.lgamma(shape))

    def log_stretch(self, scale: Array, unbounded: Array | None) -> Array:
        return jnp.zeros_like(scale) if unbounded is None else self.power * (jnp.log(unbounded) - jnp.log(scale))

    def typical_log_scale(self, log_unrestricted: Array) -> Array:
        xp = namespace(self, log_unrestricted)
        return log_unrestricted if self.boundary is None else xp.minimum(xp.log(self.boundary), log_unrestricted)


class DataScale(NamedTuple):
    """The posterior of the scale given data, sampled by importance from a logistic law in log τ.

    That needs no gamma quantile, takes any real shape, and stays accurate for n in the millions and for a
    boundary far out in a tail.
    """

    rule: GammaScale
    shape: Array
    log_estimate: Array  # log(total / shape), which is power times the log of the estimate of σ

    def _peak(self) -> tuple[Array, Array]:
        """log(τ / shape) at the admissible mode, and the boundary's offset from there."""
        if self.rule.side == "any":
            return jnp.zeros_like(self.log_estimate), jnp.zeros_like(self.log_estimate)
        limit = self.log_estimate - self.rule.power * jnp.log(self.rule.boundary)
        peak = jnp.where((limit > 0) == (self.rule.side == "below"), limit, 0)
        return peak, limit - peak

    def _propose(self, u: Array) -> tuple[Scales, Array]:
        """A draw, and a weight whose mean is the integral of the density over its height at the peak."""
        peak, edge = self._peak()
        slope = -self.shape * jnp.expm1(peak)
        width = 1 / (1 / (0.58 * self.shape**-0.5 + 0.4 / self.shape) + 1.3 * jnp.abs(slope))
        if self.rule.side == "any":
            # Far from the null, the integral prior weighs a draw by σ, and with few data that reaches far up the tail.
            upward = jnp.maximum(width, 1 / (self.shape - 1 / 3))
            step, log_jacobian = upward * jnp.log(u) - width * jnp.log1p(-u), jnp.log(upward / u + width / (1 - u))
        else:
            sign = 1 if self.rule.side == "above" else -1
            cut = jax.nn.sigmoid(-sign * edge / width)
            z = -sign * jnp.log((u + cut * (1 - u)) / ((1 - cut) * (1 - u)))
            step, log_jacobian = width * z, jnp.log(width) + jnp.log1p(-cut) - special.logistic_log_density(z)
        log_weight = slope * step - self.shape * jnp.exp(peak) * special.exp_remainder(step) + log_jacobian
        farthest = 0.4 * math.log(jnp.finfo(step.dtype).tiny)  # weightless, and short of overflow
        scale = jnp.exp((self.log_estimate - peak - jnp.maximum(step, farthest)) / self.rule.power)
        if self.rule.side != "below":
            return Scales(scale, None), log_weight
        margin = -jnp.expm1(-jnp.maximum(step - edge, 1e-7 * width))
        return Scales(scale, scale / self.rule.root(margin)), log_weight

    def _log_normaliser(self) -> Array:
        if self.rule.side == "any":
            return special.stirling_remainder(self.shape)
        nodes, weights = _rule()
        return jax.nn.logsumexp(self._propose(nodes)[1], b=weights)

    def log_marginal(self) -> Array:
        """The log of the integral over dσ / σ, plus `shape`."""
        height = -self.shape * (self.log_estimate + special.exp_remainder(self._peak()[0]))
        return height + self._log_normaliser() - math.log(self.rule.power)

    def draw(self, u: Array) -> tuple[Scales, Array]:
        scales, log_weight = self._propose(u)
        return scales, log_weight - self._log_normaliser()

    def quadrature(self) -> tuple[Array, Array]:
        """Scales and log weights, for the mean of a smooth function."""
        nodes, weights = _rule()
        scales, log_weight = self.draw(nodes)
        return scales.scale, log_weight + jnp.log(weights)


def _rule() -> tuple[Array, Array]:
    # In float32, nodes closer to 1 than this reach would round to it.
    rule = quadrature.tanh_sinh(97, 2.9 if jnp.result_type(float) == jnp.float64 else 2.3)
    return jnp.asarray(rule.nodes), jnp.asarray(rule.weights)
