"""Variable selection: the posterior over all the subsets of a linear model's terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ipjax.announcements import warn
from ipjax.core.constraint import Constraint
from ipjax.problems.linear import DEFAULT_WIDTH
from ipjax.quality import UnreliableWarning
from ipjax.selection.regression import Regression
from ipjax.selection.result import Selection
from ipjax.selection.search import Search, method_for, plan_of
from ipjax.selection.space import MODEL_PRIORS

__all__ = ["Selection", "select"]


def _size_of(constraint: Constraint | None, scale: float) -> float:
    if constraint is None:
        return DEFAULT_WIDTH * scale
    if getattr(constraint, "name", None) != "ball" or np.any(constraint.center):
        raise ValueError(
            "linear models take a ball about the base's fit: pass constraint=ipjax.Ball(b), with no centre"
        )
    if np.ndim(constraint.b):
        raise ValueError("select takes one ball; for several, call the result's sweep(b)")
    return float(constraint.b)


def select(
    formula: str,
    data: Any,
    base: str | Sequence[str] = "1",
    model_prior: str = "beta-binomial",
    *,
    weights: Any = None,
    constraint: Constraint | None = None,
    method: str = "auto",
    key: Any = None,
    target_se: float | None = None,
    chains: int | None = None,
    steps: int | None = None,
    progress: bool | None = None,
) -> Selection:
    """Compare every subset of a formula's terms with one base, as normal linear models.

    A term's columns enter together, and an interaction only with the terms inside it. Subsets that
    are rank-deficient or leave no residual are left out, and counted.

    Args:
        formula: the largest model, such as "y ~ a * b + x" or "y ~ .". It may add 200 columns.
        data: a pandas or polars frame, or a dict of columns. Incomplete rows are dropped.
        base: the terms that every model keeps, such as "age + C(subject)".
        model_prior: "beta-binomial" gives each number of terms the same probability, and "uniform"
            gives each model the same.
        weights: a column's name, or a number for each row, inverse to its variance.
        constraint: `Ball(b)`. By default b is 5 times the base's residual standard deviation.
        method: "auto" enumerates up to 2^25 models and runs chains beyond; or "enumeration", "chains".
        key: of the chains' random numbers.
        target_se: the standard error that each inclusion probability must reach.
        chains, steps: fix the chains' work instead.
        progress: whether to show a bar. By default it shows in a terminal, after a wait.

    >>> import pandas as pd
    >>> found = ipjax.select("y ~ x1 + x2 + x3 + x4", pd.read_csv("data/cement.csv"))
    >>> found.median_model
    ('x1', 'x2')
    """
    if model_prior not in MODEL_PRIORS:
        raise ValueError(f"model_prior must be one of {', '.join(MODEL_PRIORS)}, not {model_prior!r}")
    plan = plan_of(key, target_se, chains, steps)
    regression = Regression.of(formula, data, base, model_prior, weights)
    search = Search(regression.space, regression.triangle, method_for(regression.space, method), plan, progress)
    b = _size_of(constraint, regression.scale)
    posterior = search.posterior(DEFAULT_WIDTH if constraint is None else b / regression.scale)
    found = Selection(regression, search, b, posterior, search.prior_log_odds(posterior))

    if impossible := search.space.named(np.isneginf(found.prior_log_odds.value)):
        warn(
            f"no model can hold {', '.join(impossible)}, for a lack of rank or of rows. Leave out an interaction "
            "with an empty cell, and put a term that the base spans, such as a group of subjects, in base=",
            UserWarning,
        )
    if faults := found.complaints():
        warn(f"the selection is unreliable: {'; '.join(faults)}", UnreliableWarning)
    elif target_se is not None and (reached := posterior.probability_se.max()) > target_se:
        warn(f"target_se={target_se:g} was not reached, only {reached:.2g}", UnreliableWarning)
    return found
