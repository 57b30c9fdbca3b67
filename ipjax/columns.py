"""What a column means: numbers, labels or time. Every test decides it here, for data from Python and from files.

Text is examined once for each distinct value, not for each row. pandas is imported only for dates and categoricals.
"""

import abc
import dataclasses
import datetime
import re
from collections.abc import Iterator, KeysView, Sequence, ValuesView
from typing import Any, Literal

import numpy as np

from ipjax import numerals
from ipjax.levels import NUMBER_TYPES, Coded, factorize, is_categorical, is_number, rank, warn_of_lookalikes

_DURATION_TYPES = (datetime.timedelta, np.timedelta64)
_PLAIN_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_SAMPLE = 2_000  # rows, evenly spread, that show what most of a column is
_SECONDS_IN = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}


@dataclasses.dataclass(frozen=True)
class Column:
    kind: Literal["numbers", "labels", "time"]
    values: Any  # float64 with NaN for missing values or, for labels, a pandas Categorical
    unit: str | None = None  # words for the printout, such as "%" or "days since 2020-01-01"


class Unread(abc.ABC):
    """A column of a file. It is read once its use is known, and its faults are named by their line."""

    @abc.abstractmethod
    def meaning(self) -> Column: ...

    @abc.abstractmethod
    def numbers(self) -> Column: ...

    @abc.abstractmethod
    def labels(self) -> Coded: ...


def interpret(values: Any, name: str) -> Column:
    """Decide what a column means, from a list, an array or a pandas or polars column.

    Numbers of any type, and text such as "15%" or "$1,200.50", are numbers. Dates and durations are time elapsed.
    Categoricals and other text are labels, even "1", "3" and "9". A column that mixes kinds, or holds an infinite
    value, is a ValueError that gives `name` and the position.

    >>> interpret(["15%", "", "7.5%"], "share")
    Column(kind='numbers', values=array([15. ,  nan,  7.5]), unit='%')
    """
    return _interpret(values, name, numeric=False)


def as_numbers(values: Any, name: str) -> Column:
    """A column that has to be numbers, such as a response. Text such as "3" is then read as a number."""
    column = _interpret(values, name, numeric=True)
    if column.kind != "numbers":
        raise ValueError(f"{_called(name)} must be real numbers, not dates or durations; convert it to a unit of time")
    return column


def as_labels(values: Any, name: str) -> Column:
    """A column taken as labels, whatever it holds. A categorical keeps its order; other levels are sorted."""
    import pandas as pd

    coded = coded_labels(values, name)
    warn_of_lookalikes(coded.levels)
    return Column("labels", pd.Categorical.from_codes(coded.codes, pd.Index(coded.levels, tupleize_cols=False)))


def coded_labels(values: Any, name: str) -> Coded:
    """The codes and levels of `as_labels`, without pandas."""
    values = values.labels() if isinstance(values, Unread) else _one_dimensional(values, name)
    coded = _factorized(values, name)
    names = coded.levels
    if any(isinstance(level, str) for level in names):
        names = [str(level) for level in names]  # 1 and "1" print alike, so they are one level
    elif all(isinstance(level, float) and level.is_integer() and abs(level) < 2**53 for level in names):
        names = [int(level) for level in names]  # one missing value turns whole numbers into floats
    return coded.renamed(names, None if is_categorical(values) else rank)


def elapsed(times: np.ndarray) -> Column:
    """datetime64 as time since the earliest, or timedelta64, in the largest unit of which two fit, up to days."""
    known, since = times[~np.isnat(times)], ""
    if not known.size:
        return Column("time", np.full(len(times), np.nan))
    if times.dtype.kind == "M":
        origin = known.min()
        times = times.astype(np.promote_types(times.dtype, "M8[s]")) - origin  # months have no fixed length
        since = " since " + str(np.datetime_as_string(origin, unit="auto")).replace("T", " ")
    seconds = times / np.timedelta64(1, "s")
    longest = np.nanmax(np.abs(seconds))
    whole_days = not np.nansum(seconds % _SECONDS_IN["days"])
    unit = next((unit for unit, size in _SECONDS_IN.items() if whole_days or longest >= 2 * size), "seconds")
    return Column("time", seconds / _SECONDS_IN[unit], unit + since)


def time_from_text(coded: Coded) -> Column:
    """Raises `numerals.Misfit` for a level that is no date."""
    if all(numerals.is_clock_time(text) or text in numerals.MISSING_NUMBERS for text in coded.levels):
        parts = [text.split(":") if ":" in text else [np.nan] * 3 for text in coded.levels]
        hours = np.array(parts, float) @ [3600, 60, 1] / 3600
        return Column("time", coded.spread(hours), "hours" if (hours >= 24).any() else "hours since midnight")
    return elapsed(coded.spread(numerals.read_dates(coded.levels), "NaT"))


def _called(name: str) -> str:
    return f"the column {name!r}" if name else "the sample"


def _factorized(values: Any, name: str) -> Coded:
    try:
        return factorize(values)
    except TypeError as error:
        raise ValueError(f"{_called(name)} must hold one number, date or label in each row ({error})") from None


def _is_time(value: Any) -> bool:
    kinds = (datetime.date, datetime.time, np.datetime64, *_DURATION_TYPES)
    return isinstance(value, kinds) or hasattr(value, "to_timestamp")


def _one_dimensional(values: Any, name: str) -> Any:
    if isinstance(values, Coded):
        return values
    if isinstance(values, Column):
        return values.values
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        kinds = set(map(type, values))
        if type(np.ma.masked) in kinds:
            return _one_dimensional([None if value is np.ma.masked else value for value in values], name)
        if all(kind.__hash__ is not None for kind in kinds):
            return values
    elif hasattr(values, "__array__"):
        values = values if hasattr(values, "to_list") or hasattr(values, "factorize") else np.asanyarray(values)
        if len(values.shape) == 1:
            return values
    elif isinstance(values, Iterator | KeysView | ValuesView):
        return _one_dimensional(list(values), name)
    raise ValueError(f"{_called(name)} is ambiguous, or is not one column of values")


def _typed(values: Any) -> np.ndarray | None:
    """As float64, datetime64 or timedelta64, if the column's type says which."""
    if isinstance(values, Coded) or is_categorical(values):
        return None
    if isinstance(values, Sequence) or getattr(values.dtype, "char", "") == "O":
        cells = values if isinstance(values, Sequence) else np.ma.filled(np.asanyarray(values), np.nan)
        kinds = set(map(type, cells)) - {type(None)}
        numeric = all(issubclass(kind, NUMBER_TYPES) and kind is not np.timedelta64 for kind in kinds)
        return np.array(cells, np.float64) if numeric else None
    dtype = values.dtype
    if hasattr(dtype, "is_numeric"):  # polars
        if dtype.is_numeric() or str(dtype) == "Boolean":
            return values.cast(float).to_numpy()
        return values.to_numpy() if str(dtype).startswith(("Date", "Duration")) else None
    if isinstance(values, np.ndarray):
        if dtype.kind in "mM":
            return np.ma.filled(values, np.array(["NaT"], dtype)[0])
        return np.ma.filled(values.astype(np.float64, copy=False), np.nan) if dtype.kind in "biuf" else None
    if dtype.kind in "mM":
        return np.asarray(values) if isinstance(dtype, np.dtype) else values.to_numpy(f"{dtype.kind}8[us]")
    return values.to_numpy(np.float64, na_value=np.nan) if dtype.kind in "biuf" else None


def _place(values: Any, row: int) -> str:
    labelled = hasattr(values, "iloc") and str(values.index[row]) != str(row)
    return f"at position {row} (counting from 0" + (f"; its index is {values.index[row]})" if labelled else ")")


def _interpret(given: Any, name: str, numeric: bool) -> Column:
    if isinstance(given, Unread):
        return given.numbers() if numeric else given.meaning()
    if isinstance(given, Column) and not (numeric and given.kind == "labels"):
        return given
    values = _one_dimensional(given, name)
    typed = _typed(values)
    if typed is not None:
        column = elapsed(typed) if typed.dtype.kind in "mM" else Column("numbers", typed)
    elif is_categorical(values) and not numeric:
        return as_labels(values, name)
    else:
        coded = _factorized(values, name)
        try:
            column = _from_levels(coded, numeric) or as_labels(coded, name)
        except numerals.Misfit as misfit:
            where = f"{coded.levels[misfit.index]!r} {_place(given, coded.first_row(misfit.index))}"
            problem = re.sub(r"(; give| or set) --decimal.*", "; convert the column to numbers", str(misfit))
            advice = "" if numeric else f". If these are labels, use C({name})"
            raise ValueError(f"in {_called(name)}, {where} {problem}{advice}") from None
    if column.kind == "numbers" and np.isinf(column.values).any():
        row = int(np.isinf(column.values).argmax())
        raise ValueError(f"{_called(name)} holds an infinite value {_place(given, row)}")
    return column


def kind_of_text(texts: Sequence[str]) -> str:
    """What at least half of the texts are, so that a slip in typing cannot turn numbers into labels."""
    known = [text for text in texts if text not in numerals.MISSING_NUMBERS]
    if known and (2 * sum(map(numerals.is_date, known)) >= len(known) or all(map(numerals.is_clock_time, known))):
        return "time"
    return "numbers" if known and 2 * sum(map(numerals.is_numeral, known)) >= len(known) else "labels"


def _are_codes(coded: Coded) -> bool:
    """Plain numerals were made text on purpose, unless they look measured: with fractions, and seldom repeated."""
    texts = [text for text in coded.levels if text not in numerals.MISSING_NUMBERS]
    if any(numerals.is_numeral(text) and not _PLAIN_NUMERAL.fullmatch(text) for text in texts):
        return False
    return 2 * len(texts) <= len(coded.codes) or not any("." in text for text in texts)


def _from_levels(coded: Coded, numeric: bool) -> Column | None:
    """Numbers or time, or None for labels."""
    levels = coded.levels
    is_text = np.array([isinstance(level, str) for level in levels], bool)
    if levels and all(map(_is_time, levels)):
        return _from_times(coded)
    if all(map(is_number, levels)):
        return Column("numbers", coded.spread(np.array(levels, np.float64)))
    texts = [str(level) for level in levels]
    some = coded.codes[coded.codes >= 0]
    kind = "numbers" if numeric else kind_of_text([texts[code] for code in some[:: len(some) // _SAMPLE + 1]])
    if kind == "time":
        return time_from_text(Coded(coded.codes, texts))
    if kind == "labels" or (not numeric and is_text.all() and _are_codes(coded)):
        return None
    found = numerals.read_numbers(texts)
    return Column("numbers", coded.spread(found.values), found.unit)


def _from_times(coded: Coded) -> Column:
    import pandas as pd

    levels = coded.levels
    if all(isinstance(level, datetime.time) for level in levels):
        return time_from_text(Coded(coded.codes, [level.strftime("%H:%M:%S.%f") for level in levels]))
    durations = [isinstance(level, (*_DURATION_TYPES, datetime.time)) for level in levels]
    if all(durations):
        return elapsed(coded.spread(pd.to_timedelta(levels).to_numpy(), "NaT"))
    if any(durations):
        raise numerals.Misfit(durations.index(True), "is not a date, as other values are")
    dates = [level.to_timestamp() if hasattr(level, "to_timestamp") else level for level in levels]
    return elapsed(coded.spread(pd.to_datetime(dates, utc=True).tz_localize(None).to_numpy(), "NaT"))
