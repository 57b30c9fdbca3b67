"""Derivatives in forward mode whatever the caller asks for, and refusals of those that would be wrong."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ipjax.numerics.tracing import Array, PyTree, is_traced, standard_settings

Function = Callable[[PyTree], tuple[PyTree, PyTree]]


@jax.custom_jvp
def with_slope_of(source: Array, value: Array) -> Array:
    """`value`, with the derivatives of `source`."""
    return value


with_slope_of.defjvp(lambda primals, tangents: (with_slope_of(*primals), tangents[0]))


def forward_mode(
    function: Function, inputs: PyTree, event_ranks: PyTree, check: Callable[[int, list[Array]], None]
) -> tuple[PyTree, PyTree]:
    """Call `function(inputs)` so that even `jax.grad` differentiates it in forward mode.

    Reverse mode through a loop would store every step. The function returns what can be differentiated, in arrays
    of the batch's shape, and other floats. It must act row by row on batch axes that broadcast, so that one pass for
    each number of a row gives every row's derivative. `event_ranks` says, leaf by leaf, whether the last axis belongs
    to a row (1) or not (0). `check(order, changing inputs)` may refuse a derivative, before any of it is computed.
    """
    leaves, structure = jax.tree.flatten(inputs)
    # One array may stand in several places. It is differentiated once, and stays one object, as `Frame` needs.
    traced = {id(leaf): leaf for leaf in leaves if is_traced(leaf)}
    ranks = {id(leaf): rank for leaf, rank in zip(leaves, jax.tree.leaves(event_ranks), strict=True)}

    def call(values: dict[int, Array]) -> tuple[PyTree, PyTree]:
        return function(jax.tree.unflatten(structure, [values.get(id(leaf), leaf) for leaf in leaves]))

    def differentiable(call: Function, order: int) -> Callable[[list[Array]], tuple[PyTree, PyTree]]:
        @jax.custom_jvp
        def wrapped(values: list[Array]) -> tuple[PyTree, PyTree]:
            with standard_settings():
                return call(dict(zip(traced, values, strict=True)))

        @standard_settings()
        def rule(primals: tuple[list[Array]], tangents: tuple[list[Array]]) -> tuple[PyTree, PyTree]:
            named = zip(traced, tangents[0], strict=True)
            changes = {name: change for name, change in named if not isinstance(change, SymbolicZero)}
            check(order, [traced[name] for name in changes])
            weights = [change if ranks[name] else change[..., None] for name, change in changes.items()]
            ends = np.cumsum([weight.shape[-1] for weight in weights])

            def with_slopes(values: dict[int, Array]) -> tuple[PyTree, PyTree]:
                def along(direction: Array) -> tuple[PyTree, PyTree, PyTree]:
                    moving, parts = {name: values[name] for name in changes}, jnp.split(direction, ends[:-1])
                    tangents = {
                        name: jnp.broadcast_to(part if ranks[name] else part[0], value.shape).astype(value.dtype)
                        for (name, value), part in zip(moving.items(), parts, strict=True)
                    }
                    return jax.jvp(lambda moved: call(values | moved), (moving,), (tangents,), has_aux=True)

                if ends[-1] == 1:
                    output, slope, others = along(jnp.ones(1))
                    return (output, jax.tree.map(lambda leaf: leaf[None], slope)), others
                output, slopes, others = jax.vmap(along)(jnp.eye(ends[-1]))
                output, others = jax.tree.map(lambda leaf: leaf[0], (output, others))
                return (output, slopes), others

            def change_of(slopes: Array) -> Array:
                parts = jnp.split(jnp.moveaxis(slopes, 0, -1), ends[:-1], axis=-1)
                return sum((part * weight).sum(-1) for part, weight in zip(parts, weights, strict=True))

            (output, slopes), others = differentiable(with_slopes, order + 1)(primals[0])
            return (output, others), (jax.tree.map(change_of, slopes), jax.tree.map(jnp.zeros_like, others))

        wrapped.defjvp(rule, symbolic_zeros=True)
        return wrapped

    return differentiable(call, 1)(list(traced.values()))
