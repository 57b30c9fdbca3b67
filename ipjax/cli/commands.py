"""The subcommands. To add one, write a function from a table to a result, and enter it in `COMMANDS`."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

from ipjax.cli import binomial, family_comparison, selection, wide
from ipjax.cli.command import Columns, Command, names_in, number, one_sample, read_columns, weighted_data
from ipjax.everyday import correlations, named, regression
from ipjax.everyday.result import Comparison
from ipjax.selection import Selection, select
from ipjax.tables import Table


def names_wanted(given: Namespace) -> list[str]:
    """What the arguments call columns, before the table is known."""
    names = [getattr(given, role, None) for role in ("by", "subject", "weights", "trials", "censored", "event")]
    names += getattr(given, "column", None) or ()
    for text in vars(given).values():
        if isinstance(text, str) and "~" in text and text != given.file:
            names += names_in(text)
    return [name for name in names if name]


def _ttest(table: Table, given: Namespace, keywords: dict[str, Any]) -> tuple[Comparison, Columns]:
    samples, data, columns = wide.read_samples(table, given, 2, "by", "subject")
    if (given.subject is not None) != (given.paired and given.by is not None):
        raise ValueError("pairing the rows of a long table takes --paired, --by and --subject together")
    if given.paired and given.by is None and len(samples) < 2:
        raise ValueError("--paired needs two samples: give --column twice, or --by with --subject")
    settings = {name: getattr(given, name) for name in ("mu", "interval", "paired", "alternative", "order")}
    settings["equal_var"] = not given.unequal_var
    x, y = [*samples, None][:2]
    return named.ttest(x, y, **data, **settings, **keywords), columns


def _anova(table: Table, given: Namespace, keywords: dict[str, Any]) -> tuple[Comparison, Columns]:
    if given.by is None and given.all_columns:
        raise ValueError("--all-columns tests each column, so it needs --by; for groups side by side, repeat --column")
    if given.by is None and len(given.column or ()) < 2:
        raise ValueError("ANOVA needs at least two groups: give --by, or --column once for each group")
    samples, data, columns = wide.read_samples(table, given, None, "by")
    return named.anova(*samples, **data, order=given.order, **keywords), columns


def _equal_variances(table: Table, given: Namespace, keywords: dict[str, Any]) -> tuple[Comparison, Columns]:
    if given.by is None and len(given.column or ()) < 2:
        raise ValueError("this test needs two samples: give --by, or --column twice")
    names, data, columns = read_columns(table, given, 2, "by")
    return named.equal_variance_test(
        names[0], names[1] if names[1:] else None, **data, order=given.order, **keywords
    ), columns


def _lm(table: Table, given: Namespace, keywords: dict[str, Any]) -> tuple[Comparison, Columns]:
    data, columns = weighted_data(table, given, [given.null, given.alternative])
    return regression.lm(given.null, given.alternative, **data, **keywords), columns


def _select(table: Table, given: Namespace, keywords: dict[str, Any]) -> tuple[Selection, Columns]:
    base = given.base if "~" in given.base else f"{given.formula.partition('~')[0]}~ {given.base}"
    data, columns = weighted_data(table, given, [given.formula, base])
    return select(given.formula, base=base, model_prior=given.model_prior, **data, **keywords), columns


def _correlation(table: Table, given: Namespace, keywords: dict[str, Any]) -> tuple[Comparison, Columns]:
    if given.column is None and len(table.columns) == 2:
        given.column = list(table.columns)
    if len(given.column or ()) < 2:
        raise ValueError("a correlation needs two variables: give --column twice")
    names, data, columns = read_columns(table, given, 2)
    return correlations.correlation(names[0], names[1], **data, **keywords), columns


class _OneFactor(Action):
    def __call__(self, parser: ArgumentParser, given: Namespace, value: Any, flag: str | None = None) -> None:
        if given.by is not None:
            parser.error("--by takes one column; for several factors use ipjax lm, with a formula such as 'y ~ a * b'")
        given.by = value


_BY = {"action": _OneFactor, "metavar": "G", "help": "the column of group labels"}
_WEIGHTS = {"metavar": "W", "help": "a column of weights; a row's variance is in inverse proportion"}

COMMANDS = {
    "ttest": Command(
        "test a normal mean, paired differences, or two means",
        _ttest,
        {
            "--by": _BY,
            "--mu": number("M", "the mean, or the difference, under the null", 0.0),
            "--interval": {
                "type": float,
                "nargs": 2,
                "metavar": ("LOW", "HIGH"),
                "help": "test equivalence: the null is that the mean, or the difference, lies within these ends",
            },
            "--alternative": {
                "choices": ("two-sided", "greater", "less", "directional"),
                "default": "two-sided",
                "help": "directional compares mean <= M with mean > M (default: two-sided)",
            },
            "--paired": {"action": "store_true", "help": "pair two columns by row, or two groups by --subject"},
            "--unequal-var": {
                "action": "store_true",
                "help": "let two groups differ in variance (default: a common one)",
            },
            "--floor": {
                "type": float,
                "metavar": "F",
                "help": "with --unequal-var and --b, the least spread in a group",
            },
            "--subject": {"metavar": "S", "help": "the column that says which rows form a pair"},
            "--order": {
                "nargs": 2,
                "metavar": ("FIRST", "SECOND"),
                "help": "the groups to compare, as FIRST minus SECOND (default: sorted)",
            },
            **wide.OPTIONS,
        },
        (
            "darwin.csv --mu 0 --plot darwin.png",
            "toothgrowth.csv --column len --by supp --alternative greater",
            "toothgrowth.csv --column len --by supp --unequal-var",
            "sleep.csv --column extra --by drug --paired --subject id --order 2 1",
            "trial.xlsx --column after --column before --paired --sweep 5 500",
            "darwin.csv --interval -10 10",
            "genes.csv --by group --all-columns --effects",
        ),
        present=wide.present,
    ),
    "anova": Command(
        "test whether several normal groups with a common variance have equal means",
        _anova,
        {
            "--by": _BY,
            "--order": {"nargs": "+", "metavar": "LABEL", "help": "the groups to compare (default: all)"},
            **wide.OPTIONS,
        },
        (
            "plantgrowth.csv --column weight --by group",
            "wide.csv --column low --column medium --column high --json",
            "genes.csv --by group --all-columns",
        ),
        present=wide.present,
    ),
    "lm": Command(
        "compare two normal linear models, nested or not",
        _lm,
        {
            "--null": {"required": True, "metavar": "FORMULA", "help": "such as 'y ~ x1'"},
            "--alternative": {"required": True, "metavar": "FORMULA", "help": "such as 'y ~ x1 + C(group)'"},
            "--weights": _WEIGHTS,
        },
        ("cement.csv --null 'y ~ x1 + x2' --alternative 'y ~ x1 + x4'",),
        takes_column=False,
        in_ball=True,
    ),
    "glm": binomial.COMMAND,
    "select": Command(
        "compare every subset of a linear model's terms; --target-se is of the inclusion probabilities",
        _select,
        {**selection.OPTIONS, "--weights": _WEIGHTS},
        ("uscrime.csv --formula 'y ~ .' --plot crime.png", "toothgrowth.csv --formula 'len ~ supp * C(dose)' --sweep"),
        takes_column=False,
        in_ball=True,
        present=selection.present,
    ),
    "correlation": Command(
        "test whether two variables are correlated; --b is in standard deviations",
        _correlation,
        {},
        ("airquality.csv --column Ozone --column Temp",),
        in_ball=True,
    ),
    "equal-variances": Command(
        "test whether two normal groups have the same variance",
        _equal_variances,
        {"--by": _BY, "--order": {"nargs": 2, "metavar": ("FIRST", "SECOND"), "help": "the groups to compare"}},
        ("toothgrowth.csv --column len --by supp",),
    ),
    "variance": Command(
        "test whether a normal standard deviation is at most SIGMA0, or above it",
        one_sample(named.variance_test, "sigma0"),
        {"--sigma0": number("SIGMA0", "the boundary between the hypotheses")},
        ("darwin.csv --sigma0 30",),
    ),
    "cauchy": Command(
        "test the location of heavy-tailed (Cauchy) data",
        one_sample(named.cauchy_test, "theta0"),
        {"--theta0": number("THETA0", "the location under the null", 0.0)},
        ("newcomb.csv --theta0 33.02",),
    ),
    "exponential": Command(
        "test whether an exponential mean is below THETA0, or above it",
        one_sample(named.exponential_test, "theta0"),
        {"--theta0": number("THETA0", "the boundary between the hypotheses")},
        ("aircondit.csv --theta0 100",),
        default_box=False,
    ),
    "families": family_comparison.COMMAND,
}
