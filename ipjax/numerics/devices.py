"""How many rows of a batch a compiled program takes at once."""

import os
from collections.abc import Callable

import jax

from ipjax.numerics.tracing import PyTree, is_traced

_SHARE_OF_MEMORY = 0.25  # the rest is left to XLA's temporaries, and to the caller
_UNKNOWN_MEMORY = 2**33


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def chunk_size(bytes_per_row: float) -> int:
    """A power of two. A CPU is fastest with one row, which stays in its cache; an accelerator with all that fit.

    The environment variable IPJAX_CHUNK overrides this, and so runs an accelerator's code on any device.
    """
    if forced := os.environ.get("IPJAX_CHUNK"):
        if not forced.isdecimal() or int(forced) < 1:
            raise ValueError(f"IPJAX_CHUNK must be a positive whole number, not {forced!r}")
        rows = int(forced)
    elif on_cpu():
        rows = 1
    else:
        memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _UNKNOWN_MEMORY)
        rows = max(int(_SHARE_OF_MEMORY * memory / bytes_per_row), 1)
    return 1 << rows.bit_length() - 1


def with_automatic_sharding(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Under a mesh with explicit axes, every gather and loop inside would have to name its sharding."""
    if not jax.sharding.get_abstract_mesh().explicit_axes:
        return function

    def automatic(*arguments: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(arguments)
        traced = {id(leaf): leaf for leaf in leaves if is_traced(leaf)}  # one array may stand in several places

        def call(values: dict) -> PyTree:
            return function(*jax.tree.unflatten(structure, [values.get(id(leaf), leaf) for leaf in leaves]))

        return jax.sharding.auto_axes(call, out_sharding=jax.sharding.PartitionSpec())(traced)

    return automatic


def map_rows(function: Callable[[PyTree], PyTree], rows: PyTree, chunk: int) -> PyTree:
    """Inside a compiled program: `vmap` over the leading axis, `chunk` rows at a time."""
    if chunk > 1 and chunk >= len(jax.tree.leaves(rows)[0]):
        return jax.vmap(function)(rows)
    return jax.lax.map(function, rows, batch_size=None if chunk == 1 else chunk)
