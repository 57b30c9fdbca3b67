"""Roots of increasing functions, lane by lane, with the derivative of the implicit function."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array

_HALVINGS = 12


def increasing_root(function: Callable[..., Array], bound: float, *arguments: Array) -> Array:
    """The t in [-bound, bound] with function(t, *arguments) = 0, shaped like the last argument."""
    frozen, like = jax.lax.stop_gradient(arguments), arguments[-1]

    def halve(t: Array, step: Array) -> tuple[Array, None]:
        return t + jnp.where(function(t, *frozen) > 0, -step, step), None

    steps = bound * 0.5 ** jnp.arange(1, _HALVINGS + 1, dtype=like.dtype)
    t = jax.lax.scan(halve, jnp.zeros_like(like), steps)[0]
    # One Newton step within the bracket squares the error, and carries the derivative.
    slope = jax.jvp(lambda t: function(t, *frozen), (t,), (jnp.ones_like(t),))[1]
    change = -function(t, *arguments) / jnp.maximum(slope, 1e-7)
    value = jax.lax.stop_gradient(change)
    return once(t + jnp.clip(value, -steps[-1], steps[-1]) + (change - value))
