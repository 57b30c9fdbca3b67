"""Where a job is beyond what the chain, or float32, can resolve."""

import functools
from typing import Any

import jax

from ipjax.data import refuse
from ipjax.estimators.base import Estimator
from ipjax.numerics.tracing import Array, namespace
from ipjax.run.job import Job

WIDEST_BOX = {False: 1e30, True: 1e4}  # over the data's scale, for a null with a fixed location and with a free one


def check_width(job: Job) -> None:
    prior_shape = job.kernels.pair.prior_shape
    if prior_shape is not None and not prior_shape.bounded:
        widest = WIDEST_BOX[prior_shape.located]
        message = f"the box is too wide: b may be at most {widest:.0e} times the data's scale under the null"
        refuse((job.relative_scale * widest * 1.1 < 1).reshape(job.shape), message)


def beyond_float32(job: Job, estimator: Estimator, patience: float = 1) -> Array:
    """The rows where float32 would round away the spread of a training sample, or overflow.

    With a `patience` of 1 the rounding is far below any standard error; at 30 it begins to matter.
    """
    rows, prior_shape, xp = job.rows, job.kernels.pair.prior_shape, namespace(job)
    null: Any = job.kernels.pair.null
    largest = functools.reduce(
        xp.maximum, [abs(leaf) for leaf in jax.tree.leaves((rows.pair, rows.constraint, rows.box))]
    )
    # What must be told apart, relative to the size of the numbers that hold it.
    fineness = xp.minimum(rows.box.unit / (1 + abs(rows.box.origin)), 1 / (1 + abs(rows.statistics).max(-1)))
    smallest = xp.minimum(job.relative_scale, 1)
    if prior_shape is not None and prior_shape.bounded:
        smallest = xp.minimum(smallest, xp.exp(null.typical_log_scale()))
    offset = 1 if prior_shape is None or prior_shape.located else abs(null.fixed_location)
    return (
        (largest > 3e6 * patience)
        | (rows.pair.null.rounding_risk(largest) > patience)
        | (rows.pair.alternative.rounding_risk(largest) > patience)
        | (fineness * patience < 1e-4)
        | (smallest * patience < 1e-4 * offset + 1e-8)
        | (smallest ** (0 if prior_shape is None else prior_shape.lower_rate) * patience**3 < 1e-22)
        | (rows.counts.sum(-1) * estimator.reads_sample > 1e4 * patience)
    )
