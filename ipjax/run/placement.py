"""Where compiled work runs: sharded over all devices, or on one thread for each core of a lone CPU."""

import concurrent.futures
import functools
import math
import os
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ipjax.numerics.tracing import PyTree, x64_enabled

# XLA's own threads lose more than they gain on arrays as small as ours. Do not ask for 512-bit vectors here:
# with them XLA miscompiles the Cauchy model.
_CPU_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return 1 << min(cores, 8).bit_length() - 1 if _on_cpu() and jax.device_count() == 1 else 1


@functools.cache
def _pool(_process: int) -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(_threads(), "ipjax")


def each(function: Callable[[Any], PyTree], items: Iterable[Any]) -> list[PyTree]:
    """Map a function that waits for compiled code, in the caller's precision."""
    items, x64 = list(items), x64_enabled()
    if _threads() == 1 or len(items) == 1:
        return [function(item) for item in items]

    def share(first: int) -> list[PyTree]:
        with jax.enable_x64(x64):
            return [function(item) for item in items[first :: _threads()]]

    others = [_pool(os.getpid()).submit(share, first) for first in range(1, _threads())]
    shares = [share(0), *(future.result() for future in others)]
    return [shares[index % _threads()][index // _threads()] for index in range(len(items))]


def parts(replicates: int, *, threaded: bool) -> list[np.ndarray]:
    """The replicates that each thread runs."""
    return np.split(np.arange(replicates, dtype=np.int32), math.gcd(replicates, _threads() if threaded else 1))


@functools.cache
def _mesh() -> Mesh | None:
    return Mesh(jax.devices(), ("replicates",), axis_types=(AxisType.Auto,)) if jax.device_count() > 1 else None


def sharded(tree: PyTree) -> PyTree:
    """Inside a compiled function: spread leading axes of replicates over the devices."""
    mesh = _mesh()
    return (
        tree
        if mesh is None
        else jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec("replicates")))
    )


def across_processes(number: int) -> tuple[int, int]:
    """The least and the greatest of a number that every process of a distributed run gives."""
    if jax.process_count() == 1:
        return number, number
    from jax.experimental import multihost_utils

    numbers = multihost_utils.process_allgather(np.int32(number))
    return int(numbers.min()), int(numbers.max())


class Compiled:
    """A function whose first argument is static. It takes and returns NumPy arrays, whole in every process."""

    def __init__(self, function: Callable[..., PyTree]) -> None:
        self._function = function

    @functools.cached_property
    def jitted(self) -> Any:  # on first use, because importing must not start a backend
        mesh = _mesh()
        options: dict[str, Any] = {"compiler_options": _CPU_OPTIONS} if _on_cpu() else {}
        if mesh is not None:
            options["out_shardings"] = NamedSharding(mesh, PartitionSpec())
        return jax.jit(self._function, static_argnums=0, **options)

    def __call__(self, *arguments: PyTree) -> PyTree:
        return jax.tree.map(np.asarray, self.jitted(*arguments))
