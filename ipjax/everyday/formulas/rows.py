"""The columns that some factors use, and the rows in which none of them is missing."""

import ast
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ipjax import columns
from ipjax.everyday.formulas import functions
from ipjax.everyday.formulas.factors import Factor, column_of, require_column
from ipjax.everyday.formulas.values import Labels
from ipjax.everyday.samples import require_aligned

Reader = Callable[[Any, str], columns.Column]


def column_names(data: Any) -> dict[str, Any]:
    """A table's keys by the name that a formula calls them: the column 2023 is `2023`."""
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise TypeError(f"data must be a data frame or a dict of columns, not a {type(data).__name__}")
    return {str(key): key for key in (data if isinstance(data, Mapping) else data.columns)}


class _Use(NamedTuple):
    column: str
    as_labels: bool  # directly inside C()


def _uses(node: ast.AST, as_labels: bool = False) -> list[_Use]:
    if (column := column_of(node)) is not None:
        return [_Use(column, as_labels)]
    match node:
        case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in functions.CATEGORICAL:
            return [use for child in ast.iter_child_nodes(node) for use in _uses(child, child is first)]
    return [use for child in ast.iter_child_nodes(node) for use in _uses(child)]


def _missing(column: columns.Column) -> np.ndarray:
    return column.values.codes < 0 if column.kind == "labels" else np.isnan(column.values)


@dataclasses.dataclass
class Rows:
    meanings: dict[str, columns.Column]
    labels: dict[str, columns.Column]  # of the columns inside C(), whatever they hold
    missing: np.ndarray

    @classmethod
    def read(cls, data: Any, factors: list[Factor], readers: Mapping[str, Reader], *others: Any) -> "Rows":
        """`readers` fix the meaning of some columns, and `others` must line up with the table."""
        keys = column_names(data)
        uses = dict.fromkeys(use for factor in factors for use in _uses(factor.tree))
        given = {use.column: data[keys[require_column(use.column, keys)]] for use in uses}
        require_aligned(*list(given.values())[: None if isinstance(data, Mapping) else 1], *others)
        rows = cls({}, {}, np.zeros(0, bool))
        for name, as_labels in uses:
            reader = columns.as_labels if as_labels else readers.get(name, columns.interpret)
            (rows.labels if as_labels else rows.meanings)[name] = reader(given[name], name)
        read = [*rows.meanings.items(), *rows.labels.items()]
        if len({len(column.values) for _, column in read}) > 1:
            lengths = ", ".join(f"{name!r} has {len(column.values)}" for name, column in read)
            raise ValueError(f"the columns must have the same length, but {lengths}")
        rows.missing = np.zeros(len(read[0][1].values), bool)
        for _, column in read:
            rows.missing |= _missing(column)
        return rows

    def empty_columns(self) -> list[str]:
        return [name for name, column in (self.meanings | self.labels).items() if _missing(column).all()]

    def kept(self, values: np.ndarray) -> np.ndarray:
        return values[~self.missing] if self.missing.any() else values

    def position(self, kept_row: int) -> int:
        """A kept row's position in the table."""
        return int(np.flatnonzero(~self.missing)[kept_row])

    def value(self, name: str, as_labels: bool = False) -> np.ndarray | Labels:
        column = self.labels[name] if as_labels else self.meanings[name]
        if column.kind == "labels":
            return Labels(self.kept(column.values.codes), column.values.categories.tolist()).without_unused()
        return self.kept(column.values)

    def share_clock(self, factors: list[Factor]) -> None:
        """Each column of times has its own unit and origin, which arithmetic such as end - start cannot mix."""
        times = {name: _Clock.of(one.unit) for name, one in self.meanings.items() if one.kind == "time" and one.unit}
        mixed = {name for factor in factors if len(met := times.keys() & factor.columns) > 1 for name in met}
        if mixed:
            unit = max((times[name] for name in mixed), key=lambda clock: clock.seconds).unit
            first = min((times[name].origin for name in mixed if times[name].is_dated), key=_instant, default="")
            for name in mixed:
                clock = _Clock(unit, first if times[name].is_dated else times[name].origin)
                self.meanings[name] = clock.showing(self.meanings[name])


def _instant(origin: str) -> np.datetime64:
    return np.datetime64(origin.replace(" ", "T"), "us")


class _Clock(NamedTuple):
    """The unit of a column of times, such as "days since 2020-01-01", "hours since midnight" or "hours"."""

    unit: str
    origin: str

    @classmethod
    def of(cls, words: str) -> "_Clock":
        unit, _, origin = words.partition(" since ")
        return cls(unit, origin)

    @property
    def seconds(self) -> float:
        import pandas as pd

        return pd.Timedelta(1, self.unit).total_seconds()

    @property
    def is_dated(self) -> bool:
        return self.origin not in ("", "midnight")

    def showing(self, column: columns.Column) -> columns.Column:
        own = _Clock.of(str(column.unit))
        later = (_instant(own.origin) - _instant(self.origin)) / np.timedelta64(1, "s") if self.is_dated else 0
        values = column.values * (own.seconds / self.seconds) + later / self.seconds
        return columns.Column("time", values, " since ".join(filter(None, self)))


def _read_on(clock: _Clock, values: Any, name: str) -> columns.Column:
    column = columns.interpret(values, name)
    if column.kind != "time" or not column.unit or _Clock.of(column.unit).is_dated != clock.is_dated:
        raise ValueError(f"the column {name!r} held {'dates' if clock.is_dated else 'times'}, so the new rows must")
    return clock.showing(column)


def reader_like(kind: str, unit: str | None) -> Reader:
    """Reads new rows of a column with the meaning, and on the clock, that its first rows had."""
    if kind == "time":
        return functools.partial(_read_on, _Clock.of(str(unit)))
    return columns.as_labels if kind == "labels" else columns.as_numbers
