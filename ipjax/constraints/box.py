"""The box of Cano and Salmerón (2013)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.constraint import Constraint, Law, PairMoments, default_half_width
from ipjax.data import Summary, batch_shape, is_constant, pool, refuse, spread_of, stack_groups
from ipjax.numerics.lanes import once
from ipjax.numerics.special import LOG_SQRT_2PI
from ipjax.numerics.tracing import Array, as_finite, is_traced
from ipjax.numerics.truncated import Truncation


class Box(Constraint):
    """[center - b, center + b] in every coordinate.

    Args:
        b: the half-width. An array is a batch of boxes.
        center: by default, the problem's own. An array is a batch too.

    >>> print(ipjax.Box(b=[1.0, 2.0], center=0.0))
    box of half-width b = 1 to 2 about 0
    """

    name = "box"
    __init__ = Constraint.__init__  # or a type checker derives one from the fields, with no default centre

    @staticmethod
    def between(low: Any, high: Any) -> "Box":
        """[low, high] in every coordinate. Arrays are a batch of boxes.

        >>> print(ipjax.Box.between(-1.0, 5.0))
        box of half-width b = 3 about 2
        """
        low, high = as_finite(low, "the box's low end"), as_finite(high, "the box's high end")
        batch_shape(low=np.shape(low), high=np.shape(high))
        if not is_traced(low, high) and np.any(low >= high):
            raise ValueError("the box's low end must be below its high end")
        return Box(high / 2 - low / 2, low / 2 + high / 2)

    @staticmethod
    def around(data: Any) -> "Box":
        """The default rule, about the mean of the data. A list of samples or summaries is read as groups."""
        grouped = isinstance(data, list | tuple) and any(isinstance(g, Summary) or np.ndim(g) for g in data[:1])
        spread, _ = pool(stack_groups([spread_of(group) for group in (data if grouped else [data])]))
        refuse(spread.n < 2, "a box around the data needs at least two observations")
        refuse(is_constant(spread.rms, abs(spread.mean)), "the data are constant, so a box around them has no width")
        return Box(default_half_width(spread, spread.mean), spread.mean)

    @property
    def interval(self) -> tuple[Array, Array] | None:
        return self.center - self.b, self.center + self.b

    @property
    def is_box(self) -> bool:
        return self.interval is not None

    def restrict(self, law: Law) -> Truncation:
        return law.between(self.center - self.b, self.center + self.b)

    def has_pair_moments(self, origin: Array) -> bool:
        """From outside the box, the formulas would go far into the tails, where they have no digits."""
        known = self.interval is not None and not is_traced(self, origin)
        return known and bool(np.all(abs(origin - self.center) <= self.b))

    def normal_pair_moments(self, mean: Array, sd: Array, origin: Array) -> PairMoments:
        low, high = self.center - self.b - origin, self.center + self.b - origin
        a, b = once((low - mean) / sd), once((high - mean) / sd)
        mass, (at_a, at_b) = once(_normal_mass(a, b)), (once(jnp.exp(-z * z / 2 - LOG_SQRT_2PI)) for z in (a, b))
        gap = 2 * sd * (_normal_mass(2**0.5 * a, 2**0.5 * b) / math.sqrt(math.pi) - (at_a + at_b) * mass)
        square = (mean**2 + sd**2) * mass + sd * ((mean + low) * at_a - (mean + high) * at_b)
        return PairMoments(mass**2, gap, 2 * mass * square)


def _normal_mass(low: Array, high: Array) -> Array:
    return (jax.lax.erf(high * 0.5**0.5) - jax.lax.erf(low * 0.5**0.5)) / 2
