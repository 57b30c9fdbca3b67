"""The ball."""

import math

import jax.numpy as jnp
import numpy as np

from ipjax.constraints.outline import Outline, outline_of, too_thin
from ipjax.constraints.rejecting import Rejecting
from ipjax.core.constraint import Law, PairMoments
from ipjax.data import Spread
from ipjax.families import Normal
from ipjax.numerics import normal_disc
from ipjax.numerics.lanes import once
from ipjax.numerics.normal_ball import node_count, normal_in_ball
from ipjax.numerics.tracing import Array, is_traced, namespace
from ipjax.numerics.truncated import Truncation

_WELL_INSIDE = 0.8  # of b
_NODE = 10  # nanoseconds, as measured


def _in_unit_ball(z: Array) -> Array:
    return jnp.sum(z * z) <= 1


class Ball(Rejecting):
    """The samples whose root mean square distance from the centre is at most b.

    Normal models are drawn exactly, however far or wide they are, with every estimator and derivative that a box has.
    Other models reach the ball by rejection, as in a `Region`.

    Args:
        b: the largest root mean square. For m values the radius is b √m. An array is a batch of balls.
        center: by default, the problem's own. An array is a batch too.

    >>> print(ipjax.Ball(b=200.0, center=0.0))
    ball of size b = 200 about 0
    """

    name = "ball"
    measure = "size"
    is_round = True
    __init__ = Rejecting.__init__  # as in `Box`

    @property
    def has_mass(self) -> bool:  # type: ignore[override]
        return self.kind is None or self.kind.normal or self.kind.size == 1

    def half_width(self, size: int) -> Array:
        return self.b * math.sqrt(size)

    def outline(self, size: int) -> Outline:
        outline = outline_of(_in_unit_ball, size)
        if fault := too_thin(outline, self.name):
            raise ValueError(f"{fault}; only normal models are drawn without it")
        return outline

    def why_not_smooth(self, law_size: int, rescales: bool) -> str | None:
        return None if self.has_mass else super().why_not_smooth(law_size, rescales)

    def nanoseconds(self, size: int) -> float:
        return _NODE * node_count(size) * (size > 1) if self.has_mass else super().nanoseconds(size)

    def reach(self, spread: Spread) -> Array:
        if self.kind is not None and self.kind.size == 1:
            return super().reach(spread)
        return namespace(spread, self).hypot(spread.rms, spread.mean_from(self.center))

    def interval_for(self, size: int) -> tuple[Array, Array] | None:
        return (self.center - self.b, self.center + self.b) if size == 1 else None

    def has_pair_moments(self, origin: Array) -> bool:
        """From near the edge or beyond it, the formulas would go far into the tails, where they have no digits."""
        return not is_traced(self, origin) and bool(np.all(abs(origin - self.center) <= _WELL_INSIDE * self.b))

    def normal_pair_moments(self, mean: Array, sd: Array, origin: Array) -> PairMoments:
        radius = self.half_width(2)
        mass, across, squares = normal_disc.moments(mean / self.b, sd / radius, (origin - self.center) / self.b)
        return PairMoments(mass, 2**0.5 * radius * across, radius**2 * squares)

    def log_normal_gap(self, mean: Array, sd: Array, u: Array) -> Array:
        across = normal_disc.log_moment_across((mean - self.center) / self.b, sd / self.half_width(2), u[0])
        return across + jnp.log(2 * self.b)

    def restrict(self, law: Law) -> Truncation:
        self.require_whole(law.size)
        if interval := self.interval_for(law.size):
            return law.between(*interval)
        if not isinstance(law.family, Normal):
            return super().restrict(law)
        radius = self.half_width(law.size)
        draw, log_mass = normal_in_ball((law.loc - self.center) / radius, law.scale / radius, law.size)
        return Truncation(lambda u: once(self.center + radius * draw(u)), log_mass)
