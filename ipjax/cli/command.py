"""What a subcommand is, and the pieces that subcommands share."""

import contextlib
import re
from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

from ipjax.everyday import formulas
from ipjax.everyday.result import Comparison
from ipjax.tables import Table

Columns = dict[str, Any]  # the names analysed, as in the file, by the option that chose them
Runner = Callable[[Table, Namespace, dict[str, Any]], tuple[Any, Columns]]
# From a result to its text, or its fields for --json, and a function that saves its plots, if it has any.
Presenter = Callable[[Any, Columns, Namespace], tuple[str | dict[str, Any], Callable[[str], None] | None]]


class Command(NamedTuple):
    summary: str
    run: Runner  # given the table, the parsed arguments and the keywords of `bayes_factor`
    options: dict[str, dict[str, Any]]  # the keywords of `add_argument`, by flag
    examples: tuple[str, ...]
    default_box: bool = True
    takes_column: bool = True
    in_ball: bool = False  # --b is the size of a ball, which has no centre to choose
    present: Presenter | None = None  # for a result that is not one Bayes factor
    check: Callable[[Namespace], object] = lambda _: None  # raises ValueError for options that do not go together


def read_columns(
    table: Table, given: Namespace, most: int | None, *roles: str
) -> tuple[list[str], dict[str, Any], Columns]:
    """The names of the values, the keywords that hand the table to a test, and a record of the columns used."""
    labelling = {role: table.resolve(name) for role in roles if (name := getattr(given, role)) is not None}
    found = [table.column(name, besides=labelling.values()) for name in given.column or [None]]
    names, most = [column.name for column in found], 1 if "by" in labelling else most
    if most is not None and len(names) > most:
        raise ValueError(f"--column was given {len(names)} times, but here it can be given at most {most}")
    if len(set(names)) < len(names):
        raise ValueError("--column names the same column twice")
    if len({*names, *labelling.values()}) < len(names) + len(labelling):
        raise ValueError(f"--column and --{' and --'.join(labelling)} must name different columns")
    data = dict(zip(names, found, strict=True)) | {name: table.column(name) for name in labelling.values()}
    return names, {"data": data, **labelling}, {"columns": names, **labelling}


def names_in(formula: str) -> list[str]:
    """The words that may be columns: those in backticks, and others that are not functions."""
    return [quoted or word for quoted, word in re.findall(r"`([^`]*)`|([^\W\d][\w.]*+)(?!\()", formula)]


def formula_data(table: Table, texts: list[str]) -> tuple[dict[str, Any], Columns]:
    """The columns that some formulas use, under the names that they use, and a record of them."""
    words = [word for text in texts for word in names_in(text)]
    spelled = {name: name for name in table.columns}
    for word in words:
        with contextlib.suppress(ValueError):  # the formula's own message names a column that is missing
            if (name := table.resolve(word)) not in words:
                spelled[name] = word
    data = {name: table.column(name) for name in formulas.columns_used(texts, list(spelled.values()))}
    return data, {"columns": [column.name for column in data.values()]}


def weighted_data(
    table: Table, given: Namespace, texts: list[str], role: str = "weights"
) -> tuple[dict[str, Any], Columns]:
    """The keywords that hand a regression its data and its weights or trials, and a record of the columns."""
    data, columns = formula_data(table, texts)
    if getattr(given, role) is None:
        return {"data": data}, columns
    weights = table.column(getattr(given, role))
    name = next((name for name, column in data.items() if column is weights), weights.name)
    return {"data": data | {name: weights}, role: name}, columns | {role: weights.name}


def one_sample(test: Callable[..., Comparison], *settings: str) -> Runner:
    def run(table: Table, given: Namespace, keywords: dict[str, Any]) -> tuple[Comparison, Columns]:
        names, data, columns = read_columns(table, given, 1)
        return test(*names, **data, **{name: getattr(given, name) for name in settings}, **keywords), columns

    return run


def number(metavar: str, meaning: str, default: float | None = None) -> dict[str, Any]:
    text = meaning if default is None else f"{meaning} (default: {default:g})"
    return {"type": float, "metavar": metavar, "default": default, "required": default is None, "help": text}
