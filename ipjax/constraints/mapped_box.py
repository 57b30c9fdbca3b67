"""A box on the log or the logit of the observations."""

import math
from typing import Self

import numpy as np

from ipjax.constraints.box import Box
from ipjax.constraints.spread_box import SpreadBox
from ipjax.core.constraint import Constraint, Law
from ipjax.data import Spread
from ipjax.numerics.modules import field, replace
from ipjax.numerics.ranges import Range
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation
from ipjax.wording import span_of


class MappedBox(Constraint):
    """A `Box`, or with a floor a `SpreadBox`, for observations that are mapped from their support to the real line.

    It is the default for models from densities with a bounded support, whose chains slide toward the bound in any box
    that reaches it.
    """

    floor: Array | None
    support: Range = field(static=True)

    name = "box"
    widest_sweep = 4  # on the log scale, that is already many more orders of magnitude

    def __init__(self, b: Array, center: Array, floor: Array | None, support: Range) -> None:
        self.b, self.center, self.floor, self.support = b, center, floor, support

    def with_values(self, **values: Array) -> Self:
        numbers = {"b": self.b, "center": self.center} | ({} if self.floor is None else {"floor": self.floor}) | values
        return replace(self, **vars((SpreadBox if "floor" in numbers else Box)(**numbers)))

    @property
    def least_spread(self) -> Array | None:
        return self.floor

    def restrict(self, law: Law) -> Truncation:
        raise ValueError("a box on the log or logit scale needs models from model_from_density; use Box")

    def reach(self, spread: Spread) -> Array:
        with np.errstate(all="ignore"):
            lowest, highest = map(self.support.unbounded, (spread.lowest, spread.highest))
        return spread._replace(lowest=lowest, highest=highest).reach(self.center)

    def __str__(self) -> str:
        scale = "logit" if math.isfinite(self.support.high - self.support.low) else "log"
        floor = "" if self.floor is None else f", spread at least {span_of(self.floor)}"
        return f"{super().__str__()}{floor}, on the {scale} scale"
