"""The command line, parsed and checked before any data are read."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any, NoReturn

from ipjax.cli import wide
from ipjax.cli.command import Command
from ipjax.cli.commands import COMMANDS
from ipjax.constraints import Ball, Box, SpreadBox
from ipjax.core.constraint import Constraint
from ipjax.numerics.tracing import as_finite, whole_number
from ipjax.options import Options
from ipjax.sensitivity.reports import MOST_POINTS

_POINTS = 20
_SHARED: dict[str, dict[str, dict[str, Any]]] = {
    "output": {
        "--json": {"action": "store_true", "help": "print the result as JSON"},
        "--sentence": {"action": "store_true", "help": "also write the finding as a paper would report it"},
        "--plot": {"metavar": "FILE", "help": "save the plots, as .png, .pdf or .svg"},
    },
    "the set that holds the training samples, and the simulation": {
        "--shape": {"choices": ("box", "ball"), "help": "default: a box, or a ball for linear models"},
        "--b": {"type": float, "help": "a box's half-width or a ball's largest root mean square, in the data's units"},
        "--center": {
            "type": float,
            "metavar": "X",
            "help": "with --b, its centre (default: the null value or the mean)",
        },
        "--sweep": {
            "type": float,
            "nargs": "*",
            "metavar": "N",
            "help": f"LOW HIGH [POINTS]: also vary b over this range ({_POINTS} points), with derivatives; "
            "with no numbers, from near the data's reach to 20 times b",
        },
        "--seed": {"type": int, "metavar": "N", "help": "of the random numbers (default: 0)"},
        "--target-se": {"type": float, "metavar": "SE", "help": "a standard error of log BF10 that must be reached"},
    },
    "reading the table": {
        "--sheet": {"metavar": "NAME", "help": "the sheet of a workbook"},
        "--decimal": {"choices": (".", ","), "metavar": "MARK", "help": "a point or a comma (default: inferred)"},
        "--encoding": {"metavar": "NAME", "help": "such as cp1251 (default: UTF-8, UTF-16 or Windows-1252)"},
        "--header-line": {"type": int, "metavar": "N", "help": "the line of the column names, or 0 if there is none"},
        "--last-line": {"type": int, "metavar": "N", "help": "the line of the last observation (default: inferred)"},
    },
}


class UsageError(Exception):
    """The arguments are wrong, whatever the data."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **keywords)
        self._negative_number_matcher = re.compile(r"-\.?\d|-inf")  # older Pythons take -1e-3 for an option
        self.add_argument("--version", action="version", version=f"ipjax {metadata.version('ipjax')}")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def _examples(lines: list[str]) -> str:
    return "\n  ipjax ".join(["examples:", *lines])


def _with_interval_apart(argv: Sequence[str]) -> list[str]:
    """So that --interval also takes -1,1 and =-1,1, and the minus sign of a word processor."""
    words: list[str] = []
    for place, word in enumerate(argv):
        if word.startswith("--interval="):
            words += ["--interval", *_ends(word.removeprefix("--interval="))]
        elif words[-1:] == ["--interval"]:
            apart = re.match(r"[-−]?[.\d]", [*argv, ""][place + 1])  # then a comma in this word is no separator
            words += [word.replace("−", "-").removesuffix(",")] if apart else _ends(word)
        else:
            words.append(word.replace("−", "-") if words[-2:-1] == ["--interval"] else word)
    return words


def _ends(text: str) -> list[str]:
    return re.split(r"\s*,\s*|\s+", text.replace("−", "-").strip("()[] "))


def _add(parser: argparse.ArgumentParser, command: Command) -> None:
    parser.set_defaults(command=command)
    formats = "delimited text, a workbook, or an SPSS, Stata or Parquet file; - is standard input"
    parser.add_argument("file", metavar="FILE", help=formats)
    column = "the column of values (default: the only numeric one); repeat it for samples side by side"
    if command.takes_column:
        parser.add_argument("--column", action="append", metavar="C", help=column)
    for flag, keywords in command.options.items():
        parser.add_argument(flag, **keywords)
    for title, options in _SHARED.items():
        group = parser.add_argument_group(title)
        for flag, keywords in options.items():
            group.add_argument(flag, **keywords)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="ipjax",
        description="Bayes factors with integral priors. For a test's options, see ipjax TEST --help.",
        epilog=_examples([f"{name} {command.examples[0]}" for name, command in COMMANDS.items()]),
    )
    tests = parser.add_subparsers(required=True, metavar="TEST")
    for name, command in COMMANDS.items():
        about = command.summary[0].upper() + command.summary[1:] + "."
        examples = _examples([f"{name} {example}" for example in command.examples])
        _add(tests.add_parser(name, help=command.summary, description=about, epilog=examples), command)
    return parser


def _as_ball(box: Constraint) -> Ball:
    return Ball(box.b, box.center)


def _constraint(given: argparse.Namespace) -> Constraint | Callable[[Constraint], Constraint] | None:
    """A function stands for a set that is made from the test's default one."""
    if given.command.in_ball:
        if given.shape == "box":
            raise ValueError("this test holds its training samples in a ball, so it takes no --shape box")
        if given.center is not None:
            raise ValueError("this test's ball lies about the fit that both models share, so it takes no --center")
        return None if given.b is None else Ball(given.b, None)
    floor = getattr(given, "floor", None)
    needs_floor = getattr(given, "unequal_var", "floor" in given)
    if given.shape == "ball" and needs_floor:
        raise ValueError("this test needs a box with a floor, so it takes no --shape ball")
    if given.b is None:
        if given.center is not None or floor is not None:
            raise ValueError(f"{'--center' if floor is None else '--floor'} describes a box, so it needs --b")
        if given.sweep is not None and not given.command.default_box:
            raise ValueError("this test uses no box by default, so --sweep needs --b")
        if given.shape is not None and not given.command.default_box:
            raise ValueError("this test uses no box by default, so --shape needs --b")
        return _as_ball if given.shape == "ball" else None
    if needs_floor and floor is None:
        raise ValueError("this test needs --floor with --b: in a plain box a scale wanders toward zero")
    if floor is not None and not needs_floor:
        raise ValueError("--floor belongs with --unequal-var")
    if given.shape == "ball":
        return Ball(given.b, given.center)
    return Box(given.b, given.center) if floor is None else SpreadBox(given.b, floor, given.center)


def _sweep(given: argparse.Namespace) -> tuple[list[float] | None, int]:
    """The range of b, empty for the default one, and the number of points."""
    numbers = given.sweep
    if not numbers:
        return numbers, _POINTS
    as_finite(numbers, "--sweep", positive=True)
    if len(numbers) not in (2, 3) or numbers[0] >= numbers[1]:
        raise ValueError("--sweep takes LOW HIGH [POINTS], with LOW below HIGH")
    if numbers[0] <= (getattr(given, "floor", None) or 0):
        raise ValueError("--sweep must start above --floor")
    return numbers[:2], whole_number([*numbers, _POINTS][2], "the POINTS of --sweep", 2, MOST_POINTS)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments, with the subcommand as `command`, the box as `constraint`, and `sweep` apart from `points`."""
    given = _parser().parse_args(_with_interval_apart(sys.argv[1:] if argv is None else argv))
    try:
        given.command.check(given)
        given.constraint = _constraint(given)
        given.sweep, given.points = _sweep(given)
        Options(target_se=given.target_se).goal()
        wide.check(given)
        if getattr(given, "order", None) and given.by is None:
            raise ValueError("--order chooses among the labels of --by, which is missing")
        if (given.header_line or 0) < 0:
            raise ValueError("--header-line counts from 1, or is 0 if there is no header")
        if given.last_line is not None and given.last_line <= (given.header_line or 0):
            raise ValueError("--last-line counts from 1, and comes after the header")
    except ValueError as error:
        raise UsageError(str(error)) from None
    return given
