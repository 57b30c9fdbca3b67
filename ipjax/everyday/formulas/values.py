"""What a factor of a formula evaluates to, and how it is coded as columns.

A factor whose columns span a constant has a full coding, and a reduced one with a column fewer.
"""

import dataclasses
import functools
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Numbers:
    """One column of numbers, or the several of a polynomial or a spline."""

    values: np.ndarray  # (rows, columns)
    suffixes: tuple[str, ...] = ("",)
    spans_constant: bool = False

    def names(self, reduced: bool) -> list[str]:
        return list(self.suffixes[reduced:])

    def columns(self, rows: slice, reduced: bool) -> np.ndarray:
        return self.values[rows, int(reduced) :]


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """Labels, kept as codes so that thousands of levels take no more room than two."""

    codes: np.ndarray  # each row's place in `levels`
    levels: list[Any]
    contrasts: Any = None  # formulaic's; None compares each level with the first

    @property
    def spans_constant(self) -> bool:
        if self.contrasts is None:
            return True
        return self.contrasts.get_spans_intercept(self.levels, reduced_rank=False)

    def names(self, reduced: bool) -> list[str]:
        if self.contrasts is None:
            return [f"[{'T.' * reduced}{level}]" for level in self.levels[reduced:]]
        pattern = self.contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        fields = self.contrasts.get_coding_column_names(self.levels, reduced_rank=reduced)
        return [pattern.format(name="", field=field) for field in fields]

    def columns(self, rows: slice, reduced: bool) -> np.ndarray:
        if self.contrasts is None or (self.spans_constant and not reduced):
            return self.codes[rows, None] == np.arange(int(reduced), len(self.levels))
        return self._coding[self.codes[rows]]

    @functools.cached_property
    def _coding(self) -> np.ndarray:
        return np.asarray(self.contrasts.get_coding_matrix(self.levels), float)

    def place(self, level: Any) -> int:
        """The code of a level, which may be written as a number or as text."""
        for code, found in enumerate(self.levels):
            if found == level or str(found) == str(level):
                return code
        shown = ", ".join(map(str, self.levels[:8])) + ", ..." * (len(self.levels) > 8)
        raise ValueError(f"{level!r} is not among the levels ({shown})")

    def relevelled(self, levels: list[Any], contrasts: Any = None) -> "Labels":
        """The same rows, coded by another list of levels that holds each of these."""
        # Equal numbers hash alike, and the text lets 2 find "2".
        places = {key: code for code, level in enumerate(levels) for key in (str(level), level)}
        found = [places.get(level, places.get(str(level))) for level in self.levels]
        if None in found:
            Labels(self.codes, levels).place(self.levels[found.index(None)])
        return Labels(np.array(found)[self.codes], levels, contrasts)

    def without_unused(self) -> "Labels":
        used = np.bincount(self.codes, minlength=len(self.levels)) > 0
        if used.all():
            return self
        levels = [level for level, keep in zip(self.levels, used, strict=True) if keep]
        return Labels((used.cumsum() - 1)[self.codes], levels, self.contrasts)


Coded = Numbers | Labels
