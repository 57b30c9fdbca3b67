"""From what users have to clean samples: columns by name, groups by label, and missing values dropped."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ipjax import columns
from ipjax.data import Spread, Summary, is_constant, refuse, root_mean_square
from ipjax.levels import Coded, rank, warn_of_lookalikes
from ipjax.numerics.modules import Module
from ipjax.numerics.tracing import Array, as_real, is_traced

_SEVERAL_FACTORS = (
    "by= takes one column of labels. For several factors, compare two models with "
    "ipjax.lm('y ~ a + b', 'y ~ a * b', data), or all of them with ipjax.select('y ~ a * b', data)"
)


class Ragged(Module):
    """A batch of samples of different sizes, for a test that needs only their sufficient statistics."""

    values: np.ndarray  # observations along the last axis, with NaN for those that are missing

    @property
    def spread(self) -> Spread:
        """As `data.spread_of` gives for each row's own values. A row with none is one that every model refuses."""
        present = ~np.isnan(self.values)
        n = present.sum(-1).astype(float)
        first = np.nan_to_num(np.take_along_axis(self.values, present.argmax(-1, keepdims=True), -1))
        filled = np.where(present, self.values, first)
        shares = present / np.maximum(n, 1)[..., None]
        offset = (shares * (filled - first)).sum(-1)
        rms, mean = root_mean_square(filled - first - offset[..., None], shares), first[..., 0] + offset
        lowest = np.where(n > 0, filled.min(-1), -np.inf)  # beside which any spread is mere rounding
        return Spread(n, mean, rms, lowest, filled.max(-1), offset - (mean - first[..., 0])).less(0.0)


class Stacked(NamedTuple):
    """Numbers that have been read from a table, with a row for each of its columns."""

    values: np.ndarray
    rounding: Array  # of each row, as `rounding_of` gave it


@dataclasses.dataclass(frozen=True)
class Samples:
    groups: list[Any]  # arrays, summaries or `Ragged` batches
    labels: tuple[str, ...] = ()  # for more than one group
    dropped: Array = 0
    paired: bool = False
    sequence: np.ndarray | None = None  # the group of each observation in the table's order, if there was a table
    magnitude: Array = 0.0  # of the values that differences came from, which sets their rounding
    names: tuple[Any, ...] = ()  # of a wide table's columns, which are the batch's last axis
    causes: np.ndarray | None = None  # why each row of a batch was refused; "" for the others


def as_data(groups: list[Any]) -> Any:
    """As `bayes_factor` takes them."""
    reduced = [group.spread if isinstance(group, Ragged) else group for group in groups]
    return reduced if len(reduced) > 1 else reduced[0]


def sample_size(group: Any) -> Array:
    if isinstance(group, Ragged):
        return (~np.isnan(group.values)).sum(-1)
    return group.n if isinstance(group, Summary) else group.shape[-1]


def names_in(table: Any) -> list[Any]:
    names = table.keys() if isinstance(table, Mapping) else getattr(table, "columns", ())
    return names.tolist() if hasattr(names, "tolist") else list(names)


def column(table: Any, name: Any) -> Any:
    """A column by name, from a pandas or polars frame or a dict; anything else is taken to be the column itself."""
    if table is None:
        if isinstance(name, str):
            raise ValueError(f"{name!r} looks like a column name, so the table is needed too: pass data=")
        return name
    if isinstance(name, list) or np.ndim(name):
        return name
    return table[name_in(table, name)]


def name_in(table: Any, name: Any) -> Any:
    """As the table spells it."""
    names = names_in(table)
    matches = [found for found in names if found == name] or [
        found for found in names if str(found).strip().casefold() == str(name).strip().casefold()
    ]
    if len(matches) != 1:
        fault = "is ambiguous" if matches else "is not in the table"
        listing = ", ".join(map(repr, names[:40])) + ", ..." * (len(names) > 40)
        raise ValueError(f"the column {name!r} {fault}; the columns are {listing}")
    return matches[0]


def require_aligned(*given: Any) -> None:
    """Rows are matched by position. pandas columns that share row labels out of step are meant otherwise."""
    indexes = [values.index for values in given if hasattr(values, "iloc")]
    for first, second in itertools.combinations(indexes, 2):
        if not first.equals(second) and first.isin(second).any():
            raise ValueError(
                "the columns share an index, but in different orders or in part; align them, or pass their values"
            )


def _is_batch_or_trace(values: Any) -> bool:
    if isinstance(values, columns.Unread):
        return False
    if isinstance(values, Sequence) and not isinstance(values, str):
        kinds = set(map(type, values)) - {str, type(np.ma.masked)}
        return any(hasattr(kind, "__len__") and not issubclass(kind, np.generic) for kind in kinds)
    return is_traced(values) or np.ndim(values) != 1


def numbers_in(values: Any, name: str = "") -> Array:
    """Floats, with NaN for every kind of missing value."""
    if isinstance(values, Stacked):
        return values.values
    if hasattr(values, "columns"):
        if len(values.columns) != 1:
            raise ValueError("this is a whole table; pass one column, or a column's name with data=")
        values = values[values.columns[0]]
    if _is_batch_or_trace(values):
        return as_real(values, "the data")
    return columns.as_numbers(values, str(getattr(values, "name", None) or name)).values


def _labels_in(values: Any, length: int, keyword: str) -> Coded:
    labels = columns.coded_labels(values, keyword)
    if len(labels.codes) != length:
        several = keyword == "by" and 1 < len(labels.codes) == len(labels.levels) < 5  # they may be columns' names
        advice = f". {_SEVERAL_FACTORS}" if several else ""
        raise ValueError(f"there are {length} values but {len(labels.codes)} labels{advice}")
    return labels


def labelling(table: Any, by: Any) -> Any:
    """The column that `by` gives or names, alone or in a list."""
    names = names_in(table)
    several = isinstance(by, list | tuple) and len(by) > 0
    if several and (np.ndim(by[0]) == 1 or all(isinstance(name, str) and name in names for name in by)):
        if len(by) > 1 and not isinstance(by[0], tuple):
            raise ValueError(_SEVERAL_FACTORS)
        by = by[0] if len(by) == 1 else by
    if len(getattr(by, "shape", ())) == 2:
        if by.shape[1] > 1:
            raise ValueError(_SEVERAL_FACTORS)
        return by[by.columns[0]] if hasattr(by, "columns") else by[:, 0]
    return column(table, by)


def _without_missing(values: Array) -> tuple[Array, int]:
    """A batch or a trace cannot change shape, so there a missing value stays."""
    if is_traced(values) or np.ndim(values) != 1:
        return values, 0
    missing = np.isnan(values)
    return values[~missing] if missing.any() else values, int(missing.sum())


def separate(samples: Sequence[Any], labels: Sequence[Any] = ()) -> Samples:
    cleaned = [
        (sample, 0) if isinstance(sample, Summary) else _without_missing(numbers_in(sample, str(label)))
        for sample, label in itertools.zip_longest(samples, labels, fillvalue="")
    ]
    for label, (values, _) in zip(labels, cleaned, strict=False):
        if not isinstance(values, Summary) and np.shape(values) == (0,):
            raise ValueError(f"the group {label} is empty: it has no values that are not missing")
    return Samples([values for values, _ in cleaned], tuple(map(str, labels)), sum(count for _, count in cleaned))


def rounding_of(values: Any) -> Array:
    """In units of float64's, so that data stored in float32 are judged by their own precision."""
    if isinstance(values, Stacked):
        return values.rounding
    return rounding_in(getattr(values, "dtype", ""))


def rounding_in(dtype: Any) -> float:
    return 2.0**29 if "float32" in str(dtype).lower() else 1.0


def differences(x: Any, y: Any, labels: tuple[str, ...] = ()) -> Samples:
    if isinstance(x, Summary) or isinstance(y, Summary):
        raise ValueError("two summaries do not determine a paired test; give one Summary of the differences")
    first, second = map(numbers_in, (x, y), labels or ("x", "y"))
    if np.shape(first)[-1:] != np.shape(second)[-1:]:
        raise ValueError(
            f"paired samples must have the same length, not shapes {np.shape(first)} and {np.shape(second)}"
        )
    require_aligned(x, y)
    if is_traced(first, second):
        return Samples([first - second], labels, paired=True)
    with np.errstate(invalid="ignore", over="ignore"):  # a batch's infinite rows are refused later, each by itself
        gaps = np.where(np.isinf(first) | np.isinf(second), np.inf, first - second)
        values, dropped = _without_missing(gaps)
        magnitude = np.where(np.isfinite(gaps), np.maximum(abs(first), abs(second)), 0).max(-1, initial=0)
        magnitude = magnitude * np.maximum(rounding_of(x), rounding_of(y))
        if np.shape(values)[-1:] > (1,):
            spread = Ragged(values).spread
            constant = is_constant(spread.rms, magnitude) & np.isfinite(spread.mean)
            if values.ndim == 1:
                refuse(constant, "the differences are constant, up to rounding: they have no variance")
            values = np.where(constant[..., None] & ~np.isnan(values), spread.mean[..., None], values)
    return Samples([values], labels, dropped, paired=True, magnitude=magnitude)


def _levels(found: list[Any], order: Sequence[Any] | None) -> list[Any]:
    """Sorted, so that the order of the rows does not matter, unless the caller chooses."""
    found = sorted(found, key=rank)
    warn_of_lookalikes(found)
    if order is None:
        return found
    by_name = {str(level): level for level in found}
    chosen = [level if level in found else by_name.get(str(level).strip()) for level in order]
    if None in chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"order must name distinct groups among {', '.join(map(str, found))}, not {list(order)}")
    return chosen


@dataclasses.dataclass(frozen=True)
class _Labelled:
    values: np.ndarray
    codes: np.ndarray  # each value's place among the levels, or -1 for none
    levels: list[Any]
    unlabelled: np.ndarray  # rows with no label, unlike those whose group `order` leaves out


def _labelled(values: Any, by: Any, order: Sequence[Any] | None, most: int) -> _Labelled:
    numbers = numbers_in(values)
    if not np.ndim(numbers):
        raise ValueError("with by=, the values must be a column, not a single number")
    labels = _labels_in(by, numbers.shape[-1], "by")
    require_aligned(values, by)
    levels = _levels(labels.levels, order)
    _check_count(levels, most)
    places = np.array([levels.index(level) if level in levels else -1 for level in labels.levels], np.int32)
    return _Labelled(numbers, labels.spread(places, -1), levels, labels.codes < 0)


def grouped(values: Any, by: Any, order: Sequence[Any] | None, most: int) -> Samples:
    """Rows with no label are dropped too. Groups that `order` leaves out are not analysed, and not counted."""
    rows = _labelled(values, by, order, most)
    samples = separate([rows.values[..., rows.codes == place] for place in range(len(rows.levels))], rows.levels)
    sequence = rows.codes[(rows.codes >= 0) & (rows.values.ndim > 1 or ~np.isnan(rows.values))]
    return dataclasses.replace(samples, dropped=samples.dropped + int(rows.unlabelled.sum()), sequence=sequence)


def _check_count(levels: list[Any], most: int) -> None:
    if not 2 <= len(levels) <= most:
        shown = ", ".join(map(str, levels[:8])) + (", ..." if len(levels) > 8 else "")
        shown = shown or "all are missing"
        need = "exactly two groups" if most == 2 else f"at least two groups and at most {most}"
        advice = "; choose among them with order, or use anova" if most == 2 and len(levels) > 2 else ""
        raise ValueError(f"this test needs {need}, but the labels give {len(levels)} ({shown}){advice}")


def matched(values: Any, by: Any, subject: Any, order: Sequence[Any] | None) -> Samples:
    """Pairs from a long table. A subject that lacks either value is a dropped pair, and so is a row with no subject."""
    rows = _labelled(values, by, order, 2)
    subjects = _labels_in(subject, rows.values.shape[-1], "subject")
    require_aligned(values, by, subject)
    counted, named = (rows.codes >= 0) | rows.unlabelled, subjects.codes >= 0
    pairs = np.full((2, *rows.values.shape[:-1], len(subjects.levels)), np.nan)
    for place, level in enumerate(rows.levels):
        members = named & (rows.codes == place)
        counts = np.bincount(subjects.codes[members], minlength=1)
        if counts.max() > 1:
            name = subjects.levels[counts.argmax()]
            raise ValueError(f"the subject {name} has more than one value in the group {level}")
        pairs[place][..., subjects.codes[members]] = rows.values[..., members]
    present, first_rows = np.unique(subjects.codes[counted & named], return_index=True)
    in_order = pairs[..., present[first_rows.argsort()]]  # that of the table
    first, second = (Stacked(side, rounding_of(values)) for side in in_order)
    samples = differences(first, second, tuple(map(str, rows.levels)))
    return dataclasses.replace(samples, dropped=samples.dropped + int((counted & ~named).sum()))
