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

from ipjax.numerics.devices import on_cpu
from ipjax.numerics.tracing import PyTree, concretely, x64_enabled

# XLA's own threads lose more than they gain on arrays as small as ours. Do not ask for 512-bit vectors here:
# with them XLA miscompiles the Cauchy model.
_CPU_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


@functools.cache
def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return 1 << min(cores, 8).bit_length() - 1 if on_cpu() and jax.device_count() == 1 else 1


@functools.cache
def _pool(_process: int) -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(_threads(), "ipjax")


def each(function: Callable[[Any], PyTree], items: Iterable[Any]) -> list[PyTree]:
    """Map a function that waits for compiled code, in the caller's precision."""
    items, x64 = list(items), x64_enabled()
    if _threads() == 1 or len(items) == 1:
        return [function(item) for item in items]

    def share(first: int) -> list[PyTree]:
        with concretely(), jax.enable_x64(x64):  # a thread has its own settings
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
    """A pure function whose first argument is static, compiled for untraced calls.

    With `axes`, it is mapped over a chunk as by `vmap`. The results stay on an accelerator, and a chunk's on any
    device, so that a round sends the host only its sums. Every process gets them whole.
    """

    def __init__(self, pure: Callable[..., PyTree]) -> None:
        self.pure = pure
        self.jitted = functools.cache(self._jit)  # on first use, because importing must not start a backend

    def _jit(self, axes: tuple | None) -> Any:
        @functools.wraps(self.pure)
        def mapped(static: Any, *arguments: PyTree) -> PyTree:
            return jax.vmap(functools.partial(self.pure, static), axes)(*arguments)

        options: dict[str, Any] = {"compiler_options": _CPU_OPTIONS} if on_cpu() else {}
        if (mesh := _mesh()) is not None:
            options["out_shardings"] = NamedSharding(mesh, PartitionSpec())
        return jax.jit(self.pure if axes is None else mapped, static_argnums=0, **options)

    def __call__(self, *arguments: PyTree, axes: tuple | None = None) -> PyTree:
        found = self.jitted(axes)(*arguments)
        return jax.tree.map(np.asarray, found) if on_cpu() and axes is None else found
