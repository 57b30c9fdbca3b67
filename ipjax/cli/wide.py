"""`--all-columns`: a test of each column, written as CSV whose labels stay text in a spreadsheet."""

import collections
import csv
import io
import math
import re
import warnings
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from ipjax.cli import output
from ipjax.cli.command import Columns, read_columns
from ipjax.everyday.result import Comparison
from ipjax.everyday.wide import Columns as NamedColumns
from ipjax.tables.table import FileColumn, Table

OPTIONS: dict[str, dict[str, Any]] = {
    "--all-columns": {
        "action": "store_true",
        "help": "test each column of numbers, and write a CSV table; --by with several --column does so for those",
    },
    "--effects": {"action": "store_true", "help": "add each column's effects and credible intervals to that table"},
}
_MOST_NAMED = 8
_LARGEST_LOG = 700  # of a Bayes factor that a spreadsheet can hold
_MONTH = "(jan|febr?)(uary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|oct(ober)?|(sept?|nov|dec)(ember)?"
# What a spreadsheet would run as a formula, or turn into a number, a date (the gene SEPT2), a truth value or an error.
_NOT_TEXT = re.compile(
    rf"[\t\r\n].*|\s*[-+=@'＝＋－＠].*|([\d\W]|{_MONTH}|(?<=\d)e|[ap]m)*\d([\d\W]|{_MONTH}|[ap]m)*|true|false|#.*",
    re.IGNORECASE | re.DOTALL,
)


def is_wanted(given: Namespace) -> bool:
    return "all_columns" in given and (given.all_columns or (given.by is not None and len(given.column or ()) > 1))


def check(given: Namespace) -> None:
    if not is_wanted(given):
        if "all_columns" in given and given.effects:
            raise ValueError("--effects belongs with --all-columns; a single test always shows its effects")
    elif given.all_columns and given.column:
        raise ValueError("give --all-columns or --column, not both")
    elif given.plot is not None or given.sweep is not None:
        raise ValueError("--plot and --sweep are for a single test; choose one column with --column")


def _is_measured(column: FileColumn) -> bool:
    """An empty column stays, so that the table says that it is empty."""
    return not column.sample() or (column.may_be_numbers() and not column.counts_rows())


def read_samples(
    table: Table, given: Namespace, most: int | None, *roles: str
) -> tuple[list[Any], dict[str, Any], Columns]:
    """As `read_columns`, but a table of many columns may stand in place of their names."""
    if not is_wanted(given):
        return read_columns(table, given, most, *roles)
    labelling = {role: table.resolve(name) for role in roles if (name := getattr(given, role)) is not None}
    if given.column:
        found = list({one.name: one for one in map(table.column, given.column)}.values())
    else:
        found = [one for one in table if one.name not in labelling.values() and _is_measured(one)]
    if not found:
        raise ValueError("--all-columns found no column of measurements; name those to test with --column")
    names = [column.name for column in found]
    if not set(names).isdisjoint(labelling.values()):
        raise ValueError(f"--column and --{' and --'.join(labelling)} must name different columns")
    others = collections.Counter(table.columns) - collections.Counter([*names, *labelling.values()])
    if given.all_columns and others:
        listing = ", ".join(map(repr, list(others)[:_MOST_NAMED])) + ", ..." * (len(others) > _MOST_NAMED)
        warnings.warn(f"left out the columns that hold no numbers, or only count the rows: {listing}", stacklevel=1)
    data = {name: table.column(name) for name in labelling.values()}
    return [NamedColumns(names, found)], {"data": data, **labelling}, {"columns": names, **labelling}


def as_text(label: str) -> str:
    """A spreadsheet keeps a cell that starts with an apostrophe as text."""
    return f"'{label}" if _NOT_TEXT.fullmatch(label) else label


def _rows(result: Comparison, with_effects: bool) -> list[dict[str, Any]]:
    numbers, log_bf10 = result.columns(), result.log_bf10
    fields = {name: numbers[name] for name in ("column", "n", "dropped")} | {"n": np.nan_to_num(result.n).astype(int)}
    fields["bf10"] = np.exp(np.where(abs(log_bf10) < _LARGEST_LOG, log_bf10, np.nan))
    fields |= {name: numbers[name] for name in ("log_bf10", "se", "prob_null", "reliable")}
    fields |= {name: np.where(result.fault, np.nan, numbers[name]) for name in result.constraint.columns()}
    fields |= result.effect_columns() if with_effects else {}
    fields["complaint"] = result.complaints_by_row()
    return [dict(zip(fields, row, strict=True)) for row in zip(*(one.tolist() for one in fields.values()), strict=True)]


def _as_csv(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return as_text(value)
        return "" if math.isnan(value) else value

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(cell, row) for row in [rows[0], *map(dict.values, rows)])
    return text.getvalue().removesuffix("\n")


def present(
    result: Comparison, columns: Columns, given: Namespace
) -> tuple[str | dict[str, Any], Callable[[str], None] | None]:
    if not is_wanted(given):
        return output.present(result, columns, given)
    rows = _rows(result, given.effects)
    about = columns | result.wording._asdict() | {"groups": list(result.labels), "estimator": result.estimator}
    return about | {"results": rows} if given.json else _as_csv(rows), None
