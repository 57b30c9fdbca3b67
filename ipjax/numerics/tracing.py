"""Keeping concrete values in float64, and traced ones differentiable, without touching JAX's global settings."""

import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.forks import refuse_forked_process

Array: TypeAlias = Any  # a NumPy array or scalar, a JAX array or a tracer
PyTree: TypeAlias = Any


def is_traced(*trees: PyTree) -> bool:
    return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, jax.tree_util.tree_leaves(trees))))


def namespace(*trees: PyTree) -> Any:
    """NumPy where everything is concrete, so that float64 survives; otherwise jax.numpy."""
    return jnp if is_traced(*trees) else np


def x64_enabled() -> bool:
    return jax.dtypes.canonicalize_dtype(float) == np.float64


def as_real(value: Any, name: str) -> Array:
    """Concrete input as NumPy float64, and traced input in the caller's precision."""
    if isinstance(value, jax.core.Tracer) or (isinstance(value, list | tuple) and is_traced(value[:1], value[-1:])):
        return jnp.asarray(value, dtype=float)
    try:
        if value is None or np.iscomplexobj(value):
            raise TypeError("it is None or complex")
        if getattr(getattr(value, "dtype", None), "kind", "f") in "mM":
            raise TypeError("it holds dates or durations")
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        return np.asarray(value, dtype=np.float64)[()]
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be real numbers: {error}") from None


def as_finite(value: Any, name: str, *, positive: bool = False) -> Array:
    """`as_real`, checked where the value is concrete."""
    value = as_real(value, name)
    if not is_traced(value):
        valid = np.isfinite(value) & ((value > 0) | (not positive))
        if not valid.all():
            culprit = np.asarray(value)[~valid].flat[0]
            raise ValueError(f"{name} must be {'positive and ' if positive else ''}finite, but it holds {culprit:g}")
    return value


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 or not least <= float(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)  # type: ignore[call-overload]


def precisely(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Call a JAX function in float64 if its arguments are concrete, even inside the caller's trace."""
    if is_traced(arguments):
        return function(*arguments)
    refuse_forked_process()
    with jax.core.eval_context(), jax.enable_x64():
        return jax.tree.map(np.asarray, function(*arguments))


def derivable_unless(value: Array, reason: Callable[[], str | None]) -> Array:
    """The value itself. Differentiating it raises if there is a reason, so that no derivative is silently wrong."""

    def rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        if fault := reason():
            raise ValueError(fault)
        return primals[0], tangents[0]

    identity = jax.custom_jvp(lambda same: same)
    identity.defjvp(rule)
    return identity(value)


@jax.custom_jvp
def with_slope_of(source: Array, value: Array) -> Array:
    """`value`, with the derivative of `source`."""
    return value


with_slope_of.defjvp(lambda primals, tangents: (primals[1], tangents[0]))


def final(derivative: Array) -> Array:
    return derivable_unless(derivative, lambda: "second derivatives are not available: the binning has kinks")


def forward_mode(function: Callable[[PyTree], PyTree], inputs: PyTree, event_ranks: PyTree) -> PyTree:
    """Call `function(inputs)` so that even `jax.grad` differentiates it in forward mode.

    Reverse mode through a scan would store every step. The function must act row by row on batch axes that
    broadcast, and return arrays that end in the batch shape, so that one pass per input gives every row's derivative.
    `event_ranks` says, leaf by leaf, whether the last axis belongs to a row (1) or not (0).
    """
    leaves, structure = jax.tree.flatten(inputs)
    ranks = jax.tree.leaves(event_ranks)
    traced = [index for index, leaf in enumerate(leaves) if is_traced(leaf)]

    def call(values: dict[int, Array]) -> PyTree:
        return function(jax.tree.unflatten(structure, [values.get(i, leaf) for i, leaf in enumerate(leaves)]))

    def rule(primals: tuple[dict[int, Array]], tangents: tuple[dict[int, Array]]) -> tuple[PyTree, PyTree]:
        values, output, total = primals[0], None, None
        for index, tangent in tangents[0].items():
            if isinstance(tangent, jax.custom_derivatives.SymbolicZero):
                continue
            leaf = values[index]

            def along(direction: Array, index: int = index, leaf: Array = leaf) -> tuple[PyTree, PyTree]:
                direction = jnp.broadcast_to(direction, leaf.shape)
                return jax.jvp(lambda value: call({**values, index: value}), (leaf,), (direction,))

            basis = jnp.eye(leaf.shape[-1] if ranks[index] else 1, dtype=leaf.dtype)
            output, slopes = jax.vmap(along, out_axes=(None, -1))(basis if ranks[index] else basis[0])
            weights = tangent if ranks[index] else tangent[..., None]
            change = jax.tree.map(lambda slope, weights=weights: (final(slope) * weights).sum(-1), slopes)
            total = change if total is None else jax.tree.map(jnp.add, total, change)
        return output, total

    wrapped = jax.custom_jvp(call)
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped({index: leaves[index] for index in traced})


@jax.custom_batching.custom_vmap
def largest_in_batch(value: Array) -> Array:
    """The value itself or, under `vmap`, its maximum over the batch, so that what depends on it is computed once."""
    return value


@largest_in_batch.def_vmap
def _largest_over_axis(_size: int, _batched: list[bool], value: Array) -> tuple[Array, bool]:
    return largest_in_batch(value.max(0)), False
