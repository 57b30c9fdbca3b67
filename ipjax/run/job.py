"""Standardisation: from a problem, data and a constraint to flat rows in the data's frame and the set's."""

import math
from typing import NamedTuple

import jax
import numpy as np

from ipjax.core.constraint import Constraint, Frame
from ipjax.core.problem import Problem
from ipjax.core.values import Data, Observed
from ipjax.data import batch_shape, refuse
from ipjax.estimators.base import Estimator
from ipjax.estimators.row import DataArrays, Kernel, Row, Setting
from ipjax.numerics.packing import Layout, as_rows, pack, take
from ipjax.numerics.tracing import Array, PyTree, common_shape, is_traced, namespace

MOST_ROWS = 2 * 10**7
FARTHEST = 1e100


class Inputs(NamedTuple):
    """A call's arrays, checked, with the data reduced. Their leading axes broadcast to the batch."""

    problem: Problem
    constraint: Constraint
    frame: Frame
    data: Data  # each array has one more axis
    keys: Array  # and so has this

    @staticmethod
    def of(problem: Problem, observed: Observed, constraint: Constraint, keys: Array) -> "Inputs":
        return Inputs(problem, constraint, observed.frame, observed.data, keys)

    @property
    def data_shape(self) -> tuple[int, ...]:
        return batch_shape(data=common_shape(self.frame), problem=self.problem.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        shape = batch_shape(data=self.data_shape, constraint=self.constraint.shape, key=self.keys.shape[:-1])
        if not 0 < math.prod(shape) <= MOST_ROWS:
            raise ValueError(f"a batch must have from 1 to {MOST_ROWS:,} rows, but its shape is {shape}")
        return shape

    def event_ranks(self) -> PyTree:
        """For each array, how many of its last axes belong to one row."""
        return Inputs(
            *(jax.tree.map(lambda _, rank=rank: rank, part) for part, rank in zip(self, (0, 0, 0, 1, 1), strict=True))
        )


def _of_rows(shared_or_own: PyTree, index: Array) -> PyTree:
    return jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else leaf[index], shared_or_own)


class Rows(NamedTuple):
    """A batch as matrices, which are cheap to slice, compare and hand to a compiled function."""

    layout: Layout
    matrix: Array  # each line is a `Row`
    kernel_layout: Layout
    kernels: Array  # each line is a `Kernel`; a single line serves every row
    keys: Array  # likewise
    shortfalls: Array  # how far each row's scale is below the typical one of the null's prior, in logs
    arrays: DataArrays  # by data set
    data_set: Array

    def take(self, index: Array) -> "Rows":
        kernels, keys, shortfalls = _of_rows((self.kernels, self.keys, self.shortfalls), index)
        matrix, data_set = self.matrix[index], self.data_set[index]
        return self._replace(matrix=matrix, kernels=kernels, keys=keys, shortfalls=shortfalls, data_set=data_set)

    @property
    def kernel(self) -> Kernel:
        """The first."""
        return self.kernel_layout.unpack(self.kernels[0])

    @property
    def share_chain(self) -> bool:
        return len(self.kernels) == len(self.keys) == 1

    def chains(self) -> np.ndarray:
        """A line for each row, equal where rows can share a chain."""
        return np.hstack(
            [np.broadcast_to(part, (len(self.matrix), part.shape[1])) for part in (self.kernels, self.keys)]
        )

    def settings(self, depth: Array, with_rows: bool, count: int) -> tuple[Layout, Array]:
        """Packed, for the first `count` rows."""
        kernels = self.kernel_layout.unpack(self.kernels * np.ones((count, 1)))
        return pack(Setting(kernels, depth * np.ones(count), self.layout.unpack(self.matrix) if with_rows else None))


class Job(NamedTuple):
    shape: tuple[int, ...]
    chain_shape: tuple[int, ...]  # the part of that along which the kernel or the key varies
    rows: Row
    kernels: Kernel  # one for each row, or a single one that serves them all
    keys: Array  # likewise
    arrays: DataArrays  # by data set
    data_set: np.ndarray  # of each row
    log_default_bf: Array  # the large term, under the default priors
    error: Array  # of that term
    relative_scale: Array  # of the data under the null, in half-widths

    def take(self, index: np.ndarray) -> "Job":
        """Some rows, as a flat batch."""
        own = take((self.data_set, self.log_default_bf, self.error, self.relative_scale), index)
        kernels, keys = _of_rows((self.kernels, self.keys), index)
        return Job((len(index),), (len(index),), take(self.rows, index), kernels, keys, self.arrays, *own)

    def shortfalls(self) -> Array:
        if self.kernels.pair.prior_shape is None:
            return np.zeros(len(self.data_set))
        return self.kernels.pair.tabulated_null.typical_log_scale() - namespace(self.relative_scale).log(
            self.relative_scale
        )

    def errors_of(self, estimator: Estimator) -> Array:
        return estimator.row_errors(self.rows, self.kernels.pair, self.relative_scale)

    def chain_of(self) -> np.ndarray:
        return _flat_index(self.chain_shape, self.shape)

    def packed(self) -> Rows:
        return Rows(*pack(self.rows), *pack(self.kernels), self.keys, self.shortfalls(), self.arrays, self.data_set)


def _flat_index(part: tuple[int, ...], whole: tuple[int, ...]) -> np.ndarray:
    """For each row of a batch, its place among those of a shape that broadcasts to it."""
    places = np.arange(math.prod(part))
    return places if part == whole else np.broadcast_to(places.reshape(part), whole).ravel()


def kernel_in(problem: Problem, constraint: Constraint, box: Frame) -> Kernel:
    """Rescaling needs no rule of its own: where it applies, the standardised kernels come out equal."""
    kernel = Kernel(problem.pair.given(None), constraint).in_frame(box)
    if is_traced(kernel):
        return kernel
    return jax.tree.map(lambda leaf: leaf.flat[0] if leaf.ndim and np.ptp(leaf) == 0 else leaf, kernel)


def standardise(inputs: Inputs, estimator: Estimator, tolerance: float) -> Job:
    """`tolerance` is for the quadrature of the default marginals."""
    (problem, constraint, frame, _, keys), data_shape, shape = inputs, inputs.data_shape, inputs.shape
    pair, covariates = estimator.models(problem).given(None).in_frame(frame), problem.pair.covariates
    for leaf in () if is_traced(pair) else jax.tree.leaves(pair):
        refuse(abs(leaf) > FARTHEST, f"the null value is over {FARTHEST:.0e} times the data's spread from them")
    data, flat_pair = as_rows(inputs.data, data_shape, event_rank=1), as_rows(pair, data_shape).given(covariates)
    null, alternative = flat_pair.null.fit(data, tolerance), flat_pair.alternative.fit(data, tolerance)

    xp, arrays = namespace(null, alternative), DataArrays(None, null.nodes, alternative.nodes)
    log_default_bf, error = alternative.log_marginal - null.log_marginal, xp.hypot(null.error, alternative.error)
    # Rounding matters only in float32, where the evidence is overwhelming.
    error += 2 * np.finfo(log_default_bf.dtype).eps * (abs(null.log_marginal) + abs(alternative.log_marginal))
    if not estimator.corrects_default:
        log_default_bf, error, arrays = xp.zeros_like(error), xp.zeros_like(error), DataArrays()
    if estimator.reads_sample:
        arrays = arrays._replace(sample=data.sample)
    arrays = arrays._replace(covariates=take(covariates, None))

    box, data_set = problem.chain_frame(constraint, frame), _flat_index(data_shape, shape)
    scalars = pair, constraint.in_frame(frame), Frame(frame.location(box.origin), frame.length(box.unit))
    rows = Row._make([*as_rows(scalars, shape), data.counts[data_set], data.statistics[data_set]])
    kernel = kernel_in(problem, constraint, box)
    kernel_shape = common_shape(kernel)
    return Job(
        shape,
        batch_shape(kernel=kernel_shape, key=keys.shape[:-1]),
        rows,
        as_rows(kernel, shape if kernel_shape else ()),
        as_rows(keys, shape if keys.ndim > 1 else (), event_rank=1),
        arrays,
        data_set,
        log_default_bf[data_set],
        error[data_set],
        null.scale[data_set] / rows.box.unit,
    )
