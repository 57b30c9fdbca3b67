"""The units of work: a chain's setting, and a row, which is one data set with one constraint."""

from typing import NamedTuple

import jax

from ipjax.core.constraint import Constraint, Frame
from ipjax.core.pair import Pair
from ipjax.core.values import Data, Nodes, Sample
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, PyTree, namespace

Direction = str  # of a derivative: a field of the constraint. The centre moves in half-widths, and any other in logs.


def _moved(constraint: Constraint, direction: Direction, nudge: Array) -> Constraint:
    value = getattr(constraint, direction)
    moved = value + nudge * constraint.b if direction == "center" else value * namespace(nudge).exp(nudge)
    return replace(constraint, **{direction: moved})


class Kernel(NamedTuple):
    """What defines the chain, in the frame of the set, where b is 1 and the centre is 0."""

    pair: Pair
    constraint: Constraint

    @property
    def nanoseconds(self) -> float:
        """The nominal cost of a transition."""
        null, alternative = self.pair.null, self.pair.alternative
        return null.nanoseconds + alternative.nanoseconds + 2 * self.constraint.nanoseconds(null.size)

    def in_frame(self, frame: Frame) -> "Kernel":
        return Kernel(self.pair.in_frame(frame), self.constraint.in_frame(frame))

    def given(self, covariates: PyTree) -> "Kernel":
        return Kernel(self.pair.given(covariates), self.constraint)

    def nudged(self, direction: Direction, nudge: Array) -> "Kernel":
        constraint = _moved(self.constraint, direction, nudge)
        moved = Kernel(self.pair, constraint)
        return moved.in_frame(Frame(constraint.center, constraint.b)) if self.pair.standardised else moved


class DataArrays(NamedTuple):
    """The large arrays of a data set that has no sufficient statistics."""

    sample: Sample | None = None
    null_nodes: Nodes | None = None
    alternative_nodes: Nodes | None = None
    covariates: PyTree = None  # the pair's; in a batch, one entry serves every data set

    def of_data_sets(self, index: Array) -> "DataArrays":
        return jax.tree.map(lambda leaf: leaf[index * (len(leaf) > 1)], self)


class Row(NamedTuple):
    """A few numbers, all in the data's frame."""

    pair: Pair
    constraint: Constraint
    box: Frame  # the frame in which the chain runs
    counts: Array
    statistics: Array

    def data(self, arrays: DataArrays) -> Data:
        return Data(self.counts, self.statistics, arrays.sample)

    def nudged(self, direction: Direction, nudge: Array) -> "Row":
        constraint = _moved(self.constraint, direction, nudge)
        box = Frame(constraint.center, constraint.b) if self.pair.standardised else self.box
        return self._replace(constraint=constraint, box=box)


class Setting(NamedTuple):
    """All that one simulation depends on, apart from its key."""

    kernel: Kernel
    depth: Array  # see `Estimator.depth`
    row: Row | None  # for an estimator that sees the data

    def given(self, covariates: PyTree) -> "Setting":
        row = self.row and self.row._replace(pair=self.row.pair.given(covariates))
        return Setting(self.kernel.given(covariates), self.depth, row)

    def nudged(self, direction: Direction, nudge: Array) -> "Setting":
        row = None if self.row is None else self.row.nudged(direction, nudge)
        return Setting(self.kernel.nudged(direction, nudge), self.depth, row)


class IntegrationNoise(NamedTuple):
    """The noise of the two-sided estimator's integral, in the order of the lattice's coordinates, best first."""

    null: Array
    design: Array
    alternative: Array
    table: Array
    sample: Array
