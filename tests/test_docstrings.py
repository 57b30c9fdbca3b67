"""Every public name has a docstring with its parameters and an example, and the examples run."""

import doctest
import importlib
import inspect
import pathlib
import re

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest

import ipjax

ROOT = pathlib.Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("ipjax/**/*.py"))
    if ">>>" in path.read_text("utf-8")
]


def public_names(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value)
        elif callable(value):
            yield f"{module.__name__}.{name}", value


def lacks(value):
    """The parameters of a class are its fields, which only a class that users construct need list."""
    text = inspect.cleandoc(value.__doc__ or "")
    prose, has_example, _ = text.partition(">>>")
    constructed = not inspect.isclass(value) or f"{value.__name__}(" in text
    listed = inspect.signature(value).parameters.values() if constructed and not _is_exception(value) else ()
    parameters = [one.name for one in listed if one.kind is not one.VAR_KEYWORD]
    return [name for name in parameters if not re.search(rf"\b{name}\b", prose)] + ["an example"] * (not has_example)


def _is_exception(value):
    return inspect.isclass(value) and issubclass(value, BaseException)


def test_every_public_name_has_its_parameters_and_an_example():
    found = {name: lacks(value) for name, value in public_names(ipjax)}
    assert len(found) > 80 and {name: missing for name, missing in found.items() if missing} == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_examples_give_what_they_show(name):
    matplotlib.use("Agg")
    found = doctest.testmod(importlib.import_module(name), extraglobs={"ipjax": ipjax, "jax": jax, "np": np, "pd": pd})
    assert found.attempted and not found.failed
