"""A batch of results whose rows keep the names of a wide table's columns."""

import collections
from typing import Any, Self

import numpy as np

from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array
from ipjax.results import Result

_MOST_PRINTED = 30  # columns of a wide table; of more, the printout shows the strongest
_STRONGEST = 10


class NamedRows(Result):
    """With no names, it behaves as any `Result`."""

    names: tuple[Any, ...] = field(static=True)
    place: Array  # of each row's column among the names, or None

    shared_fields = (*Result.shared_fields, "names")

    def __getitem__(self, index: Any) -> Self:
        """Some rows of a batch. A wide table's columns go by name too."""
        several = isinstance(index, list) and len(index) > 0 and all(isinstance(name, str) for name in index)
        if self.names and self.shape and (several or (isinstance(index, str) and index not in self._labels())):
            index = ..., self._places_of(index) if several else self._places_of([index])[0]
        return super().__getitem__(index)

    def _places_of(self, names: list[str]) -> list[int]:
        places = collections.defaultdict(list)
        for place, name in enumerate(self._column_names().reshape(-1, self.shape[-1])[0]):
            places[str(name)].append(place)
        if wrong := [name for name in names if len(places[name]) != 1]:
            raise KeyError(f"{len(places[wrong[0]]) or 'no'} columns are named {wrong[0]!r}; see the result's names")
        return [places[name][0] for name in names]

    def _column_names(self) -> np.ndarray:
        return np.fromiter(self.names, object, len(self.names))[np.asarray(self.place)[..., None]][..., 0]

    def first_unreliable(self) -> tuple[str, Result]:
        where, first = super().first_unreliable()
        return f"for {self._column_names()[~self.reliable][0]!r}" if self.names else where, first

    def columns(self) -> dict[str, Array]:
        named = {"column": self._column_names()} if self.names else {}
        return named | super().columns()

    def _coordinates(self) -> list[str]:
        return ["column"] * bool(self.names) + super()._coordinates()

    def complaints_by_row(self) -> np.ndarray:
        """Joined into one text for each row, which is empty if the row is reliable."""
        found = np.array(["", *self.faults], object)[np.asarray(self.fault)[..., None]][..., 0]
        for index in map(tuple, np.argwhere(~self.reliable & (self.fault == 0))):
            found[index] = "; ".join((self[index] if self.shape else self).complaints())
        return found

    def lines(self) -> list[tuple[str, str]]:
        named = [("Column", str(self._column_names()[()]))] if self.names and not self.shape else []
        return named + super().lines()

    def _column_lines(self) -> list[tuple[str, str]]:
        if not self.names or len(self.shape) != 1:
            return []
        places, lines = np.arange(len(self.log_bf10)), []
        if len(places) > _MOST_PRINTED:
            places, lines = np.argsort(-self.log_bf10)[:_STRONGEST], [("Strongest", f"these {_STRONGEST} for H1")]
        for place, name in zip(places, self._column_names()[places], strict=True):
            row = self[place]
            text = f"undefined: {row.complaints()[0]}" if row.fault else f"n = {row.n:.0f}, {row._in_brief(False)}"
            lines.append((f"  {name}", text))
        return lines
