"""Users' functions as static values that compare by what they compute.

An equal model built again then reuses compiled code, and a checkpoint recognises it in a new process. What a function
computes is its traced program together with every number that it closes over; no printed form holds them all.
"""

import dataclasses
import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import Literal

from ipjax.numerics import lapack
from ipjax.numerics.devices import on_cpu
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, PyTree, concretely

_T = TypeVar("_T")
# Nanoseconds for each value, as measured on a CPU in large batches, in float64.
_PRICES = {"igamma": 1000, "igammac": 1000, "regularized_incomplete_beta": 600, "random_gamma": 240, "sort": 50}
_PRICES |= {"lgamma": 25, "digamma": 25, "pow": 12, "log1p": 6, "log": 4, "erf": 4, "erfc": 8, "exp": 2}
_PRICES |= {"sin": 8, "cos": 8, "pure_callback": 20_000, "io_callback": 20_000}
_PLAIN_PRICE = 0.1  # of any other operation, most of which fuse with their neighbours
_WHILE_ROUNDS = 10  # a guess, since a trace does not tell


def _trace(function: Callable[..., PyTree], arguments: tuple) -> tuple[Any, PyTree]:
    """A new wrapper keeps JAX from answering with an earlier trace, whose closed-over values may be out of date."""
    return jax.make_jaxpr(lambda *each: function(*each), return_shape=True)(*arguments)


def _as_array(constant: Any) -> np.ndarray:
    is_key = jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(constant) if is_key else constant)


def _hidden_parts(program: Any) -> Iterator[bytes]:
    """What the text of a jaxpr leaves out, at any depth: its constants, and the Python code that it calls back."""
    for part in program if isinstance(program, tuple | list) else ():
        yield from _hidden_parts(part)
    for constant in getattr(program, "consts", ()):
        yield _as_array(constant).tobytes()
    if hasattr(program, "eqns"):
        inputs = [value for equation in program.eqns for value in equation.invars]
        for value in *inputs, *getattr(program, "jaxpr", program).outvars:
            if isinstance(value, Literal):
                yield _as_array(value.val).tobytes()
        for equation in program.eqns:
            yield from _hidden_parts(list(equation.params.values()))
            if equation.primitive.name in ("pure_callback", "io_callback"):
                yield uuid.uuid4().bytes  # what it computes cannot be known, so it equals nothing else


def _cost(program: Any) -> float:
    """Nominal nanoseconds of a jaxpr, from the kinds and sizes of its operations and the lengths of its loops."""
    if isinstance(program, tuple | list):
        return sum(map(_cost, program))
    total = 0.0
    for equation in getattr(program, "eqns", ()):
        name, inner = equation.primitive.name, _cost(list(equation.params.values()))
        # A look-up reads only what it returns, but a sum reads all its input.
        sized = equation.invars if name.startswith(("reduce", "dot", "arg")) else equation.outvars
        values = max((getattr(value.aval, "size", 0) for value in sized), default=1)
        rounds = _WHILE_ROUNDS if name == "while" else equation.params["length"] if name == "scan" else 1
        total += rounds * inner or _PRICES.get(name, _PLAIN_PRICE) * values
    return total


def _in_current_precision(constant: Any) -> Any:
    if not isinstance(constant, jax.Array) and hasattr(constant, "dtype"):
        return np.array(constant, jax.dtypes.canonicalize_dtype(float) if constant.dtype.kind == "f" else None)
    return constant


class Fingerprinted:
    """`output` is the shape of the result for the `examples`. Each of `others` is one more tuple of arguments."""

    def __init__(
        self, function: Callable[..., PyTree], name: str, *examples: PyTree, others: tuple[tuple, ...] = ()
    ) -> None:
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}")
        self.function, self.name, self.examples = function, name, examples
        hashed, self.nanoseconds = hashlib.sha256(), 0.0
        try:
            with concretely(), jax.enable_x64():
                for arguments in *others, examples:
                    program, self.output = _trace(function, arguments)
                    hashed.update(re.sub(r" at \S+", "", str(program)).encode())  # addresses and source files
                    self.nanoseconds = max(self.nanoseconds, _cost(program))
                    for part in _hidden_parts(program):
                        hashed.update(part)
        except Exception as error:
            raise ValueError(f"{name} failed when JAX traced it: {type(error).__name__}: {error}") from error
        self._digest = hashed.hexdigest()[:32]
        self.has_reverse_mode = not (lapack.work(program) and on_cpu())

    def retraced(self, *others: tuple) -> "Fingerprinted":
        """As the function stands now, and as it acts on these arguments too."""
        return Fingerprinted(self.function, self.name, *self.examples, others=others)

    def __call__(self, *arguments: PyTree) -> PyTree:
        # JAX keeps a NumPy array in the precision in which a living program first saw it, and both precisions are
        # used here. So the program that lives on gets its own copies.
        program, output = _trace(self.function, arguments)
        constants = list(map(_in_current_precision, program.consts))

        def evaluate(*arrays: Array) -> list[Array]:
            return jax.core.eval_jaxpr(program.jaxpr, constants, *arrays)

        work = lapack.work(program) * on_cpu()
        values = (lapack.in_small_batches(evaluate, work) if work else evaluate)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(output), values)

    def __repr__(self) -> str:
        return self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Fingerprinted) and self._digest == other._digest


def retraced(holder: _T) -> _T:
    """A dataclass with its functions as they stand now: the values that they close over may have changed."""
    if isinstance(holder, Fingerprinted):
        return holder.retraced()  # type: ignore[return-value]
    if not dataclasses.is_dataclass(holder):
        return holder
    return replace(holder, **{name: retraced(value) for name, value in vars(holder).items()})


def scalar_function(function: Callable[..., PyTree], name: str, *examples: PyTree) -> Fingerprinted:
    traced = Fingerprinted(function, name, *examples)
    if getattr(traced.output, "shape", None) != ():
        raise ValueError(f"wrong shape: {name} must return one number, but it returned {traced.output}")
    return traced
