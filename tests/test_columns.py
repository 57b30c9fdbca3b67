"""A column has one meaning, whatever holds it."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipjax import columns, numerals

NAN = np.nan
DAYS = [dt.date(2020, 1, 3), None, dt.date(2020, 1, 1), dt.date(2020, 3, 1)]
TEXT = [
    list,
    lambda values: np.array(values, object),
    pd.Series,
    lambda values: pd.Series(values, dtype=object),
    lambda values: pd.Series(values, dtype="string"),
    lambda values: pd.array(values, dtype="string"),
    pl.Series,
]


@pytest.mark.parametrize(
    "values",
    [
        [90_000, None, 3],
        (90_000, NAN, Decimal("3.0")),
        [90_000, "", 3],
        np.ma.masked_equal(np.array([90_000, 7, Decimal(3)], object), 7),
        {"a": 90_000, "b": None, "c": 3}.values(),
        [90_000, np.ma.masked, "3"],
        np.ma.masked_equal(np.array([90_000, 7, 3], np.int32), 7),
        pd.Series([90_000, None, 3], dtype="Int32"),
        pd.Series([90_000, None, 3], dtype="Sparse[float]"),
        pd.Series([Decimal(90_000), pd.NA, Decimal(3)]),
        pl.Series([90_000, None, 3], dtype=pl.Int32),
        pl.Series([Decimal(90_000), None, Decimal(3)]),
        ["90,000.0", "NA", "3"],
    ],
)
def test_numbers_of_every_type_are_float64(values):
    column = columns.interpret(values, "x")
    assert (column.kind, column.values.dtype, column.unit) == ("numbers", np.float64, None)
    np.testing.assert_array_equal(column.values**2, [8.1e9, NAN, 9])


@pytest.mark.parametrize("make", [*TEXT, pd.Categorical, lambda values: pl.Series(values, dtype=pl.Categorical)])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["3", "10", None, "1", "3"], ["3", "10", None, "1", "3"]),
        (["a ", "", "a", "None", None, " "], ["a", None, "a", "None", None, None]),
    ],
)
def test_text_stays_labels(make, values, expected):
    column = columns.interpret(make(values), "x")
    assert column.kind == "labels" and set(column.values.categories) == set(expected) - {None}
    assert [None if pd.isna(label) else label for label in column.values] == expected


@pytest.mark.parametrize("make", TEXT)
@pytest.mark.parametrize(
    ("values", "unit"),
    [(["15%", None, "-7.5 %"], "%"), (["$15.00", "", "($7.50)"], "$"), (["15 €", "NA", "−7,5 €"], "€")],
)
def test_percentages_and_money_are_numbers(make, values, unit):
    column = columns.interpret(make(values), "x")
    assert (column.kind, column.unit) == ("numbers", unit)
    np.testing.assert_array_equal(column.values, [15, NAN, -7.5])


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        np.array(DAYS, "M8[D]"),
        pd.Series(pd.to_datetime(DAYS)),
        pd.Series(pd.to_datetime(DAYS, utc=True)),
        pd.Series(pd.to_datetime(DAYS)).dt.to_period("D"),
        pl.Series(DAYS),
        ["2020-01-03", "", "2020-01-01", "2020-03-01"],
        ["03.01.2020", "NA", "01.01.2020", "01.03.2020"],
        ["3 Jan 2020", None, "Jan 1, 2020", "1-Mar-20"],
    ],
)
def test_a_date_is_time_elapsed(values):
    column = columns.interpret(values, "x")
    assert (column.kind, column.unit) == ("time", "days since 2020-01-01")
    np.testing.assert_array_equal(column.values, [2, NAN, 0, 60])


@pytest.mark.parametrize(
    ("values", "expected", "unit"),
    [
        (pd.to_timedelta([30, 180], "min"), [0.5, 3], "hours"),
        ([dt.time(6, 30), dt.time(18)], [6.5, 18], "hours since midnight"),
        (["6:30:00", "18:00:00"], [6.5, 18], "hours since midnight"),
        (["2020-01-01 08:00", "2020-01-01 08:05"], [0, 5], "minutes since 2020-01-01 08:00"),
        (["13/01/2020", "01/02/2020"], [0, 19], "days since 2020-01-13"),
        (["01/13/2020", "02/01/2020"], [0, 19], "days since 2020-01-13"),
    ],
)
def test_the_unit_of_time_is_stated(values, expected, unit):
    column = columns.interpret(values, "x")
    assert (column.values.tolist(), column.unit) == (expected, unit)


def test_labels_are_sorted_unless_a_categorical_orders_them():
    def levels(values):
        return list(columns.as_labels(values, "x").values.categories)

    assert levels(["10", "9", "b", "a"]) == ["9", "10", "a", "b"]
    assert list(map(str, levels(np.array([10, NAN, 9])))) == ["9", "10"]
    assert levels(pd.Categorical(["high", "low"], ["low", "unused", "high"])) == ["low", "high"]
    assert levels(pl.Series(["high", "low"], dtype=pl.Enum(["low", "unused", "high"]))) == ["low", "high"]
    assert list(columns.interpret(["b", "a"], "x").values.categories) == ["a", "b"]
    assert columns.interpret(pd.Categorical([1, 3, 9]), "x").kind == "labels"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1.5, 2.5, "2..5"], r"'2..5' at position 2"),
        ([1, 2, "two"], r"'two' at position 2 .* C\(x\)"),
        (["15%", "0.2"], "not in %"),
        (["$1", "€2"], r"not in \$"),
        (["1,234", "2,345"], "ambiguous"),
        (["01/02/2020", "03/04/2020"], "day or the month"),
        (["2020-01-01", "2020-02-30"], "not a date"),
        (pd.Series([1, np.inf], index=["a", "b"]), "infinite value at position 1 .* index is b"),
        (np.ones((2, 2)), "not one column"),
        ([[1, 2], [3, 4]], "not one column"),
    ],
)
def test_a_column_with_no_one_meaning_is_refused(values, cause):
    with pytest.raises(ValueError, match=cause):
        columns.interpret(values, "x")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=6),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
    st.sampled_from(["{}", "{}%", "${}", "{} €", "EUR {}"]),
)
def test_numbers_survive_every_way_of_writing_them(cents, marks, form):
    texts = [form.format(f"{value / 100:,.2f}".translate(str.maketrans(",.", marks))) for value in cents]
    assert numerals.read_numbers(texts).values.tolist() == [value / 100 for value in cents]


def test_durations_as_text_may_pass_a_day():
    column = columns.interpret(["0:30:00", "40:00:00"], "wait")
    assert (column.values.tolist(), column.unit) == ([0.5, 40], "hours")


def test_cells_that_hold_lists_are_named():
    with pytest.raises(ValueError, match="'tags' must hold one"):
        columns.interpret(pd.Series([[1], [2]]), "tags")
