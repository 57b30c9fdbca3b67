"""A file's columns by name. Each is converted on request, so that a fault in an unused column does no harm."""

import abc
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ipjax import columns
from ipjax.numerals import is_clock_time, is_date, is_numeral
from ipjax.tables.rows import HEADER_HINT, fold, looks_numeric

_INDEX_NAME = re.compile(r"(?:.*[ _.])?(?:id|no|nr|index|row|obs|case|subject|participant|year)\.?|#", re.IGNORECASE)


class FileColumn(columns.Unread):
    name: str

    @abc.abstractmethod
    def sample(self) -> list[str]:
        """Some of the values that are not missing, in order, as text."""

    def may_be_numbers(self) -> bool:
        """One number is enough: a typo in the measurements must not hand the analysis to another column."""
        cells = [cell for cell in self.sample() if not is_date(cell) and not is_clock_time(cell)]
        return any(map(is_numeral, cells)) or 2 * sum(map(looks_numeric, cells)) > len(cells)

    def counts_rows(self) -> bool:
        """Whether this looks like a column of IDs or years."""
        cells = self.sample()[:20]
        steps = {int(b) - int(a) for a, b in itertools.pairwise(cells)} if all(map(str.isdecimal, cells)) else None
        return steps is not None and (_INDEX_NAME.fullmatch(self.name) is not None or (steps == {1} and len(cells) > 3))


class Table:
    def __init__(self, found: Sequence[FileColumn]) -> None:
        self._found = found
        self.columns = [column.name for column in found]

    def __iter__(self) -> Iterator[FileColumn]:
        """Every column, even those that share a name."""
        return iter(self._found)

    def column(self, name: str | None, besides: Collection[str] = ()) -> FileColumn:
        """A column, as every test takes one. None stands for the only numeric one, apart from those in `besides`."""
        if name is None:
            return self._only_numeric([one for one in self._found if one.name not in besides] or self._found)
        for spelled in (str.strip, fold, _without_unit):
            wanted = fold(name) if spelled is _without_unit else spelled(name)
            found = [i for i, column in enumerate(self.columns) if spelled(column) == wanted]
            if len(found) == 1:
                return self._found[found[0]]
            if found:
                matches = ", ".join(f"{self.columns[i]!r} (column {i + 1})" for i in found)
                raise ValueError(f"the column name {name!r} is ambiguous: it matches {matches}; rename one")
        raise ValueError(f"no column {name!r}; the columns are {self._listing()}. If they are not, {HEADER_HINT}")

    def resolve(self, name: str | None) -> str:
        """The column's name as in the file."""
        return self.column(name).name

    def numbers(self, name: str | None = None) -> np.ndarray:
        """A column as float64, with NaN for missing values."""
        return self.column(name).numbers().values

    def labels(self, name: str) -> list[str | None]:
        """A column as text, with None for missing values."""
        coded = self.column(name).labels()
        return coded.spread(np.array(coded.levels, object), None).tolist()

    def _listing(self) -> str:
        return ", ".join(map(repr, self.columns[:40])) + ", ..." * (len(self.columns) > 40)

    def _only_numeric(self, candidates: Sequence[FileColumn]) -> FileColumn:
        numeric = [column for column in candidates if column.may_be_numbers()]
        if len(candidates) == 1:
            return candidates[0]
        if len(numeric) != 1:
            raise ValueError(f"{len(numeric) or 'no'} columns hold numbers; name the one to use: {self._listing()}")
        if numeric[0].counts_rows():
            problem = f"only {numeric[0].name!r} holds numbers, and it seems to number the rows"
            raise ValueError(f"{problem}; name the one to use: {self._listing()}")
        return numeric[0]


def _without_unit(name: str) -> str:
    """So that "weight" finds "weight, kg" and "Weight (kg)"."""
    return fold(re.sub(r"\s*(?:, .*|\(.*\)|\[.*])$", "", name))
