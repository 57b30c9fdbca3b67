"""How a traced call answers the caller's `vmap`.

The unit of work is one chain with all the rows that read it. An axis that changes only the rows adds rows to that
unit, so the chain is still run once. Any other axis is mapped in the device's chunks: on a CPU, one unit at a time.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from ipjax.numerics.devices import map_rows
from ipjax.numerics.tracing import Array, PyTree, standard_settings

# Of a chain's arrays, the rows' arrays and the rows' largest shortfall. The rows' arrays have a leading axis of rows or
# of one, and the results one of rows. The last argument says whether the results are being differentiated.
Unit = Callable[[PyTree, PyTree, Array, bool], PyTree]


def row_count(rows: PyTree) -> int:
    return max(len(leaf) for leaf in jax.tree.leaves(rows))


def _tangents_too(unit: Unit, moving: tuple[bool, ...]) -> Unit:
    """The unit on pairs of values and tangents. `moving` says which of its arrays have a tangent."""

    def pushed(chain: PyTree, rows: PyTree, shortfall: Array, _: bool) -> PyTree:
        (chain, chain_tangents), (rows, row_tangents) = chain, rows
        leaves, structure = jax.tree.flatten((chain, rows))
        given = [leaf for leaf, moves in zip(leaves, moving, strict=True) if moves]
        pairs = [jnp.broadcast_arrays(*pair) for pair in zip(given, chain_tangents + row_tangents, strict=True)]

        def call(*values: Array) -> PyTree:
            rest = iter(values)
            merged = [next(rest) if moves else leaf for leaf, moves in zip(leaves, moving, strict=True)]
            own_chain, own_rows = jax.tree.unflatten(structure, merged)
            return unit(own_chain, own_rows, shortfall, True)

        return jax.jvp(call, [value for value, _ in pairs], [tangent for _, tangent in pairs])

    return pushed


def mappable(unit: Unit, chunk: int, shares_chain: bool) -> Callable[[PyTree, PyTree, Array], PyTree]:
    """The unit, compiled, with its rules for `vmap` and `jvp`. `shares_chain` is False if each row needs its own."""
    plain = jax.jit(lambda chain, rows, shortfall: unit(chain, rows, shortfall, False))
    mapped = jax.custom_batching.custom_vmap(plain)
    run = jax.custom_jvp(lambda chain, rows, shortfall: mapped(chain, rows, shortfall))

    @mapped.def_vmap
    @standard_settings()
    def over_axis(size: int, is_mapped: list, chain: PyTree, rows: PyTree, shortfall: Array) -> tuple[PyTree, PyTree]:
        chain_mapped, rows_mapped, shortfall_mapped = is_mapped
        at_once = size if jax.device_count() > 1 else chunk  # the caller may have sharded this axis
        adds_rows = shares_chain and not any(jax.tree.leaves(chain_mapped)) and any(jax.tree.leaves(rows_mapped))
        if shortfall_mapped and (adds_rows or at_once > 1):  # one depth for all, so that its branches stay branches
            shortfall, shortfall_mapped = shortfall.max(), False
        count = row_count(jax.tree.map(lambda leaf, flag: leaf[0] if flag else leaf, rows, rows_mapped))

        def as_rows(leaf: Array, flag: bool) -> Array:
            event = leaf.shape[1 + flag :]
            if len(leaf) == 1 and not flag:
                return leaf
            return jnp.broadcast_to(leaf, (size, count, *event)).reshape(size * count, *event)

        def one(index: Array) -> PyTree:
            inputs, flags = (chain, rows, shortfall), (chain_mapped, rows_mapped, shortfall_mapped)
            own = jax.tree.map(lambda leaf, flag: leaf[index] if flag else leaf, inputs, flags)
            return (mapped if at_once == 1 else plain)(*own)

        if adds_rows:
            found = mapped(chain, jax.tree.map(as_rows, rows, rows_mapped), shortfall)
            found = jax.tree.map(lambda leaf: leaf.reshape(size, count, *leaf.shape[1:]), found)
        else:
            found = map_rows(one, jnp.arange(size), at_once)
        return found, jax.tree.map(lambda _: True, found)

    @functools.cache
    def with_tangents(moving: tuple[bool, ...]) -> Callable:
        return mappable(_tangents_too(unit, moving), chunk, shares_chain)

    @standard_settings()
    def along(primals: tuple, tangents: tuple) -> tuple[PyTree, PyTree]:
        # JAX's own rule would differentiate the chain even where it is constant, and lose the rule above.
        (chain, rows, shortfall), parts = primals, [jax.tree.leaves(part) for part in tangents[:2]]
        moving = tuple(not isinstance(leaf, SymbolicZero) for part in parts for leaf in part)
        chain_tangents, row_tangents = ([leaf for leaf in part if not isinstance(leaf, SymbolicZero)] for part in parts)
        return with_tangents(moving)((chain, chain_tangents), (rows, row_tangents), shortfall)

    run.defjvp(along, symbolic_zeros=True)
    return run
