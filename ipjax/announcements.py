"""The warnings of untraced calls."""

import inspect
import os
import warnings
from typing import TypeVar

import numpy as np

from ipjax.core.constraint import Constraint
from ipjax.data import Spread
from ipjax.numerics.tracing import Array, is_traced
from ipjax.quality import OutsideBoxWarning, UnreliableWarning
from ipjax.results import Result

_R = TypeVar("_R", bound=Result)


def warn(message: str, category: type[Warning]) -> None:
    """Attributed to the first caller outside this package."""
    package, frame, level = os.path.dirname(__file__) + os.sep, inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_outside(spread: Spread, constraint: Constraint) -> None:
    if constraint.bounded:
        try:
            reach = constraint.reach(spread)
            outside = np.isfinite(reach) & (reach > constraint.b * (1 + 1e-12))
        except ValueError:  # the shapes do not broadcast, which standardisation reports by name
            return
        if outside.any():
            which = f" in {outside.sum()} of {outside.size} rows" if outside.ndim else ""
            enough = np.broadcast_to(reach, outside.shape)[outside].max()
            message = f"the {constraint.name} leaves out observations{which}; b = {enough:.6g} would hold them"
            warn(message, OutsideBoxWarning)


def warn_short(short: Array, se: Array, target: float) -> None:
    if short.any():
        cause = "the rest is error of quadrature, grids or rounding, which more simulation cannot reduce"
        warn(
            f"target_se={target:g} was not reached, only {np.max(se, where=short, initial=0):.2g}: {cause}",
            UnreliableWarning,
        )


def announce(result: _R) -> _R:
    """Warn of unreliable rows, with the first one's cause."""
    # Under a plain grad the flag is concrete, but the figures that a warning would quote are not.
    if not is_traced(result.log_bf10, result.reliable) and not result.reliable.all():
        subject, (where, first) = "the Bayes factor is unreliable", result.first_unreliable()
        if result.shape:
            subject = f"{(~result.reliable).sum()} of {result.reliable.size} Bayes factors are unreliable; {where}"
        warn(f"{subject}: {'; '.join(first.complaints())}", UnreliableWarning)
    return result
