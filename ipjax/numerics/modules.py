"""Immutable dataclasses that are pytrees.

Rebuilding one from its leaves skips `__init__`, so checks there never see a transformation's placeholders.
equinox.Module does the same, but its attribute access is too slow for calls of a millisecond.
"""

import abc
import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

_M = TypeVar("_M")


def field(*, static: bool = False, **options: Any) -> Any:
    """A static field is part of the structure: it must be hashable, and a new value compiles anew."""
    return dataclasses.field(metadata={"static": static}, **options)


def replace(module: _M, **fields: Any) -> _M:
    """A copy with other values, which are not checked again."""
    copy = object.__new__(type(module))
    copy.__dict__.update(module.__dict__, **fields)
    return copy


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class Module(abc.ABC):  # noqa: B024
    _writes_init = False

    def __init_subclass__(cls) -> None:
        own_repr = next(base for base in cls.__mro__ if "__repr__" in vars(base))
        generated = own_repr is object or hasattr(vars(own_repr)["__repr__"], "__wrapped__")
        cls._writes_init = cls._writes_init or "__init__" in vars(cls)  # a written one is inherited, with its checks
        dataclasses.dataclass(cls, eq=False, repr=generated, init=not cls._writes_init)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        static = [one.name for one in fields if one.metadata.get("static")]
        dynamic = [one.name for one in fields if one.name not in static]

        def flatten(module: Any) -> tuple[list, tuple]:
            values = module.__dict__
            return [values[name] for name in dynamic], tuple([values[name] for name in static])

        def flatten_with_keys(module: Any) -> tuple[list, tuple]:
            children, structure = flatten(module)
            return list(zip(map(jax.tree_util.GetAttrKey, dynamic), children, strict=True)), structure

        def unflatten(structure: tuple, children: Any) -> Any:
            module = object.__new__(cls)
            module.__dict__.update(zip((*dynamic, *static), (*children, *structure), strict=True))
            return module

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            raise dataclasses.FrozenInstanceError(f"{type(self).__name__} is immutable: {name} cannot be changed")
        self.__dict__[name] = value
