"""The subcommand `families`."""

import functools
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from ipjax.cli import output
from ipjax.cli.command import Columns, Command, read_columns
from ipjax.everyday.family_comparison import FamilyTable, compare_families
from ipjax.tables import Table

_FAMILIES = (
    "for lifetimes: exponential, gamma, Weibull, log-normal, log-logistic; for counts: Poisson, geometric, "
    "negative-binomial; for values of either sign: normal, Laplace, Cauchy, logistic, Gumbel, log-exponential, "
    "t4 (any df)"
)


def _families(given: Namespace) -> list[str]:
    pair = [name for name in (given.null, given.alternative) if name is not None]
    if len(pair) != (0 if given.families else 2):
        raise ValueError("give both --null and --alternative, or in their place --families")
    families = pair or [name for names in given.families for name in names.split(",") if name.strip()]
    if len(families) > 2 and given.sweep is not None:
        raise ValueError("--sweep is for a pair of families, not a table")
    if given.censored is not None and given.event is not None:
        raise ValueError("give --censored or --event, not both: each is the other's opposite")
    return families


def _run(table: Table, given: Namespace, keywords: dict[str, Any]) -> tuple[Any, Columns]:
    names, data, columns = read_columns(table, given, 1, "censored", "event")
    return compare_families(names[0], _families(given), **data, **keywords), columns


def _save_plot(table: FamilyTable, name: str) -> None:
    from matplotlib.figure import Figure  # not pyplot, which would look for a display

    figure = Figure(figsize=(6.4, 1.2 + 0.45 * len(table.families)), layout="constrained")
    ax = figure.subplots()
    ax.bar_label(ax.barh(table.families[::-1], table.probability[::-1]), fmt="%.3g", padding=3)
    title = "Which family do the data follow?" + " (unreliable)" * (not table.reliable)
    ax.set(xlim=(0, 1.1), xlabel="posterior probability, at equal prior ones", title=title)
    figure.savefig(name)


def _present(found: Any, columns: Columns, given: Namespace) -> tuple[str | dict[str, Any], Callable[[str], None]]:
    if not isinstance(found, FamilyTable):
        return output.present(found, columns, given)
    return columns | found.to_dict() if given.json else repr(found), functools.partial(_save_plot, found)


COMMAND = Command(
    "compare two families of distributions, or rank several, for lifetimes, counts or values of either sign",
    _run,
    {
        "--null": {"metavar": "FAMILY", "help": _FAMILIES},
        "--alternative": {"metavar": "FAMILY", "help": "another family of the same kind"},
        "--families": {"nargs": "+", "metavar": "FAMILY", "help": "in place of those, several to rank in one table"},
        "--censored": {"metavar": "C", "help": "a column that is 1, true or yes where a value is right-censored"},
        "--event": {"metavar": "C", "help": "or one that is 1, true or yes where a value was observed in full"},
        "--floor": {"type": float, "metavar": "F", "help": "with --b, the least spread of a training sample"},
    },
    (
        "darwin.csv --null normal --alternative Laplace",
        "aircondit.csv --families exponential gamma Weibull log-normal",
        "trial.csv --column days --event died --null Weibull --alternative log-normal",
    ),
    default_box=False,
    present=_present,
    check=_families,
)
