"""A set of any shape, given by a predicate."""

from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from ipjax.constraints.chords import Chords, chords_of
from ipjax.constraints.outline import Outline, Predicate, outline_of, too_thin
from ipjax.constraints.rejecting import Rejecting
from ipjax.core.constraint import Law, SampleKind
from ipjax.numerics.fingerprints import Fingerprinted
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation


class Region(Rejecting):
    """The samples x for which `contains((x - center) / b)` holds, within the box of half-width b.

    Samples are drawn by rejection from that box, so the shape must fill at least a thousandth of it.

    Args:
        contains: a JAX function from one whole training sample, an array in [-1, 1]^m, to True or False.
        b: the half-width of the enclosing box. An array is a batch of regions.
        center: by default, the problem's own. An array is a batch too.
        name: what printouts and plots call it.

    >>> print(ipjax.Region(lambda z: abs(z).sum() <= 1, b=200.0, center=0.0, name="diamond"))
    diamond of half-width b = 200 about 0
    """

    contains: Callable[[Array], Array] = field(static=True)
    name: str = field(static=True, default="region")  # type: ignore[misc]

    has_mass = False

    def __init__(self, contains: Callable[[Array], Array], b: Any, center: Any = None, name: str = "region") -> None:
        if not callable(contains):
            raise TypeError(f"contains must be a function of a training sample, not {contains!r}")
        self.contains, self.name = contains, str(name)
        super().__init__(b, center)

    def _predicate(self, size: int) -> Predicate:
        return self.contains if self.kind is not None and self.kind.size == size else self._traced(size)

    def _traced(self, size: int) -> Fingerprinted:
        """It compares by what it computes, so an equal function reuses compiled code and checkpoints."""
        function = self.contains.function if isinstance(self.contains, Fingerprinted) else self.contains
        traced = Fingerprinted(function, f"contains, given a training sample of {size} values,", np.zeros(size))
        if getattr(traced.output, "shape", None) != () or traced.output.dtype != bool:
            raise ValueError(
                f"contains must return one True or False for a whole training sample, but it returned {traced.output}; "
                "compare, and combine the values with .all() or .sum()"
            )
        return traced

    def suited_to(self, kind: SampleKind) -> Self:
        return replace(self, kind=kind, contains=self._traced(kind.size))

    def outline(self, size: int) -> Outline:
        return outline_of(self._predicate(size), size)

    def start_location(self, place: Array, size: int) -> Array:
        """A quantile of the means of samples in the shape, since a narrow law elsewhere could not reach it."""
        means = np.sort(self.outline(size).anchors.mean(0))
        return jnp.interp(place, np.linspace(-1, 1, len(means)), means) if len(means) > 1 else place

    def check(self, size: int) -> None:
        if fault := too_thin(self.outline(size), self.name):
            raise ValueError(f"{fault}. Write the shape so that it reaches across [-1, 1], and set its size with b")

    @property
    def _chords(self) -> Chords | None:
        """They serve a normal null whose mean is the centre, whose mass is all that the two-sided estimator needs."""
        return chords_of(self.contains) if self.kind == SampleKind(2, normal=True, null_at_center=True) else None

    @property
    def has_null_mass(self) -> bool:
        return self._chords is not None

    def _standardised(self, law: Law) -> Law:
        return law._replace(loc=(law.loc - self.center) / self.b, scale=law.scale / self.b)

    def restrict(self, law: Law) -> Truncation:
        found, chords = super().restrict(law), self._chords
        return found if chords is None else found._replace(log_mass=chords.log_mass(self._standardised(law)))

    def weighted_draw(self, law: Law, u: Array) -> tuple[Array, Array]:
        assert self._chords is not None
        z, log_weight = self._chords.weighted_draw(self._standardised(law), u)
        return self.center + self.b * z, log_weight
