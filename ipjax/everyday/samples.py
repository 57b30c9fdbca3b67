"""From what users have to clean samples: columns by name, groups by label, and missing values dropped."""

import dataclasses
import itertools
import numbers
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ipjax.announcements import warn
from ipjax.data import Summary, is_constant, refuse, spread_of
from ipjax.numerics.tracing import Array, as_real, is_traced


@dataclasses.dataclass(frozen=True)
class Samples:
    groups: list[Any]  # arrays or summaries
    labels: tuple[str, ...] = ()  # for more than one group
    dropped: int = 0
    paired: bool = False
    sequence: np.ndarray | None = None  # the group of each observation in the table's order, if there was a table
    magnitude: Array = 0.0  # of the values that differences came from, which sets their rounding


def as_data(groups: list[Any]) -> Any:
    """As `bayes_factor` takes them."""
    return groups if len(groups) > 1 else groups[0]


def column(table: Any, name: Any) -> Any:
    """A column by name, from a pandas or polars frame or a dict; anything else is taken to be the column itself."""
    if table is None:
        if isinstance(name, str):
            raise ValueError(f"{name!r} looks like a column name, so the table is needed too: pass data=")
        return name
    if np.ndim(name):
        return name
    names = list(table.keys() if isinstance(table, Mapping) else getattr(table, "columns", ()))
    matches = [found for found in names if found == name] or [
        found for found in names if str(found).strip().casefold() == str(name).strip().casefold()
    ]
    if len(matches) != 1:
        fault = "is ambiguous" if matches else "is not in the table"
        raise ValueError(f"the column {name!r} {fault}; the columns are {', '.join(map(repr, names))}")
    return table[matches[0]]


def require_aligned(*columns: Any) -> None:
    """Rows are matched by position. pandas columns that share row labels out of step are meant otherwise."""
    indexes = [values.index for values in columns if hasattr(values, "iloc")]
    for first, second in itertools.combinations(indexes, 2):
        if not first.equals(second) and first.isin(second).any():
            raise ValueError(
                "the columns share an index, but in different orders or in part; align them, or pass their values"
            )


def _is_missing(value: Any) -> bool:
    if value is None or value is np.ma.masked or (isinstance(value, str) and not value.strip()):
        return True
    return type(value).__name__ in ("NAType", "NaTType") or bool(value != value)


def numbers_in(values: Any) -> Array:
    """Floats, with NaN for every kind of missing value."""
    if hasattr(values, "columns"):
        if len(values.columns) != 1:
            raise ValueError("this is a whole table; pass one column, or a column's name with data=")
        values = values[values.columns[0]]
    try:
        return as_real(values, "the data")
    except ValueError:
        if not isinstance(values, Sequence) and np.ndim(values) != 1:
            raise
        return as_real([np.nan if not np.ndim(value) and _is_missing(value) else value for value in values], "the data")


def _labels_in(values: Any, length: int) -> list[Any]:
    labels = [None if _is_missing(value) else value.strip() if isinstance(value, str) else value for value in values]
    if len(labels) != length:
        raise ValueError(f"there are {length} values but {len(labels)} labels")
    return labels


def _without_missing(values: Array) -> tuple[Array, int]:
    """A batch or a trace cannot change shape, so there a missing value is an error or spoils its row."""
    if is_traced(values) or np.ndim(values) != 1:
        return values, 0
    missing = np.isnan(values)
    return values[~missing] if missing.any() else values, int(missing.sum())


def separate(samples: Sequence[Any], labels: Sequence[Any] = ()) -> Samples:
    cleaned = [
        (sample, 0) if isinstance(sample, Summary) else _without_missing(numbers_in(sample)) for sample in samples
    ]
    for label, (values, _) in zip(labels, cleaned, strict=False):
        if not isinstance(values, Summary) and np.shape(values) == (0,):
            raise ValueError(f"the group {label} is empty: it has no values that are not missing")
    return Samples([values for values, _ in cleaned], tuple(map(str, labels)), sum(count for _, count in cleaned))


def _rounding_of(*columns: Any) -> float:
    """In units of float64's, so that data stored in float32 are judged by their own precision."""
    single = any("float32" in str(getattr(values, "dtype", "")).lower() for values in columns)
    return 2.0**29 if single else 1.0


def differences(x: Any, y: Any, labels: tuple[str, ...] = ()) -> Samples:
    if isinstance(x, Summary) or isinstance(y, Summary):
        raise ValueError("two summaries do not determine a paired test; give one Summary of the differences")
    first, second = numbers_in(x), numbers_in(y)
    if np.shape(first)[-1:] != np.shape(second)[-1:]:
        raise ValueError(
            f"paired samples must have the same length, not shapes {np.shape(first)} and {np.shape(second)}"
        )
    require_aligned(x, y)
    if is_traced(first, second):
        return Samples([first - second], labels, paired=True)
    refuse(np.isinf(first).any() | np.isinf(second).any(), "the data hold infinite values")
    values, dropped = _without_missing(first - second)
    magnitude = 0.0
    if np.shape(values)[-1:] > (1,):
        magnitude = np.where(np.isnan(first - second), 0, np.maximum(abs(first), abs(second))).max(-1)
        magnitude = magnitude * _rounding_of(x, y)
        constant = is_constant(spread_of(values).rms, magnitude)
        refuse(constant, "the differences are constant, up to rounding: they have no variance")
    return Samples([values], labels, dropped, paired=True, magnitude=magnitude)


def _rank(label: Any) -> tuple[float, str]:
    """Numbers sort by value even as text, so that a file and a data frame give a difference the same sign."""
    numeric = isinstance(label, numbers.Real) or re.fullmatch(r"[-+]?\d*[.,]?\d+", str(label))
    return (float(label.replace(",", ".") if isinstance(label, str) else label) if numeric else np.inf), str(label)


def _warn_of_lookalikes(levels: list[Any]) -> None:
    """Usually a slip in typing, which would add a group; but genotypes such as Aa and aa do differ."""
    seen: dict[str, Any] = {}
    for level in levels:
        other = seen.setdefault(
            " ".join(unicodedata.normalize("NFKC", str(level)).casefold().rstrip(".").split()), level
        )
        if other is not level:
            warn(f"the labels {other!r} and {level!r} look alike, but are taken to be different groups", UserWarning)
            return


def _levels(labels: list[Any], order: Sequence[Any] | None) -> list[Any]:
    """Sorted, so that the order of the rows does not matter, unless the caller chooses."""
    found = sorted(set(labels) - {None}, key=_rank)
    _warn_of_lookalikes(found)
    if order is None:
        return found
    by_name = {str(level): level for level in found}
    chosen = [level if level in found else by_name.get(str(level)) for level in order]
    if None in chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"order must name distinct groups among {', '.join(map(str, found))}, not {list(order)}")
    return chosen


def _coded(values: Any, by: Any, order: Sequence[Any] | None) -> tuple[np.ndarray, np.ndarray, list[Any], np.ndarray]:
    """The values, each one's place among the levels (-1 for none), the levels, and which rows have no label."""
    given, values = values, numbers_in(values)
    if np.ndim(values) != 1:
        raise ValueError("with by=, the values must be one column")
    labels = _labels_in(by, len(values))
    require_aligned(given, by)
    levels = _levels(labels, order)
    places = {level: place for place, level in enumerate(levels)}
    codes = np.array([places.get(label, -1) for label in labels], int)
    return values, codes, levels, np.array([label is None for label in labels], bool)


def grouped(values: Any, by: Any, order: Sequence[Any] | None, most: int) -> Samples:
    """Rows with no label are dropped too. Groups that `order` leaves out are not analysed, and not counted."""
    values, codes, levels, unlabelled = _coded(values, by, order)
    _check_count(levels, most)
    samples = separate([values[codes == place] for place in range(len(levels))], levels)
    sequence = codes[(codes >= 0) & ~np.isnan(values)]
    return dataclasses.replace(samples, dropped=samples.dropped + int(unlabelled.sum()), sequence=sequence)


def _check_count(levels: list[Any], most: int) -> None:
    if not 2 <= len(levels) <= most:
        shown = ", ".join(map(str, levels[:8])) + (", ..." if len(levels) > 8 else "")
        shown = shown or "all are missing"
        need = "exactly two groups" if most == 2 else f"at least two groups and at most {most}"
        advice = "; choose among them with order, or use anova" if most == 2 and len(levels) > 2 else ""
        raise ValueError(f"this test needs {need}, but the labels give {len(levels)} ({shown}){advice}")


def matched(values: Any, by: Any, subject: Any, order: Sequence[Any] | None) -> Samples:
    """Pairs from a long table. A subject that lacks either value is a dropped pair, and so is a row with no subject."""
    numbers, codes, levels, unlabelled = _coded(values, by, order)
    _check_count(levels, 2)
    subjects, nameless = _labels_in(subject, len(numbers)), 0
    require_aligned(values, by, subject)
    pairs: dict[Any, dict[int, float]] = {}
    for value, code, name, blank in zip(numbers, codes, subjects, unlabelled, strict=True):
        if code >= 0 or blank:
            nameless += name is None
            pair = {} if name is None else pairs.setdefault(name, {})
            if code in pair and not blank:
                raise ValueError(f"the subject {name} has more than one value in the group {levels[code]}")
            pair[code] = value
    dtype = np.float32 if _rounding_of(values) > 1 else float
    first, second = (np.array([pair.get(code, np.nan) for pair in pairs.values()], dtype) for code in (0, 1))
    samples = differences(first, second, tuple(map(str, levels)))
    return dataclasses.replace(samples, dropped=samples.dropped + nameless)
