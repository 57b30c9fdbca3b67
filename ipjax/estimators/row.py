"""One data set with one constraint: the unit of work of every estimator."""

from typing import Literal, NamedTuple

import jax.numpy as jnp

from ipjax.core.constraint import Constraint, Frame
from ipjax.core.model import Pair
from ipjax.core.values import Data, Nodes, Sample
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array

Direction = Literal["b", "center"]  # of a derivative: in log b, or in the centre measured in half-widths


def _moved(box: Constraint, direction: Direction, nudge: Array) -> Frame:
    return Frame(box.center, box.b * jnp.exp(nudge)) if direction == "b" else Frame(box.center + nudge * box.b, box.b)


class Kernel(NamedTuple):
    """What defines the chain, in the frame of the box, where that is [-1, 1]."""

    pair: Pair
    constraint: Constraint

    def in_frame(self, frame: Frame) -> "Kernel":
        return Kernel(self.pair.in_frame(frame), self.constraint.in_frame(frame))

    def with_box(self, box: Frame) -> "Kernel":
        """The kernel for another box, given in the frame of this one."""
        moved = Kernel(self.pair, replace(self.constraint, center=box.origin, b=box.unit))
        return moved.in_frame(box) if self.pair.standardised else moved

    def nudged(self, direction: Direction, nudge: Array) -> "Kernel":
        return self.with_box(_moved(self.constraint, direction, nudge))


class Row(NamedTuple):
    """A few numbers, all in the data's frame."""

    pair: Pair
    constraint: Constraint
    box: Frame  # the frame in which the chain runs
    counts: Array
    means: Array

    def nudged(self, direction: Direction, nudge: Array) -> "Row":
        box = _moved(self.constraint, direction, nudge)
        constraint = replace(self.constraint, center=box.origin, b=box.unit)
        return self._replace(constraint=constraint, box=box if self.pair.standardised else self.box)


class Bulk(NamedTuple):
    """The large arrays of a data set that has no sufficient statistics."""

    sample: Sample | None = None
    null_nodes: Nodes | None = None
    alternative_nodes: Nodes | None = None


def data_of(row: Row, bulk: Bulk) -> Data:
    return Data(row.counts, row.means, bulk.sample)


class Meeting(NamedTuple):
    """The noise with which a row's data meet the table, in the order of the lattice's coordinates, best first."""

    null: Array
    design: Array
    alternative: Array
    table: Array
    sample: Array
