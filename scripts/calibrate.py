#!/usr/bin/env python3
"""Check that standard errors are honest, and that evidence against a true null is rare. Prints Markdown tables.

Problems with an exact Bayes factor have no Monte Carlo error, so they appear only with a constraint.
"""

import argparse
import json
import math
import pathlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import density_models
import numpy as np
import plain_regressions
from scipy import stats

import ipjax
from ipjax import Ball, Box, Region, problems

SPREAD_OVER_SE = 0.8, 1.25  # 4 standard errors to each side, for 200 keys
LARGEST_Z = 4
MOST_UNRELIABLE = 0.01
THRESHOLDS = 3, 10, 100
NULL_FALSE_ALARM = 1e-3  # a rate misses if one of 1 / k would reach it this seldom
NULL_TARGET_SE = 0.015
REFERENCES = pathlib.Path(__file__).parents[1] / "tests" / "reference_cases.json"

FAMILY_REFERENCES = REFERENCES.with_name("family_cases.json")


class Reference(NamedTuple):
    """A value found without ipjax, and its own error."""

    value: float
    error: float


class Case(NamedTuple):
    """It has a line in the table of values, of derivatives in log b, or both, as it has references."""

    label: str
    problem: Any
    data: Any
    constraint: Any
    value: Reference | None
    slope: Reference | None = None
    target_se: float | None = None  # None is the default effort
    estimator: str = "auto"


class NullCase(NamedTuple):
    label: str
    problem: Any
    sizes: tuple[int, ...]  # of each group
    draw: str = "standard_normal"  # a method of NumPy's generator
    per_key: int = 10  # data sets to simulate, for each of --keys


def as_data(spec: Any) -> Any:
    if isinstance(spec, dict):
        return ipjax.Summary(**spec)
    return [as_data(group) for group in spec] if isinstance(spec[0], dict | list) else np.array(spec)


def stored(label: str, name: str, **changes: Any) -> Case:
    """One of the tests' reference cases."""
    case = next(case for case in json.loads(REFERENCES.read_text()) if case["name"] == name)
    problem, box = getattr(problems, case["problem"])(**case["args"]), case["box"] and Box(**case["box"])
    value = Reference(case["log_bf10"], math.hypot(case["error"], 1e-6 * case["log_bf10"]))
    slope = Reference(case["dlog_bf10_dlog_b"], case["derivative_error"]) if "derivative_error" in case else None
    return Case(label, problem, as_data(case["data"]), box, value, slope)._replace(**changes)


def in_shape(label: str, name: str, constraint: Any, value: float, slope: float, target_se: float) -> Case:
    """The data of a reference case in another set. The values come from long plain chains."""
    references = {"value": Reference(value, 0.001), "slope": Reference(slope, 0.003)}
    return stored(label, name, constraint=constraint, target_se=target_se, **references)


def diamond(b: float) -> Region:
    return Region(lambda z: abs(z).sum() <= 1, b, 0.0)


def binomial(name: str, case: tuple, link: str = "logit") -> Case:
    problem, value = problems.binomial_models(*case[:2], link=link), Reference(*plain_regressions.REFERENCES[name])
    return Case(f"binomial: {name}", problem, case[2], None, value, target_se=0.01)


def proportions(label: str, successes: list[int], trials: list[int]) -> Case:
    """A constant against one factor, by simulation. The tests hold the closed form to an independent sum."""
    problem = problems.binomial_models(np.ones(len(trials)), np.eye(len(trials)), trials)
    value = Reference(float(ipjax.proportion_test(successes, trials).log_bf10), 0)
    return Case(f"binomial: {label}", problem, np.array(successes), None, value, target_se=0.01)


THREE_GROUPS = [ipjax.Summary(10, mean, sd) for mean, sd in [(-0.04, 0.58), (-0.41, 0.79), (0.45, 0.44)]]
TWO_GROUPS = [np.array([-0.6, 0.1, 0.5]), np.array([-0.9, 2.4, 0.8, 1.7])]

CASES: list[Case | NullCase] = [
    stored("normal mean: Darwin", "darwin"),
    stored("normal mean: Darwin, box off the null", "darwin, box off the null", target_se=0.005),
    stored("normal mean: box 10,000 sd wide", "box 10,000 sd wide", target_se=0.005),
    stored("normal mean: three points far from the null", "three points far from the null", target_se=0.005),
    stored("variance: n = 10, b = 2 s", "variance, b=2s", target_se=0.01),
    stored("variance: s a tenth of the boundary", "variance, s a tenth of sigma0", target_se=0.01),
    stored("Cauchy: Darwin, b = 100", "darwin, Cauchy, b=100", target_se=0.01),
    stored("Cauchy: Newcomb, with outliers and ties", "newcomb, Cauchy", target_se=0.01),
    stored("ANOVA: plant growth", "plantgrowth", target_se=0.01),
    stored("ANOVA: 6 groups, 30 sd apart", "6 groups, 30 sd apart", target_se=0.01),
    stored("exponential: air conditioners", "aircondit", target_se=0.005),
    stored("exponential: n = 5,000", "exponential, n=5000, mean 3", target_se=0.005),
    in_shape("Ball: Darwin, b = 200", "darwin", Ball(200.0), 0.2412, 0.0746, 0.005),
    in_shape("Ball: three groups", "plantgrowth", Ball(2.0, 0.0), 0.6526, 0.2213, 0.01)._replace(data=THREE_GROUPS),
    in_shape("Region: Darwin in a diamond", "darwin", diamond(200.0), 0.1738, 0.1019, 0.005),
    stored("Region: Cauchy, Darwin, the whole box", "darwin, Cauchy, b=100", target_se=0.01)._replace(
        constraint=Region(lambda z: (abs(z) <= 1).all(), 100.0)
    ),
    # This box is wide enough for the exact value to be the reference, to within 1e-4.
    stored(
        "location pair: the chain, b = 10",
        "normal_vs_laplace_location n=12",
        constraint=Box(10.0),
        estimator="bridge",
        target_se=0.01,
    ),
    Case(
        "interval: Darwin, within 10",
        problems.normal_mean_interval(-10, 10),
        ipjax.Summary(15, 20.933, 37.744),
        Box(200.0),
        Reference(-0.0264, 0.001),
        target_se=0.01,
    ),
    # These two references come from tests/plain_chains.py, with 5e7 and 1e7 transitions.
    Case(
        "two groups: equal variances",
        problems.equal_variances(),
        TWO_GROUPS,
        Box(3.0, 0.5),
        Reference(-0.4838, 0.0017),
        target_se=0.01,
    ),
    Case(
        "two groups: means, with unequal variances",
        problems.unequal_variance_means(),
        TWO_GROUPS,
        ipjax.SpreadBox(3.0, 0.2, 0.5),
        Reference(-0.4734, 0.0024),
        target_se=0.015,
    ),
    # These two references come from density_references.py.
    Case(
        "own densities: gamma against log-normal",
        density_models.gamma_against_log_normal(),
        density_models.HOURS,
        None,
        Reference(-0.3337, 0.0019),
    ),
    Case(
        "own densities: Poisson against negative binomial",
        density_models.poisson_against_negative_binomial(),
        density_models.COUNTS,
        None,
        Reference(4.3149, 0.0001),
    ),
    *(binomial(f"not nested, {link}", plain_regressions.NOT_NESTED, link) for link in plain_regressions.LINKS),
    binomial("separated", plain_regressions.SEPARATED),
    binomial("a rare level", plain_regressions.RARE_LEVEL),
    proportions("5 groups, one of 2 trials in 2,000", [210, 160, 150, 101, 2], [700, 500, 500, 298, 2]),
    proportions("5 groups, separated", [0, 0, 40, 0, 25], [30, 10, 40, 55, 25]),
    *(NullCase("normal mean", problems.normal_mean(0.0), (n,), per_key=100) for n in (2, 3, 5, 10, 30, 100)),
    *(
        NullCase(f"families: {null}, against {other}", problems.family_pair(null, other), (n,), draw, 5)
        for null, other, draw, sizes in [
            ("exponential", "gamma", "exponential", (3, 30)),
            ("Poisson", "negative binomial", "poisson", (10, 100)),
        ]
        for n in sizes
    ),
    *(NullCase("Cauchy", problems.cauchy_location(0.0), (n,), "standard_cauchy", 5) for n in (2, 3, 5, 15)),
    *(NullCase("ANOVA", problems.one_way_anova(2), sizes) for sizes in [(1, 2), (2, 2), (10, 10)]),
    *(NullCase("ANOVA", problems.one_way_anova(3), sizes, per_key=3) for sizes in [(1, 1, 2), (2, 2, 2), (10, 10, 10)]),
]

Line = tuple[list[str], bool]  # its cells, and whether it holds


def calibration(case: Case, reference: Reference, runs: list[tuple[float, float, bool]]) -> Line:
    values, errors, reliable = np.array(runs, float).T
    spread, bias = values.std(ddof=1), values.mean() - reference.value
    ratio, bias_se = spread / errors.mean(), math.hypot(spread / len(values) ** 0.5, reference.error)
    honest = SPREAD_OVER_SE[0] <= ratio <= SPREAD_OVER_SE[1] and abs(bias) <= LARGEST_Z * bias_se
    cells = [case.label, str(case.target_se or "default"), f"{reference.value:.4f}", f"{errors.mean():.2g}"]
    cells += [f"{ratio:.2f}", f"{bias:+.4f} ± {bias_se:.4f}", f"{reliable.sum():.0f} of {len(runs)}"]
    return cells, bool(honest and 1 - reliable.mean() <= MOST_UNRELIABLE + 1e-12)


def over_keys(call: Callable[..., Any], case: Case, keys: int) -> Iterator[Any]:
    for key in range(1, keys + 1):
        yield call(
            case.problem, case.data, case.constraint, key=key, target_se=case.target_se, estimator=case.estimator
        )


def value_line(case: Any, keys: int) -> Line:
    results = over_keys(ipjax.bayes_factor, case, keys)
    return calibration(case, case.value, [(each.log_bf10, each.se, each.reliable) for each in results])


def slope_line(case: Any, keys: int) -> Line:
    results = over_keys(ipjax.sensitivity.derivative, case, keys)
    runs = [(each.dlog_bf10_dlog_b, each.derivative_se, each.reliable) for each in results]
    return calibration(case, case.slope, runs)


def null_line(case: Any, keys: int) -> Line:
    count, draw = case.per_key * keys, getattr(np.random.default_rng(case.sizes), case.draw)
    groups = [draw(size=(count, size)) for size in case.sizes]
    result = ipjax.bayes_factor(case.problem, groups if len(groups) > 1 else groups[0], target_se=NULL_TARGET_SE)
    # A Bayes factor that could not be computed counts against the bound.
    beyond = [int((~(result.log_bf10 <= math.log(k))).sum()) for k in THRESHOLDS]
    rare = all(stats.binom.sf(m - 1, count, 1 / k) > NULL_FALSE_ALARM for m, k in zip(beyond, THRESHOLDS, strict=True))
    cells = [case.label, ", ".join(map(str, case.sizes)), *(f"{m / count:.4f}" for m in beyond)]
    return [*cells, f"{result.reliable.sum():,} of {count:,}"], rare and 1 - result.reliable.mean() <= MOST_UNRELIABLE


class FamilyCase(NamedTuple):
    """A data set, with a reference for each pair of families. They are solved, so no key changes them."""

    label: str
    pairs: list[dict[str, Any]]


def family_cases() -> list[FamilyCase]:
    pairs = json.loads(FAMILY_REFERENCES.read_text())
    labels = dict.fromkeys(pair["label"] for pair in pairs)
    return [FamilyCase(f"families: {label}", [pair for pair in pairs if pair["label"] == label]) for label in labels]


def family_line(case: Any, keys: int) -> Line:
    rows = []
    for pair in case.pairs:
        found = ipjax.compare_families(pair["data"], pair["families"], censored=pair["censored"])
        gap = abs(found.log_bf10 - pair["log_bf10"])
        rows.append((found.se, gap, gap / math.hypot(found.se, pair["error"]), found.reliable))
    se, gaps, z, reliable = np.array(rows).T
    cells = [case.label, f"{se.max():.2g}", f"{gaps.max():.2g}", f"{z.max():.2f}", f"{reliable.sum():.0f} of {len(z)}"]
    return cells, bool(z.max() <= LARGEST_Z and reliable.all())


class Table(NamedTuple):
    name: str
    title: str
    columns: list[str]
    line: Callable[[Any, int], Line]
    cases: list[Any]


def tables() -> list[Table]:
    columns = ["Case", "Target se", "Reference", "Mean se", "Spread / se", "Bias", "Reliable"]
    null_columns = ["Test", "n", *(f"P(BF10 > {k})" for k in THRESHOLDS), "Reliable"]
    family_columns = ["Data", "Largest se", "Largest difference", "Largest in joint errors", "Reliable"]
    null_title = f"Under the null, with the default box (target se {NULL_TARGET_SE})"
    cases = [case for case in CASES if isinstance(case, Case)]
    return [
        Table("value", "log BF10", columns, value_line, [case for case in cases if case.value]),
        Table("derivative", "d log BF10 / d log b", columns, slope_line, [case for case in cases if case.slope]),
        Table("quadrature", "Every pair of families", family_columns, family_line, family_cases()),
        Table("null", null_title, null_columns, null_line, [case for case in CASES if isinstance(case, NullCase)]),
    ]


def print_line(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=200, help="the limits on the spread are meant for 200 or more")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="WORD",
        help="keep the lines that match every word: a table (value, derivative, quadrature, null) or a part of a label",
    )
    options = parser.parse_args()
    if options.keys < 2:
        parser.error("--keys must be at least 2")
    warnings.simplefilter("ignore", ipjax.UnreliableWarning)  # they are counted instead
    names, verdicts = {table.name for table in tables()}, []

    def wanted(table: Table, case: Any) -> bool:
        return all(word == table.name if word in names else word.lower() in case.label.lower() for word in options.only)

    for table in tables():
        if cases := [case for case in table.cases if wanted(table, case)]:
            print(f"### {table.title}\n")
            print_line([*table.columns, "Holds"])
            print_line(["---"] * (len(table.columns) + 1))
            for case in cases:
                cells, holds = table.line(case, options.keys)
                print_line([*cells, "yes" if holds else "**NO**"])
                verdicts.append(holds)
            print()
    if not verdicts:
        parser.error(f"no case matches {' '.join(options.only)}")
    print(f"{sum(verdicts)} of {len(verdicts)} hold.")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
