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
_CONCRETE = {np.ndarray, np.float64, np.bool_, float, int, type(None)}
_SETTINGS = {
    "numpy_rank_promotion": "allow",
    "numpy_dtype_promotion": "standard",
    "default_matmul_precision": "highest",
    "disable_jit": False,
}


def is_traced(*trees: PyTree) -> bool:
    if _CONCRETE.issuperset(map(type, trees)):  # the usual case, and a short call asks dozens of times
        return False
    kinds = set(map(type, jax.tree_util.tree_leaves(trees))) - _CONCRETE
    return bool(kinds) and any(issubclass(kind, jax.core.Tracer) for kind in kinds)


def namespace(*trees: PyTree) -> Any:
    """NumPy where everything is concrete, so that float64 survives; otherwise jax.numpy."""
    return jnp if is_traced(*trees) else np


def common_shape(tree: PyTree) -> tuple[int, ...]:
    """That to which all its leaves broadcast."""
    shapes = {getattr(leaf, "shape", ()) for leaf in jax.tree_util.tree_leaves(tree)}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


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
    with contextlib.ExitStack() as stack:
        for name, value in _SETTINGS.items():
            if getattr(jax.config, f"jax_{name}") != value:  # calls nest, and entering a setting costs microseconds
                stack.enter_context(getattr(jax, name)(value))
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
