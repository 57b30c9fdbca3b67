"""The options and the output of `ipjax select`."""

import functools
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from ipjax.plots import selection as plots
from ipjax.selection import Selection, report
from ipjax.selection.result import MOST_LISTED
from ipjax.selection.space import MODEL_PRIORS


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MOST_LISTED:
        raise ArgumentTypeError(f"it must be a whole number from 1 to {MOST_LISTED:,}")
    return int(text)


OPTIONS: dict[str, dict[str, Any]] = {
    "--formula": {"required": True, "metavar": "FORMULA", "help": "the largest model, such as 'y ~ a * b + x'"},
    "--base": {"default": "1", "metavar": "TERMS", "help": "the terms that every model keeps (default: 1)"},
    "--model-prior": {
        "choices": MODEL_PRIORS,
        "default": MODEL_PRIORS[0],
        "help": "equal probabilities for each number of terms, or for each model (default: beta-binomial)",
    },
    "--top": {"type": _count, "default": 10, "metavar": "N", "help": "how many models to list (default: 10)"},
}


def _save_plot(found: Selection, name: str) -> None:
    from matplotlib.figure import Figure  # not pyplot, which would look for a display

    figure = Figure(figsize=(12.8, plots.height_for(found) + 0.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    plots.inclusion(found, left)
    plots.best_models(found, right)
    figure.savefig(name)


def present(
    found: Selection, columns: dict[str, Any], given: Namespace
) -> tuple[str | dict[str, Any], Callable[[str], None]]:
    sweep, save = None, functools.partial(_save_plot, found)
    if given.sweep is not None:
        sweep = found.sweep(np.geomspace(given.sweep[0], given.sweep[1], given.points) if given.sweep else None)
    if given.json:
        swept = {} if sweep is None else {"sweep": sweep.reset_index().to_dict("records")}
        return columns | found.to_dict(given.top) | swept, save
    return found.summary(given.top) + ("" if sweep is None else f"\n\n{report.sweep_table(sweep)}"), save
