"""Batches of millions of rows, a slice at a time, so that memory holds little more than the results."""

import math
from collections.abc import Callable

import jax
import numpy as np

from ipjax.data import Faults
from ipjax.estimators.diagnostics import Estimate, Outcome
from ipjax.run.job import Inputs

_MOST_WHOLE = 2**20  # rows, which take about 700 bytes each while they are estimated
_SLICE = 2**17


def in_slices(estimate: Callable[[Inputs, Faults], Outcome], inputs: Inputs, faults: Faults) -> Outcome:
    """The outcome of a sliced batch keeps its replicates in half precision, and its diagnostics in single."""
    shape = inputs.shape
    if math.prod(shape) <= _MOST_WHOLE:
        return estimate(inputs, faults)
    axis = int(np.argmax(shape))
    length, whole = max(_SLICE * shape[axis] // math.prod(shape), 1), None
    for start in range(0, shape[axis], length):
        index = (*[slice(None)] * axis, slice(start, start + length))
        parts: dict[int, np.ndarray] = {}

        def part_of(leaf: np.ndarray, event_rank: int, index: tuple = index, parts: dict = parts) -> np.ndarray:
            own_axis = axis - len(shape) + np.ndim(leaf) - event_rank
            varies = own_axis >= 0 and leaf.shape[own_axis] > 1
            return parts.setdefault(id(leaf), leaf[index[axis - own_axis :]] if varies else leaf)  # see `Frame`

        with faults.part(shape, index) as own:
            found = _compact(estimate(jax.tree.map(part_of, inputs, inputs.event_ranks()), own))
        if whole is None:
            whole = jax.tree.map(lambda leaf: np.broadcast_to(leaf.flat[0], shape + leaf.shape[len(shape) :]), found)
        whole = jax.tree.map(lambda into, part, index=index: _written(into, index, part), whole, found)
    assert whole is not None
    return whole


def _compact(outcome: Outcome) -> Outcome:
    def smaller(estimate: Estimate) -> Estimate:
        return Estimate(estimate.value, estimate.deviations.astype(np.float16), estimate.error.astype(np.float32))

    checks, effort = jax.tree.map(lambda leaf: leaf.astype(np.float32), (outcome.diagnostics, outcome.effort))
    return Outcome(smaller(outcome.log_ratio), outcome.slope and smaller(outcome.slope), checks, effort)


def _written(into: np.ndarray, index: tuple, part: np.ndarray) -> np.ndarray:
    """An array takes no memory until its rows differ."""
    if not into.flags.writeable:
        if (part == into.flat[0]).all():
            return into
        into = into.copy()
    into[index] = part
    return into
