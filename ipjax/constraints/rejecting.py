"""Sets that any model can reach by rejection from an enclosing box."""

import abc
from typing import Any, Self

import jax.numpy as jnp

from ipjax.constraints.outline import Outline
from ipjax.core.constraint import Constraint, Law, SampleKind, Sampler
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation

_ROUNDS, _PROPOSAL = 60, 12  # nanoseconds for dealing out the proposals, and for each value proposed, as measured


class Rejecting(Constraint):
    kind: SampleKind | None = field(static=True, default=None, kw_only=True)  # None until a problem uses the set

    def __init__(self, b: Any, center: Any = None) -> None:
        super().__init__(b, center)
        self.kind = None

    @abc.abstractmethod
    def outline(self, size: int) -> Outline:
        """The shape, within the cube [-1, 1]^size."""

    def suited_to(self, kind: SampleKind) -> Self:
        return replace(self, kind=kind)

    def nanoseconds(self, size: int) -> float:
        return _ROUNDS + _PROPOSAL * size * self.outline(size).usual_tries

    def require_whole(self, size: int) -> None:
        if self.kind is not None and size != self.kind.size:
            raise ValueError(
                f"a {self.name} holds a whole training sample, and this model draws its sample in parts; "
                "use a Box or a SpreadBox"
            )

    def why_not_smooth(self, law_size: int, rescales: bool) -> str | None:
        if rescales:
            return None
        return (
            f"these models reach a {self.name} by rejection, whose draws have no derivative, so the {self.name} must "
            "stay fixed in the chain's own units: the problem may fix no scale, and no location but the centre. "
            "Take differences between the rows of a batch instead"
        )

    @property
    def why_undefined(self) -> str | None:
        cause = f"the {self.name} is empty, too thin to draw from, or too far from the samples that the models give"
        return None if self.has_mass else f"{cause}; or else the computation overflowed"

    def by_rejection(self, sampler: Sampler) -> Truncation:
        self.require_whole(sampler.size)
        outline, half_width = self.outline(sampler.size), self.half_width(sampler.size)
        return Truncation(lambda u: outline.draw(sampler, self.center, half_width, u), None)

    def restrict(self, law: Law) -> Truncation:
        def draw(parameters: tuple[Array, Array], center: Array, half_width: Array, u: Array) -> Array:
            return Law(law.family, law.size, *parameters).between(center - half_width, center + half_width).draw(u)

        def nearest(parameters: tuple[Array, Array], x: Array) -> Array:
            loc, scale = parameters
            return jnp.where(x < loc + scale * law.family.quantile(jnp.zeros(1, x.dtype)), jnp.nan, x)

        loc = jnp.broadcast_to(law.loc, (len(law.loc), *law.scale.shape))
        return self.by_rejection(Sampler(law.size, (loc, law.scale), draw, nearest, takes_rectangles=True))
