"""What tests of binary outcomes share: which label is the success, and effects as odds ratios."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ipjax.everyday.formulas.values import Labels
from ipjax.everyday.regression import RowComparison
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array
from ipjax.posteriors import Interval

ODDS_RATIO = "odds ratio of "


def successes_of(outcomes: Labels, name: str, success: Any) -> tuple[np.ndarray, str]:
    """1 for each success and 0 for each failure, and in words what a success is. By default it is the later label."""
    levels = outcomes.levels
    if len(levels) > 2:
        shown = ", ".join(map(repr, levels[:6])) + ", ..." * (len(levels) > 6)
        raise ValueError(
            f"the response {name} must be 0 or 1, or have two labels, but it has {len(levels):,} values ({shown}); "
            "for counts of successes, give their trials"
        )
    if set(levels) <= {0, 1} and not isinstance(levels[0], str):
        outcomes = outcomes.relevelled([False, True] if isinstance(levels[0], bool | np.bool_) else [0, 1])
    elif len(levels) == 1:
        if success is None:
            raise ValueError(f"the response {name} is always {levels[0]!r}; say with success= which label is a success")
        if str(success) != str(levels[0]) and success != levels[0]:
            outcomes = Labels(outcomes.codes, [*levels, success])
    try:
        place = 1 if success is None else outcomes.place(success)
    except ValueError as error:
        raise ValueError(f"success must be a value of {name}: {error}") from None
    return (outcomes.codes == place).astype(float), f"{name} = {outcomes.levels[place]}"


class RatioInterval(Interval):
    """Of a ratio. Its `mean` is the geometric one: with an empty cell, an odds ratio's own mean is infinite."""

    @classmethod
    def from_logs(cls, logs: Interval) -> "RatioInterval":
        with np.errstate(over="ignore", invalid="ignore"):
            mean, low, high = np.exp([logs.mean, logs.low, logs.high])
            numbers = mean, mean * logs.se, low, high, logs.level, high * logs.limits_se
        return cls._make(number if np.ndim(number) else float(number) for number in numbers)

    def _numbers(self) -> tuple[str, str]:
        with np.errstate(all="ignore"):  # a ratio for one unit of a predictor can be very near 1
            digits = 3 + int(np.clip(np.nan_to_num(-np.log10(np.log(self.high / self.low))), 0, 12))
        mean, low, high = (f"{value:.{digits}g}" for value in (self.mean, self.low, self.high))
        return mean, f"{100 * self.level:g}% credible interval {low} to {high}"

    def in_words(self) -> tuple[str, str]:
        mean, interval = self._numbers()
        return mean, f"geometric mean; {interval}"

    def __str__(self) -> str:
        if np.ndim(self.mean):
            return repr(self)
        mean, interval = self._numbers()
        return f"posterior geometric mean {mean} (standard error {self.se:.1g}), {interval}"


class BinaryComparison(RowComparison):
    """`estimates_of` gives the logs of the quantities whose names begin with `ODDS_RATIO`."""

    success: str = field(static=True, kw_only=True)  # what counts as one, in words

    shared_fields = (*RowComparison.shared_fields, "success")

    def effects(self, level: float = 0.95) -> dict[str, Interval]:
        """The effects and the odds ratios, as `Comparison.effects`. An odds ratio's `mean` is its geometric mean."""
        return self._summaries(type(self).estimates_of, level)

    def _summaries(self, quantities: Callable[[Any, dict], dict[str, Array]], level: float) -> dict[str, Interval]:
        found = super()._summaries(quantities, level)
        return found | {name: RatioInterval.from_logs(found[name]) for name in found if name.startswith(ODDS_RATIO)}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"success": self.success}
