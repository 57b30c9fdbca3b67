"""The whole space."""

from typing import Self

import jax.numpy as jnp

from ipjax.core.constraint import Constraint, Frame, Law
from ipjax.numerics.lanes import once
from ipjax.numerics.truncated import Truncation


class Unconstrained(Constraint):
    """No constraint: training samples may lie anywhere.

    >>> print(ipjax.Unconstrained())
    none
    """

    def __init__(self) -> None:
        self.b = self.center = None

    def restrict(self, law: Law) -> Truncation:
        return Truncation(lambda u: once(law.loc + law.scale * law.family.quantile(u)), jnp.zeros_like(law.scale))

    def in_frame(self, frame: Frame) -> Self:
        return self

    def __repr__(self) -> str:
        return "Unconstrained()"

    def __str__(self) -> str:
        return "none"
