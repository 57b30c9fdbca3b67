"""A box with a floor under the spread of a training sample."""

import functools
from typing import Any, Self

import numpy as np

from ipjax.constraints.box import Box
from ipjax.core.constraint import Frame, Law
from ipjax.data import batch_shape
from ipjax.numerics import separated
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, as_finite, is_traced
from ipjax.numerics.truncated import Truncation
from ipjax.wording import span_of


class SpreadBox(Box):
    """A box whose samples also have a spread of at least `floor`, which confines pairs of scale models.

    Args:
        b, center: as in `Box`.
        floor: the least |x - center| for a training sample of one value, and the least |x₁ - x₂| for one of two.

    >>> print(ipjax.SpreadBox(5.0, floor=0.1, center=0.0))
    box of half-width b = 5 about 0, spread at least 0.1
    """

    floor: Array

    def __init__(self, b: Any, floor: Any, center: Any = None) -> None:
        super().__init__(b, center)
        self.floor = as_finite(floor, "the floor", positive=True)
        batch_shape(b=np.shape(self.b), floor=np.shape(self.floor), center=np.shape(self.center))
        if not is_traced(self.b, self.floor) and np.any(self.floor >= self.b):
            raise ValueError("the floor must be smaller than the half-width b")

    def with_values(self, **values: Array) -> Self:
        return type(self)(**vars(self) | values)

    @property
    def interval(self) -> None:
        return None

    @property
    def least_spread(self) -> Array:
        return self.floor

    def why_not_smooth(self, law_size: int, rescales: bool) -> str | None:
        jumps = "a draw jumps across the gap in a SpreadBox; the closed form, where there is one, has a derivative"
        return jumps if law_size == 1 else None

    def restrict(self, law: Law) -> Truncation:
        if law.size > 2 or law.loc.shape[0] > 1:
            raise ValueError("SpreadBox needs training samples of one or two values from one law; use Box")
        between = functools.partial(law.family.truncated, law.loc[0], law.scale)
        if law.size == 1:
            return separated.away_from(between, self.center, self.floor, self.b)
        return separated.apart(between, law.loc[0], law.scale, self.center - self.b, self.center + self.b, self.floor)

    def in_frame(self, frame: Frame) -> Self:
        return replace(super().in_frame(frame), floor=frame.length(self.floor))

    def __str__(self) -> str:
        return f"{super().__str__()}, spread at least {span_of(self.floor)}"
