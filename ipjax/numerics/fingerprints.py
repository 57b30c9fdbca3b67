"""Users' functions as static values that compare by what they compute.

An equal model built again then reuses compiled code, and a checkpoint recognises it in a new process.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax

from ipjax.numerics.tracing import PyTree


class Fingerprinted:
    def __init__(self, function: Callable[..., PyTree], name: str, *examples: PyTree) -> None:
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}")
        self.function = function
        try:
            with jax.core.eval_context(), jax.enable_x64():
                traced = jax.jit(lambda *arguments: function(*arguments)).trace(*examples)
                text, self.output = traced.lower().as_text(), traced.out_info
        except Exception as error:
            raise ValueError(f"{name} failed when JAX traced it: {type(error).__name__}: {error}") from error
        self._digest = hashlib.sha256(re.sub(r"#loc.*", "", text).encode()).hexdigest()[:32]

    def __call__(self, *arguments: PyTree) -> PyTree:
        return self.function(*arguments)

    def __repr__(self) -> str:
        return self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Fingerprinted) and self._digest == other._digest


def scalar_function(function: Callable[..., PyTree], name: str, *examples: PyTree) -> Fingerprinted:
    traced = Fingerprinted(function, name, *examples)
    if getattr(traced.output, "shape", None) != ():
        raise ValueError(f"wrong shape: {name} must return one number, but it returned {traced.output}")
    return traced
