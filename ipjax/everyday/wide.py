"""Wide tables: many columns as one batch, in which each keeps its name, its missing values and its faults."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ipjax import columns, numerals
from ipjax.data import Summary, batch_shape
from ipjax.everyday import samples as read
from ipjax.everyday.samples import Ragged, Samples, Stacked, column
from ipjax.numerics.tracing import is_traced, namespace


@dataclasses.dataclass(frozen=True)
class Columns:
    names: list[Any]
    source: Any  # a list of columns, or a pandas frame, whose numbers are read all at once

    def take(self, places: Sequence[int]) -> "Columns":
        source = [self.source[i] for i in places] if isinstance(self.source, list) else self.source.iloc[:, places]
        return Columns([self.names[i] for i in places], source)

    def without(self, names: list[Any]) -> "Columns":
        return self.take([i for i, name in enumerate(self.names) if name not in names]) if names else self

    def read(self) -> tuple[Stacked, np.ndarray, np.ndarray]:
        """The numbers, why each column could not be read, and how many missing values pad each short one."""
        count, in_frame = len(self.names), not isinstance(self.source, list)
        places, dtypes = self.source.dtypes.factorize() if in_frame else (np.zeros(count, int), [None])
        typed = np.array([getattr(dtype, "kind", "O") in "biuf" for dtype in dtypes])[places]
        rounding = np.array(list(map(read.rounding_in, dtypes)))[places]
        causes, others = np.full(count, "", object), {}
        for place in np.flatnonzero(~typed):
            one = self.source.iloc[:, place] if in_frame else self.source[place]
            try:
                others[place], rounding[place] = (
                    columns.as_numbers(one, str(self.names[place])).values,
                    read.rounding_of(one),
                )
            except ValueError as error:
                causes[place] = str(error)
        rows = len(self.source) if in_frame else max(map(len, others.values()), default=0)
        if not rows:
            raise ValueError(next(filter(None, causes), "the table has no rows"))
        values = np.full((count, rows), np.nan)
        if typed.any():
            values[typed] = (
                (self.source if typed.all() else self.source.iloc[:, typed]).to_numpy(np.float64, na_value=np.nan).T
            )
        padding = np.zeros(count, int)
        for place, numbers in others.items():
            values[place, : len(numbers)], padding[place] = numbers, rows - len(numbers)
        return Stacked(values, rounding), causes, padding


class Given(NamedTuple):
    """A test's samples and labels, with names looked up and tables stacked."""

    samples: list[Any]
    by: Any
    subject: Any
    names: tuple[Any, ...] = ()
    causes: Any = ""  # why each column could not be read
    padding: Any = 0  # of short columns, which is not missing data

    def row_by_row(self, samples: Samples) -> Samples:
        """In a batch, drop each row's missing values, and refuse the rows that a single call would."""
        raw = [group for group in samples.groups if np.ndim(group) > 1]
        if not raw or is_traced(samples.groups):
            return samples
        samples = dataclasses.replace(samples, names=self.names)
        if all(np.isfinite(group).all() for group in raw):
            return samples
        shape = batch_shape(**{f"group {i}": group.shape[:-1] for i, group in enumerate(raw)})
        causes, dropped = np.broadcast_to(np.array(self.causes, object), shape).copy(), samples.dropped - self.padding
        unread = causes != ""
        for label, group in itertools.zip_longest(samples.labels[: len(samples.groups)], samples.groups):
            if np.ndim(group) > 1:
                missing, subject = np.isnan(group), "the sample" if len(samples.groups) == 1 else f"the group {label}"
                causes[(causes == "") & np.isinf(group).any(-1)] = f"{subject} holds an infinite value"
                causes[(causes == "") & missing.all(-1)] = f"{subject} is empty: it has no values that are not missing"
                dropped = dropped + missing.sum(-1)
        refused = (causes != "")[..., None]
        groups = [Ragged(np.where(refused, np.nan, group)) if np.ndim(group) > 1 else group for group in samples.groups]
        return dataclasses.replace(samples, groups=groups, dropped=np.where(unread, 0, dropped), causes=causes)


def _are_names(sample: Any, data: Any) -> bool:
    """A list of text could also be numbers, such as "15%"."""
    if data is None or not (isinstance(sample, list | tuple) or hasattr(sample, "get_loc")) or not len(sample):
        return False
    if hasattr(sample, "get_loc"):  # a pandas index, as of a frame's columns
        return True
    are_text = all(isinstance(name, str) for name in sample)
    return are_text and (not set(sample).isdisjoint(read.names_in(data)) or not any(map(numerals.is_numeral, sample)))


def _columns_of(table: Any) -> Columns:
    names = read.names_in(table)
    return Columns(names, table if hasattr(table, "iloc") else [table[name] for name in names])


def _named(data: Any, names: Sequence[Any]) -> Columns:
    table = _columns_of(data)
    places = {name: place for place, name in enumerate(table.names)}
    exact = places if len(places) == len(table.names) else {}  # `name_in` refuses a name that is repeated
    return table.take([places[name if name in exact else read.name_in(data, name)] for name in names])


def _is_table(sample: Any) -> bool:
    return isinstance(sample, Mapping) or hasattr(sample, "columns")


def _along(sample: Any, axis: int | None) -> Any:
    """With an array's observations along its last axis, and a table's down its columns."""
    if axis is None or isinstance(sample, Summary | Columns):
        return sample
    if not _is_table(sample):
        values = read.numbers_in(sample)
        if not -values.ndim <= axis < values.ndim and values.ndim != 1:
            raise ValueError(f"axis={axis} is out of range for data of shape {values.shape}")
        if values.ndim == 1:
            return values if isinstance(sample, Iterator) else sample
        return Stacked(namespace(values).moveaxis(values, axis, -1), read.rounding_of(sample))
    if axis not in (0, 1, -1, -2) or (axis % 2 and not hasattr(sample, "iloc")):
        raise ValueError(f"a table takes axis=0, to test each column, or for pandas axis=1, each row; not {axis}")
    return sample.T if axis % 2 else sample


def _matched(tables: list[Columns]) -> tuple[list[Any], list[list[int]]]:
    """Every name, and its place in each table, or -1."""
    if all(table.names == tables[0].names for table in tables):
        return tables[0].names, [list(range(len(tables[0].names)))] * len(tables)
    places = [{name: place for place, name in enumerate(table.names)} for table in tables]
    if any(len(own) < len(table.names) for own, table in zip(places, tables, strict=True)):
        raise ValueError("the tables' columns are matched by name, but a name is repeated; rename one")
    names = list(dict.fromkeys(name for own in places for name in own))
    if not any(all(name in own for own in places) for name in names):
        raise ValueError("the tables' columns are matched by name, but they share none; rename them, or pass arrays")
    return names, [[own.get(name, -1) for name in names] for own in places]


def given(
    samples: Sequence[Any], data: Any, axis: int | None, by: Any = None, subject: Any = None, paired: bool = False
) -> Given:
    """Tables are matched by their columns' names, and lists of names by position. A lone sample meets every column."""
    listed = [_are_names(sample, data) for sample in samples]
    found = [
        _named(data, sample) if names else _along(sample if _is_whole(sample) else column(data, sample), axis)
        for sample, names in zip(samples, listed, strict=True)
    ]
    if not any(isinstance(one, Columns | Mapping) or len(getattr(one, "columns", ())) > 1 for one in found):
        return Given(found, *_labels(data, by, subject))

    holder, wanted = found[0] if data is None and _is_table(found[0]) else data, (by, subject)
    by, subject = _labels(holder, by, subject)
    labelling = [read.name_in(holder, one) for one in wanted if isinstance(one, str)]
    for place, one in enumerate(found):
        if _is_table(one):
            present = [labels.name for labels in (by, subject) if _is_column_of(one, labels)]
            found[place] = _columns_of(one).without(labelling + present)
    tables = {place: one for place, one in enumerate(found) if isinstance(one, Columns)}
    if paired or by is not None:
        read.require_aligned(by, subject, *(one.source if isinstance(one, Columns) else one for one in found))
    if not all(table.names for table in tables.values()):
        raise ValueError("the table has no columns to test")
    if sum(listed) > 1:
        if len({len(table.names) for table in tables.values()}) > 1:
            raise ValueError("lists of column names are matched by position, so they must have the same length")
        joined = [" vs ".join(map(str, names)) for names in zip(*(one.names for one in tables.values()), strict=True)]
        names, places = joined, [list(range(len(joined)))] * len(tables)
    else:
        names, places = _matched(list(tables.values()))

    causes, padding = np.full(len(names), "", object), np.zeros(len(names), int)
    for (place, table), own in zip(tables.items(), map(np.array, places), strict=True):
        (values, rounding), unread, short = table.read()
        if (paired or by is not None) and short.any():
            raise ValueError(
                f"the column {table.names[short.argmax()]!r} is shorter than the others, so its rows cannot be matched "
                "by position; fill its gaps with NaN"
            )
        padding += short[own]
        found[place] = Stacked(np.where(own[:, None] < 0, np.nan, values[own]), rounding[own])
        own_causes = np.where(own < 0, f"table {place + 1} has no column of this name", unread[own])
        causes = np.where(causes == "", own_causes, causes)
    return Given(found, by, subject, tuple(names), causes, padding)


def _is_column_of(table: Any, labels: Any) -> bool:
    """Labels that are derived from a column, such as `frame.a > 1`, keep its name."""
    if getattr(labels, "name", None) not in read.names_in(table):
        return False
    return type(own := table[labels.name]) is not type(labels) or not hasattr(own, "equals") or own.equals(labels)


def _is_whole(sample: Any) -> bool:
    return isinstance(sample, Columns | Summary) or _is_table(sample)


def _labels(table: Any, by: Any, subject: Any) -> tuple[Any, Any]:
    return None if by is None else read.labelling(table, by), None if subject is None else column(table, subject)
