"""What the chain and the estimators ask of the set that holds the imaginary training samples."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.data import Spread, batch_shape
from ipjax.families import Family, as_family
from ipjax.numerics import noise
from ipjax.numerics.lanes import once, row_sum
from ipjax.numerics.modules import Module, replace
from ipjax.numerics.tracing import Array, PyTree, as_finite, common_shape, is_traced, namespace
from ipjax.numerics.truncated import Truncation
from ipjax.wording import span_of


class Law(NamedTuple):
    """The law of a training sample: `size` independent values, loc + scale * z, with z from a family."""

    family: Family
    size: int
    loc: Array  # (size, lanes), or (1, lanes) where all are equal
    scale: Array  # (lanes,)

    def log_density(self, x: Array) -> Array:
        return row_sum(self.family.log_density((x - self.loc) / self.scale)) - self.size * jnp.log(self.scale)

    def between(self, low: Array, high: Array) -> Truncation:
        """Every value truncated to one interval, accurately for any location and scale."""
        draw, log_mass = self.family.truncated(self.loc, self.scale, low, high)
        return Truncation(lambda u: once(draw(u)), row_sum(log_mass) * (self.size // log_mass.shape[0]))


class SampleKind(NamedTuple):
    """What a set may need to know of a problem's training samples, to say what it can do."""

    size: int
    normal: bool  # under both models, the values are independent and normal with one variance
    null_at_center: bool  # the null fixes its location at the set's centre, and has a table for its scale


class Sampler(NamedTuple):
    """A model's draw in a box, from which another set can reject. Its functions may not close over traced values."""

    size: int
    parameters: PyTree  # each array ends in the axis of lanes
    draw: Callable[[PyTree, Array, Array, Array], Array]  # from the parameters, the centre, the half-width and noise
    nearest: Callable[[PyTree, Array], Array] = lambda _, x: x  # to the nearest values that it can give, or NaN
    takes_rectangles: bool = False  # each value may have its own centre and half-width


class PairMoments(NamedTuple):
    """Integrals over a set, against the density of two independent normal values."""

    mass: Array  # of 1
    gap: Array  # of |x₁ - x₂|
    squares: Array  # of |x - origin|²


class Frame(NamedTuple):
    """A change of origin and unit. The very arrays that define it become the constants 0 and 1, even in a trace."""

    origin: Array
    unit: Array

    def location(self, value: Array) -> Array:
        if value is self.origin:
            return np.float64(0)
        offset = value - self.origin
        return offset / self.unit if is_traced(offset) or np.count_nonzero(offset) else np.float64(0)

    def inverse(self) -> "Frame":
        """The frame that this one is given in, as seen from this one."""
        return Frame(-self.origin / self.unit, 1 / self.unit)

    def length(self, value: Array) -> Array:
        return np.float64(1) if value is self.unit else value / self.unit


class Constraint(Module):
    """A set that holds the training samples: a shape, scaled by `b` about a centre.

    Args:
        b: the half-width. Every sample in the set is within about `b` of the centre. An array is a batch of sets.
        center: by default, the problem's own. An array is a batch too.

    A new shape subclasses this and writes `restrict`. The other members say what more it can do, and the models and
    estimators ask those, never its class.

    >>> class Cube(ipjax.Constraint):
    ...     def restrict(self, law):
    ...         return law.between(self.center - self.b, self.center + self.b)
    >>> print(Cube(3.0, center=1.0))
    set of half-width b = 3 about 1
    """

    b: Array  # None for the whole space
    center: Array  # None until the problem fills in its default

    name: ClassVar[str] = "set"
    measure: ClassVar[str] = "half-width"  # what b is
    widest_sweep: ClassVar[float] = 20  # times b, where a sweep ends by default
    is_round: ClassVar[bool] = False  # the set is a bound on the root mean square distance from its centre
    has_mass: ClassVar[bool] = True  # `restrict` gives log P(θ), which the two-sided and bridge estimators need

    def __init__(self, b: Any, center: Any = None) -> None:
        self.b = as_finite(b, f"the {self.name}'s half-width b", positive=True)
        self.center = None if center is None else as_finite(center, f"the {self.name}'s center")
        batch_shape(b=np.shape(self.b), center=np.shape(self.center))

    @abc.abstractmethod
    def restrict(self, law: Law) -> Truncation:
        """The law truncated to the set: a map from uniform noise of shape (size, lanes) to samples, and log P(θ)."""

    def suited_to(self, kind: SampleKind) -> Self:
        """The set as one problem uses it, for a shape whose abilities depend on the training samples."""
        return self

    @property
    def has_null_mass(self) -> bool:
        """Whether the two-sided estimator is served: the null has its log P(θ), and `weighted_draw` works."""
        return self.has_mass

    def weighted_draw(self, law: Law, u: Array) -> tuple[Array, Array]:
        """A smooth draw x and its log weight w, such that the mean of exp(w) h(x) is ∫ law(x) h(x) dx over the set."""
        draw, log_mass = self.restrict(law)
        return draw(u), log_mass

    def has_pair_moments(self, origin: Array) -> bool:
        """Whether `normal_pair_moments` is accurate about this origin, which may be a batch, or traced."""
        return False

    def normal_pair_moments(self, mean: Array, sd: Array, origin: Array) -> PairMoments:
        """For values N(origin + mean, sd²). It lets the test of a normal mean integrate its training samples out."""
        raise NotImplementedError

    def log_normal_gap(self, mean: Array, sd: Array, u: Array) -> Array | None:
        """The log of an unbiased estimate of `PairMoments.gap` for any law, if the set has one of low variance."""
        return None

    def by_rejection(self, sampler: Sampler) -> Truncation | None:
        """The draw for a model that can truncate only to a box, if the set can reject from one."""
        return None

    def half_width(self, size: int) -> Array:
        """Of the least box about the centre that holds the set's samples of this size."""
        return self.b

    def with_values(self, **values: Array) -> Self:
        """The same shape with another b, centre or other number."""
        return replace(self, **{name: as_finite(value, name) for name, value in values.items()})

    def in_frame(self, frame: Frame) -> Self:
        """The same set in other units. A shape with lengths besides b converts those too."""
        return replace(self, b=frame.length(self.b), center=frame.location(self.center))

    @property
    def bounded(self) -> bool:
        return self.b is not None

    @property
    def interval(self) -> tuple[Array, Array] | None:
        """(low, high), if the set is just that interval in every coordinate."""
        return None

    @property
    def is_box(self) -> bool:
        """Whether that interval reaches b to each side of the centre, as the priors that are solved on grids assume."""
        return False

    def interval_for(self, size: int) -> tuple[Array, Array] | None:
        """The same for samples of one size. A single value's ball is an interval too."""
        return self.interval

    @property
    def is_product(self) -> bool:
        """Whether each value is truncated on its own, and so drawn as the quantile of its own noise."""
        return not self.bounded or self.interval is not None

    @property
    def least_spread(self) -> Array | None:
        """The floor under a sample's spread, if the set has one."""
        return None

    def why_not_smooth(self, law_size: int, rescales: bool) -> str | None:
        """Why the draws of `restrict` would give a wrong derivative, if they would.

        Where the problem `rescales`, the chain runs in a set that does not move with b, and only the data do.
        """
        return None

    def nanoseconds(self, size: int) -> float:
        """What the set adds to the nominal cost of a draw."""
        return 0

    @property
    def why_undefined(self) -> str | None:
        """The likely cause of an estimate that is NaN, for a set whose draws can fail."""
        return None

    def start_location(self, place: Array, size: int) -> Array:
        """From a place in (-1, 1) to a location for a chain to start from, in units of b about the centre."""
        return place

    def check(self, size: int) -> None:
        """Refuse training samples of this size, if the set cannot hold them. It is called before any simulation."""

    def reach(self, spread: Spread) -> Array:
        """The least b at which the set holds data with this spread."""
        return spread.reach(self.center)

    def sample(self, key: Array, family: "str | Family", loc: Any, scale: Any, size: int) -> Array:
        """`size` values loc + scale * z in this set, drawn safely and differentiably, for a model's `simulate`."""
        found, scale = as_family(family), jnp.asarray(scale, float).reshape(1)
        if not isinstance(found, Family):
            raise ValueError(f"{found} is not a location-scale family")
        law = Law(found, size, jnp.asarray(loc, float).reshape(-1, 1), scale)
        return self.restrict(law).draw(noise.from_key(key, size, scale))[:, 0]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the batch of sets."""
        return common_shape(self)

    def columns(self) -> dict[str, Array]:
        """The numbers that describe the set, by name."""
        return {path[0].name: leaf for path, leaf in jax.tree.leaves_with_path(self)}

    @property
    def labels(self) -> np.ndarray | None:
        """The name of each row's set, for a result whose sets were given as a list."""
        return None

    def own_fields(self) -> dict[str, Any]:
        """For such a result's rows that all have one set: that set, and what else differs from set to set."""
        return {}

    def __str__(self) -> str:
        center = "the default centre" if self.center is None else span_of(self.center, self.b)
        return f"{self.name} of {self.measure} b = {span_of(self.b)} about {center}"


def as_constraint(constraint: Any) -> Constraint:
    if not isinstance(constraint, Constraint):
        raise TypeError(f"the constraint must be a Box, Unconstrained() or another Constraint, not {constraint!r}")
    return constraint


def default_half_width(spread: Spread, center: Array) -> Array:
    """Five times the data's root mean square distance from the centre, and at least enough to hold them."""
    xp = namespace(spread, center)
    distance = xp.hypot(spread.rms, spread.mean_from(center)) * (spread.n / (spread.n - 1)) ** 0.5
    return xp.maximum(5 * distance, spread.reach(center))
