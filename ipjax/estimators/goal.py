"""What a call asks for."""

from typing import NamedTuple

from ipjax.estimators.base import DEFAULT_SE
from ipjax.quality import LARGEST_SE

SLOPE_FACTOR = 5  # a derivative's standard error may be this many times the target, which takes about the same work


class Goal(NamedTuple):
    """A standard error to aim at, or a fixed amount of work."""

    se: float = DEFAULT_SE
    insist: bool = False
    chains: int | None = None
    steps: int | None = None
    least_steps: int = 0  # kept steps that are there already
    largest_se: float = LARGEST_SE  # of a reliable estimate

    def leaving_room_for(self, error: float) -> "Goal":
        """For the simulation alone, where approximations add this error. One that leaves no room is reported anyway."""

        def rest(whole: float) -> float:
            return max((whole**2 - error**2) ** 0.5, whole / 2) if 0 < error < whole else whole

        return self._replace(se=rest(self.se), largest_se=rest(self.largest_se))
