"""Truncated draws from a log-density alone, for every lane. Noise has one row for each value of a sample."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics import inversion, peaks
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation

LogDensity = Callable[[Array], Array]
CELLS = 64  # of a continuous law's grid. For `fineness`, see `Peak.grid`.


def with_finite_slopes(log_density: Callable[..., Array]) -> Callable[..., Array]:
    """An elementwise function, with slopes of 0 where they overflow.

    That happens far from the mass, where a weight of 0 times an infinite slope would make the whole derivative NaN.
    """
    safe = jax.custom_jvp(log_density)

    def rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        value = log_density(*primals)
        change = jnp.zeros_like(value)
        for index, (at, tangent) in enumerate(zip(primals, tangents, strict=True)):
            if not isinstance(tangent, jax.custom_derivatives.SymbolicZero):

                def along(one: Array, index: int = index) -> Array:
                    return log_density(*primals[:index], one, *primals[index + 1 :])

                slope = jax.jvp(along, (at,), (jnp.ones_like(at),))[1]
                change += jnp.where(jnp.isfinite(slope) & (value > -1e20), slope, 0) * tangent
        return value, change

    safe.defjvp(rule, symbolic_zeros=True)
    return safe


def _peak(log_density: LogDensity, low: Array, high: Array) -> peaks.Peak:
    """Its grid spans the whole interval, so that it follows the ends' derivatives and meets any other mode."""
    return peaks.find(log_density, (low + high) / 2, (high - low) / 4, low, high, None)


def _on_grid(log_density: LogDensity, peak: peaks.Peak, fineness: Array) -> Truncation:
    nodes, _ = peak.grid(CELLS, fineness)
    return inversion.tabulated(nodes, log_density(nodes))


def between(log_density: LogDensity, low: Array, high: Array, fineness: Array) -> Truncation:
    draw, log_mass = _on_grid(log_density, _peak(log_density, low, high), fineness)
    return Truncation(jax.vmap(draw), log_mass)


def apart(
    log_density: LogDensity, low: Array, high: Array, shifted: Callable[[Array, int], Array], fineness: Array
) -> Truncation:
    """Two values in [low, high], the larger at least `shifted(smaller, 1)`. `shifted(z, -1)` is the inverse.

    The smaller has density f(z) P(shifted(z, 1) < Z < high), and the larger is then drawn from what is left.
    """
    peak, top = _peak(log_density, low, high), shifted(high, -1)
    first, last = jax.lax.stop_gradient([jnp.clip(mode, low, top) for mode in (shifted(peak.first, -1), peak.first)])
    nodes, _ = peak._replace(first=first, last=last, high=top).grid(2 * CELLS, fineness)
    partners = once(shifted(nodes, 1))
    heights = peaks.finite(log_density(partners))
    tallest = jax.lax.stop_gradient(heights.max(0))
    scaled = once(jnp.exp(heights - tallest))
    above = jax.lax.cumsum(jnp.diff(partners, axis=0) * (scaled[1:] + scaled[:-1]) / 2, 0, reverse=True)
    # The last cell's density falls in a line to 0, and an exponential that falls to a fifth has the same mass.
    above, before = jnp.pad(above, ((0, 1), (0, 0))), jnp.concatenate([above[:1], above])
    above = jnp.where(nodes < top, above, before / 5)
    smaller = inversion.tabulated(nodes, log_density(nodes) + jnp.log(jnp.maximum(above, 1e-35)))

    def draw(u: Array) -> Array:
        z = once(smaller.draw(2 * u[0] % 1))  # the first bit of the noise says which value comes first
        least = jnp.minimum(shifted(z, 1), high)
        mode = jax.lax.stop_gradient(jnp.maximum(peak.first, least))
        larger = _on_grid(log_density, peak._replace(first=mode, last=mode, low=least), fineness).draw(u[1])
        return jnp.where(u[0] > 0.5, jnp.stack([larger, z]), jnp.stack([z, larger]))

    return Truncation(draw, math.log(2) + tallest + smaller.log_mass)


def whole_numbers(log_mass: LogDensity, low: Array, high: Array, cells: int, fineness: Array) -> Truncation:
    """Exact where [low, high] holds at most `cells` of them.

    Beyond that, neighbours share a cell and its middle's mass, more of them the further they are from the mode. The
    lowest few keep their own, since a count of 0 may be special.
    """
    low, high, single = jnp.ceil(low), jnp.floor(high), cells // 32 * 2

    def interpolated(x: Array) -> Array:
        below, above = peaks.finite(log_mass(jnp.stack([jnp.floor(x), jnp.ceil(x)])))
        return below + (above - below) * (x % 1)

    nodes, _ = _peak(interpolated, jnp.minimum(low + 1, high), high)._replace(low=low).grid(cells - single, fineness)
    spare = jnp.maximum(high - low + 1 - single - (cells - single) * fineness, 0)
    extra = jax.lax.cummax(jnp.round((nodes - low) / jnp.maximum(high - low, 1) * spare))
    edges = low + np.arange(single + len(nodes))[:, None] + jnp.pad(extra, ((single, 0), (0, 0)))
    starts, counts = edges[:-1], once(jnp.diff(edges, axis=0))
    # Rounding half to even leans neither way.
    log_masses = log_mass(once(jnp.round(starts + (counts - 1) / 2))) + jnp.log(counts)
    log_masses = once(jnp.where(starts <= high, log_masses, -jnp.inf))
    (start, total), (count, _) = (inversion.enumerated(values, log_masses) for values in (starts, counts))
    return Truncation(lambda u: start(u) + jnp.floor(count(u) * (u * 4099 % 1)), total)
