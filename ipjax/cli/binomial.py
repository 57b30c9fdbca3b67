"""The subcommand `glm`."""

from argparse import Namespace
from typing import Any

from ipjax.cli.command import Columns, Command, formula_data, weighted_data
from ipjax.everyday.binomial import glm
from ipjax.everyday.result import Comparison
from ipjax.numerics.links import LINKS
from ipjax.problems.binomial import NO_SET
from ipjax.tables import Table


def _run(table: Table, given: Namespace, keywords: dict[str, Any]) -> tuple[Comparison, Columns]:
    texts = [given.null, given.alternative]
    if given.trials is not None and given.trials.isdecimal() and given.trials not in table.columns:
        data, columns = formula_data(table, texts)
        arguments: dict[str, Any] = {"data": data, "trials": int(given.trials)}
    else:
        arguments, columns = weighted_data(table, given, texts, "trials")
    settings = {name: getattr(given, name) for name in ("family", "link", "success")}
    return glm(given.null, given.alternative, **arguments, **settings, **keywords), columns


def _check(given: Namespace) -> None:
    for name in "sweep", "b", "shape", "center":
        if getattr(given, name) is not None:
            raise ValueError(f"--{name} does not apply, as there is nothing to vary: {NO_SET}")


COMMAND = Command(
    "compare two binomial regressions, nested or not",
    _run,
    {
        "--null": {"required": True, "metavar": "FORMULA", "help": "such as 'y ~ x1', or 'cbind(yes, no) ~ x1'"},
        "--alternative": {"required": True, "metavar": "FORMULA", "help": "such as 'y ~ x1 + C(group)'"},
        "--family": {"choices": ("binomial",), "default": "binomial", "help": "of the response"},
        "--link": {"choices": tuple(LINKS), "default": "logit", "help": "default: logit"},
        "--trials": {"metavar": "N", "help": "a column of trials, or one number; the response counts the successes"},
        "--success": {"metavar": "LABEL", "help": "which of two labels is the success (default: the later, sorted)"},
    },
    (
        "birthwt.csv --null 'low ~ lwt' --alternative 'low ~ lwt + smoke'",
        "beetles.csv --null 'killed ~ 1' --alternative 'killed ~ dose' --trials n --link cloglog",
    ),
    takes_column=False,
    check=_check,
)
