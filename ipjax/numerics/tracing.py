"""Keeping concrete values in float64, and traced ones as they are, without touching JAX's global settings."""

import contextlib
import numbers
from collections.abc import Callable, Iterator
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


@contextlib.contextmanager
def standard_settings() -> Iterator[None]:
    """The settings of JAX that this code is written for, whatever the caller's are.

    An accelerator would otherwise multiply float32 matrices with three digits.
    """
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
        jax.disable_jit(False),
    ):
        yield


@contextlib.contextmanager
def concretely() -> Iterator[None]:
    """Compute now, outside the caller's trace and mesh."""
    refuse_forked_process()
    with jax.core.eval_context(), standard_settings(), contextlib.ExitStack() as stack:
        if not jax.sharding.get_abstract_mesh().empty:
            stack.enter_context(jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())))
            with contextlib.suppress(ValueError):  # under vmap it cannot be unset, and then does not apply
                stack.enter_context(jax.set_mesh(None))
        yield


def precisely(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Call a JAX function in float64 if its arguments are concrete, even inside the caller's trace."""
    if is_traced(arguments):
        return function(*arguments)
    with concretely(), jax.enable_x64():
        return jax.tree.map(np.asarray, function(*arguments))
