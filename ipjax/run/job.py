"""Standardisation: from a problem, data and a constraint to flat rows in the data's frame and the box's."""

import math
from typing import NamedTuple

import jax
import numpy as np

from ipjax.core.constraint import Constraint, Frame
from ipjax.core.model import Charted
from ipjax.core.problem import Problem
from ipjax.core.values import Data, Observed
from ipjax.data import batch_shape, refuse
from ipjax.estimators import splitting
from ipjax.estimators.method import Estimator
from ipjax.estimators.row import Bulk, Kernel, Row
from ipjax.numerics.packing import as_rows, take
from ipjax.numerics.tracing import Array, is_traced, namespace

MOST_ROWS = 2 * 10**7
FARTHEST = 1e100


class Job(NamedTuple):
    shape: tuple[int, ...]
    rows: Row
    kernels: Kernel  # one for each row, or a single one that serves them all
    bulk: Bulk  # by data set
    data_set: np.ndarray  # of each row
    log_default_bf: Array  # the large term, under the default priors
    error: Array  # of that term
    relative_scale: Array  # of the data under the null, in half-widths

    def shortfalls(self) -> Array:
        """How far each row's scale is below the bulk of the null's prior, in logs."""
        null = self.kernels.pair.null
        assert isinstance(null, Charted)
        return null.bulk() - namespace(self.relative_scale).log(self.relative_scale)

    def depths(self) -> Array:
        assert self.kernels.pair.chart is not None
        return splitting.depth_for(self.kernels.pair.chart, self.shortfalls())


def box_frame(problem: Problem, constraint: Constraint, otherwise: Frame) -> Frame:
    """The origin and unit in which the chain runs."""
    if not problem.pair.standardised:
        return Frame(np.float64(0), np.float64(1))
    if constraint.bounded:
        return Frame(constraint.center, constraint.b)
    origin = otherwise.origin if problem.center is None else problem.center
    return Frame(origin, otherwise.unit if problem.unit is None else problem.unit)


def kernels_for(problem: Problem, constraint: Constraint, box: Frame, shape: tuple[int, ...]) -> Kernel:
    """Rescaling needs no rule of its own: where it applies, the standardised kernels come out equal."""
    kernels = Kernel(problem.pair, constraint).in_frame(box)
    if not is_traced(kernels):
        kernels = jax.tree.map(lambda leaf: leaf.flat[0] if leaf.ndim and np.ptp(leaf) == 0 else leaf, kernels)
    return as_rows(kernels, shape if any(leaf.ndim for leaf in jax.tree.leaves(kernels)) else ())


def standardise(
    problem: Problem, observed: Observed, constraint: Constraint, estimator: Estimator, tolerance: float
) -> Job:
    frame = observed.frame
    data_shape = batch_shape(
        data=np.broadcast_shapes(np.shape(frame.origin), np.shape(frame.unit)), problem=problem.shape
    )
    shape = batch_shape(data=data_shape, constraint=constraint.shape)
    if not 0 < math.prod(shape) <= MOST_ROWS:
        raise ValueError(f"a batch must have from 1 to {MOST_ROWS:,} rows, but its shape is {shape}")

    pair = (problem.exact if estimator == "exact" and problem.exact else problem.pair).in_frame(frame)
    data: Data = as_rows(observed.data, data_shape, event_rank=1)
    flat_pair = as_rows(pair, data_shape)
    for leaf in () if is_traced(flat_pair) else jax.tree.leaves(flat_pair):
        refuse(abs(leaf) > FARTHEST, f"the null value is over {FARTHEST:.0e} times the data's spread from them")
    null, alternative = flat_pair.null.fit(data, tolerance), flat_pair.alternative.fit(data, tolerance)
    data_set = np.broadcast_to(np.arange(math.prod(data_shape)).reshape(data_shape), shape).ravel()

    box = box_frame(problem, constraint, frame)
    scalars = pair, constraint.in_frame(frame), Frame(frame.location(box.origin), frame.length(box.unit))
    rows = Row(*as_rows(scalars, shape), *take(data[:2], data_set))
    xp = namespace(null, alternative)
    log_default_bf, error = alternative.log_marginal - null.log_marginal, xp.hypot(null.error, alternative.error)
    # Rounding matters only in float32, where the evidence is overwhelming.
    error += 2 * np.finfo(log_default_bf.dtype).eps * (abs(null.log_marginal) + abs(alternative.log_marginal))
    bulk = Bulk(None, null.nodes, alternative.nodes)
    if estimator == "rao-blackwell":
        bulk = bulk._replace(sample=data.sample)
    if estimator == "ergodic":
        log_default_bf, error, bulk = xp.zeros_like(error), xp.zeros_like(error), Bulk(data.sample)
    kernels = kernels_for(problem, constraint, box, shape)
    relative_scale = null.scale[data_set] / rows.box.unit
    return Job(shape, rows, kernels, bulk, data_set, log_default_bf[data_set], error[data_set], relative_scale)
