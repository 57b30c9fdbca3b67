"""One call for a list of constraint sets of different shapes."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from ipjax.constraints.listed import Listed, Member, labelled
from ipjax.core.constraint import Constraint
from ipjax.data import batch_shape
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, namespace
from ipjax.results import Result

Sets = Constraint | list[Constraint] | tuple[Constraint, ...] | dict[str, Constraint] | None
_R = TypeVar("_R", bound=Result)


def for_each_set(estimate: Callable[[Any, dict[str, Any]], _R], sets: Sets, keywords: dict[str, Any]) -> _R:
    """`estimate(constraint, keywords)` for one set. A list or a dict of sets adds a first axis, and shares the key."""
    if not isinstance(sets, list | tuple | dict):
        return estimate(sets, keywords)
    named, results = labelled(sets), {}
    batch_shape(**{label: one.shape for label, one in named.items()})
    for place, (label, one) in enumerate(named.items()):
        folder = keywords.get("checkpoint")
        own = {} if folder is None else {"checkpoint": os.path.join(folder, f"set-{place}")}
        results[label] = estimate(one, keywords | own)
    return _stacked(results)


def _stacked(results: dict[str, _R]) -> _R:
    each = list(results.values())
    xp, shape = namespace(each), np.broadcast_shapes(*(result.shape for result in each))

    def stack(*values: Array, last: tuple[int, ...] = ()) -> Array:
        return xp.stack([xp.broadcast_to(value, shape + last) for value in values])

    apart = *each[0].shared_fields, "constraint", "deviations", "key_data", "fault"
    rows = [{name: value for name, value in vars(result).items() if name not in apart} for result in each]
    # An answer that needs no simulation has a single deviation, of zero.
    replicates = max(result.deviations.shape[-1] for result in each)
    deviations = stack(*(result.deviations for result in each), last=(replicates,))

    faults = tuple(message for result in each for message in result.faults)
    offsets = np.cumsum([0, *(len(result.faults) for result in each[:-1])])
    fault = stack(*(xp.where(one.fault > 0, one.fault + offset, 0) for one, offset in zip(each, offsets, strict=True)))

    columns = [result.constraint.columns() for result in each]
    names = dict.fromkeys(["b", "center", *(name for one in columns for name in one)])
    members = tuple(
        Member(label, jax.tree.structure(result.constraint), tuple(own), result.estimator, result.why_not_recurrent)
        for (label, result), own in zip(results.items(), columns, strict=True)
    )
    numbers = {name: stack(*(one.get(name, np.nan) for one in columns)) for name in names}
    return replace(
        each[0],
        **jax.tree.map(stack, *rows),
        deviations=deviations,
        constraint=Listed(numbers, stack(*range(len(each))), members),
        estimator=", ".join(dict.fromkeys(result.estimator for result in each)),
        why_not_recurrent=None,
        fault=fault,
        faults=faults,
    )
