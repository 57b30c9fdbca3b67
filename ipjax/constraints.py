"""The sets that hold the imaginary training samples."""

import abc
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.data import Spread, Summary, batch_shape, is_constant, pool, refuse, spread_of, stack_groups
from ipjax.families import Family, as_family
from ipjax.numerics import noise, separated
from ipjax.numerics.lanes import once, row_sum
from ipjax.numerics.modules import Module, replace
from ipjax.numerics.tracing import Array, as_finite, is_traced, namespace
from ipjax.numerics.truncated import Truncation


class Law(NamedTuple):
    """The law of a training sample: `size` independent values, loc + scale * z, with z from a family."""

    family: Family
    size: int
    loc: Array  # (size, lanes), or (1, lanes) where all are equal
    scale: Array  # (lanes,)

    def log_density(self, x: Array) -> Array:
        return row_sum(self.family.log_density((x - self.loc) / self.scale)) - self.size * jnp.log(self.scale)


class Frame(NamedTuple):
    """A change of origin and unit. The very arrays that define it become the constants 0 and 1, even in a trace."""

    origin: Array
    unit: Array

    def location(self, value: Array) -> Array:
        if value is self.origin:
            return np.float64(0)
        offset = value - self.origin
        return offset / self.unit if is_traced(offset) or np.any(offset) else np.float64(0)

    def inverse(self) -> "Frame":
        """The frame that this one is given in, as seen from this one."""
        return Frame(-self.origin / self.unit, 1 / self.unit)

    def length(self, value: Array) -> Array:
        return np.float64(1) if value is self.unit else value / self.unit


class Constraint(Module):
    """A set of training samples. Array fields are a batch of sets."""

    @property
    def is_product(self) -> bool:
        """Whether each value is truncated on its own, and so drawn as the quantile of its own noise."""
        return type(self) in (Box, Unconstrained)

    @abc.abstractmethod
    def restrict(self, law: Law) -> Truncation:
        """A differentiable draw of a whole sample from noise of shape (size, lanes), and log P(θ)."""

    @abc.abstractmethod
    def in_frame(self, frame: Frame) -> Self:
        """The same set in other units."""

    def sample(self, key: Array, family: "str | Family", loc: Any, scale: Any, size: int) -> Array:
        """`size` values loc + scale * z in this set, drawn safely and differentiably, for a model's `simulate`."""
        found, scale = as_family(family), jnp.asarray(scale, float).reshape(1)
        if not isinstance(found, Family):
            raise ValueError(f"{found} is not a location-scale family")
        law = Law(found, size, jnp.asarray(loc, float).reshape(-1, 1), scale)
        return self.restrict(law).draw(noise.from_key(key, size, scale))[:, 0]

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*map(np.shape, jax.tree.leaves(self)))


class Unconstrained(Constraint):
    """No constraint: training samples may lie anywhere."""

    def restrict(self, law: Law) -> Truncation:
        return Truncation(lambda u: once(law.loc + law.scale * law.family.quantile(u)), jnp.zeros_like(law.scale))

    def in_frame(self, frame: Frame) -> Self:
        return self

    def __str__(self) -> str:
        return "none"


class Box(Constraint):
    """[center - b, center + b] in every coordinate. With no centre, the problem's default centre is used."""

    b: Array
    center: Array  # None until the problem fills in its default

    def __init__(self, b: Any, center: Any = None) -> None:
        self.b = as_finite(b, "the box's half-width b", positive=True)
        self.center = None if center is None else as_finite(center, "the box's center")
        batch_shape(b=np.shape(self.b), center=np.shape(self.center))

    @staticmethod
    def around(data: Any) -> "Box":
        """The default rule, about the mean of the data. A list of samples or summaries is read as groups."""
        grouped = isinstance(data, list | tuple) and any(isinstance(g, Summary) or np.ndim(g) for g in data[:1])
        spread, _ = pool(stack_groups([spread_of(group) for group in (data if grouped else [data])]))
        refuse(spread.n < 2, "a box around the data needs at least two observations")
        refuse(is_constant(spread.rms, abs(spread.mean)), "the data are constant, so a box around them has no width")
        return Box(default_half_width(spread, spread.mean), spread.mean)

    def restrict(self, law: Law) -> Truncation:
        draw, log_mass = law.family.truncated(law.loc, law.scale, self.center - self.b, self.center + self.b)
        return Truncation(lambda u: once(draw(u)), row_sum(log_mass) * (law.size // log_mass.shape[0]))

    def in_frame(self, frame: Frame) -> Self:
        return replace(self, b=frame.length(self.b), center=frame.location(self.center))

    def __str__(self) -> str:
        center = "the default centre" if self.center is None else _span(self.center)
        return f"box of half-width b = {_span(self.b)} about {center}"


class SpreadBox(Box):
    """A box whose samples also have a spread of at least `floor`, which confines pairs of scale models.

    The spread is |x - center| for a training sample of one value, and |x₁ - x₂| for one of two.
    """

    floor: Array

    def __init__(self, b: Any, floor: Any, center: Any = None) -> None:
        super().__init__(b, center)
        self.floor = as_finite(floor, "the floor", positive=True)
        batch_shape(b=np.shape(self.b), floor=np.shape(self.floor), center=np.shape(self.center))
        if not is_traced(self.b, self.floor) and np.any(self.floor >= self.b):
            raise ValueError("the floor must be smaller than the half-width b")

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
        return f"{super().__str__()}, spread at least {_span(self.floor)}"


def default_half_width(spread: Spread, center: Array) -> Array:
    """Five times the data's root mean square distance from the centre, and at least enough to hold them."""
    xp = namespace(spread, center)
    distance = xp.hypot(spread.rms, spread.mean - center) * (spread.n / (spread.n - 1)) ** 0.5
    return xp.maximum(5 * distance, spread.reach(center))


def _span(values: Array) -> str:
    low, high = np.min(values), np.max(values)
    return f"{low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"
