"""A column as its distinct values, whatever holds it, and how those values sort and compare."""

import dataclasses
import decimal
import numbers
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ipjax.announcements import warn

NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)


@dataclasses.dataclass(frozen=True)
class Coded:
    """A column as its distinct values, and each row's place among them (-1 where it is missing)."""

    codes: np.ndarray
    levels: list[Any]

    def spread(self, values: np.ndarray, missing: Any = np.nan) -> np.ndarray:
        """From a value for each level to one for each row."""
        return np.append(values, np.array(missing, values.dtype))[self.codes]

    def renamed(self, names: Sequence[Any], key: Callable[[Any], Any] | None = None) -> "Coded":
        """Levels with one new name merge, and those named None become missing. `key` sorts the rest."""
        levels = [name for name in dict.fromkeys(names) if name is not None]
        places = {name: place for place, name in enumerate(sorted(levels, key=key) if key else levels)}
        moved = np.array([places.get(name, -1) for name in names], np.min_scalar_type(-len(names) - 1))
        unmoved = np.array_equal(moved, np.arange(len(moved)))
        return Coded(self.codes if unmoved else self.spread(moved, -1), list(places))

    def counts(self) -> np.ndarray:
        return np.bincount(np.add(self.codes, 1, dtype=np.intp), minlength=len(self.levels) + 1)[1:]

    def first_row(self, level: int) -> int:
        return int((self.codes == level).argmax())


def factorize(values: Any) -> Coded:
    """The distinct values that occur, with text stripped and blanks missing."""
    if isinstance(values, Coded):
        return values
    if hasattr(values, "factorize"):
        import pandas as pd

        codes, distinct = pd.factorize(values, sort=is_categorical(values))
        levels = distinct.tolist()
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biufmM":
        distinct, codes = np.unique(np.ma.getdata(values), return_inverse=True)
        levels = list(distinct) if values.dtype.kind in "mM" else distinct.tolist()
    else:
        cells = values.to_list() if hasattr(values, "to_list") else values
        cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
        levels = list(dict.fromkeys(cells))
        if str(getattr(values, "dtype", "")).startswith("Enum"):  # polars' ordered categorical
            levels = [None, *values.dtype.categories]
        places = dict(zip(levels, range(len(levels)), strict=True))
        codes = np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))
    if np.ma.is_masked(values):
        codes = np.where(values.mask, -1, codes)
    occurs = Coded(codes, levels).counts().tolist()
    return Coded(codes, levels).renamed(
        [_tidied(level) if count else None for level, count in zip(levels, occurs, strict=True)]
    )


def _tidied(value: Any) -> Any:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return None if _is_missing(value) else value.strip() if isinstance(value, str) else value


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value is np.ma.masked or type(value).__name__ == "NAType" or bool(value != value)


def is_number(value: Any) -> bool:
    return isinstance(value, NUMBER_TYPES) and not isinstance(value, np.timedelta64)


def is_categorical(values: Any) -> bool:
    dtype = getattr(values, "dtype", "")
    return not isinstance(dtype, np.dtype) and str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def rank(label: Any) -> tuple[float, str]:
    """Numbers sort by value even as text, so that a file and a data frame give a difference the same sign."""
    if isinstance(label, str):
        return float(label.replace(",", ".")) if re.fullmatch(r"[-+]?\d*[.,]?\d+", label) else np.inf, label
    return float(label) if is_number(label) else np.inf, str(label)


def lookalikes(levels: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """The places of labels that differ only in letter case, spacing, width or a final full stop."""
    seen: dict[str, int] = {}
    for place, level in enumerate(levels):
        plain = " ".join(unicodedata.normalize("NFKC", str(level)).casefold().rstrip(".").split())
        if seen.setdefault(plain, place) != place:
            yield seen[plain], place


def warn_of_lookalikes(levels: Sequence[Any]) -> None:
    """Usually a slip in typing, which would add a group; but genotypes such as Aa and aa do differ."""
    if pair := next(lookalikes(levels), None):
        first, second = (levels[place] for place in pair)
        warn(f"the labels {first!r} and {second!r} look alike, but are taken to be different groups", UserWarning)
