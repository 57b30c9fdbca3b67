"""The examples in the docstrings run."""

import doctest
import importlib
import pathlib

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


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_examples_give_what_they_show(name):
    matplotlib.use("Agg")
    found = doctest.testmod(importlib.import_module(name), extraglobs={"ipjax": ipjax, "jax": jax, "np": np, "pd": pd})
    assert found.attempted and not found.failed
