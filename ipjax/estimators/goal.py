"""What a call asks for."""

from typing import NamedTuple

from ipjax.estimators.base import DEFAULT_SE

SLOPE_FACTOR = 5  # a derivative's standard error may be this many times the target, which takes about the same work


class Goal(NamedTuple):
    """A standard error to aim at, or a fixed amount of work."""

    se: float = DEFAULT_SE
    insist: bool = False
    chains: int | None = None
    steps: int | None = None
    least_steps: int = 0  # kept steps that are there already
