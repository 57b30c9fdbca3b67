"""The tests by name. Each also takes `constraint=` and the keywords of `bayes_factor`.

A sample is a list, an array, a pandas or polars column, a `Summary` where that suffices, or a column's name in the
table `data`. Missing values are dropped, and counted.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ipjax import problems
from ipjax.core.problem import Problem
from ipjax.everyday import samples as read
from ipjax.everyday.family_comparison import compare_families  # noqa: F401
from ipjax.everyday.result import Comparison, VarianceComparison
from ipjax.everyday.samples import Samples, column
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import as_finite, is_traced
from ipjax.wording import Wording, literal


def _one(x: Any, data: Any) -> Samples:
    return read.separate([column(data, x)])


def _reworded(problem: Problem, old: str, new: str) -> Problem:
    return replace(problem, wording=Wording(*(text.replace(old, literal(new)) for text in problem.wording)))


def _names(x: Any, y: Any) -> tuple[str, str]:
    first, second = (sample if isinstance(sample, str) else getattr(sample, "name", None) for sample in (x, y))
    return (str(first), str(second)) if first and second and first != second else ("x", "y")


def _check_order(order: Sequence[Any] | None, by: Any) -> None:
    if order is not None and by is None:
        raise ValueError("order= chooses among the labels of by=, which is missing")


def _two_groups(x: Any, y: Any, data: Any, by: Any, order: Sequence[Any] | None) -> Samples:
    if by is None:
        return read.separate([column(data, x), column(data, y)], _names(x, y))
    return read.grouped(column(data, x), read.labelling(data, by), order, most=2)


def ttest(
    x: Any,
    y: Any = None,
    *,
    mu: Any = 0.0,
    paired: bool = False,
    alternative: str = "two-sided",
    equal_var: bool = True,
    data: Any = None,
    by: Any = None,
    subject: Any = None,
    order: Sequence[Any] | None = None,
    **keywords: Any,
) -> Comparison:
    """Test a normal mean, a mean of paired differences, or the difference of two means.

    Args:
        x, y: the samples. The difference is x minus y.
        mu: the mean, or the difference, under the null. A list or an array gives one test for each value.
        alternative: "two-sided", "greater" or "less"; for one sample or pairs, also "directional", which compares
            mean ≤ mu with mean > mu.
        equal_var: whether two independent samples are taken to have a common variance. If not, the test is
            two-sided, and its constraint is a `SpreadBox`.
        by: group labels that split x in two. The difference is the first label minus the second, in sorted order.
        order: the two labels to compare, first and second.
        subject: with `by` and `paired`, the labels that say which rows form a pair.
    """
    if isinstance(mu, tuple) and len(mu) == 2:
        raise ValueError(
            f"mu={mu} looks like an interval, but the null is one value; for one test of each, give mu={list(mu)}"
        )
    mu = as_finite(mu, "mu")
    if by is not None and y is not None:
        raise ValueError("give a second sample y or group labels by=, not both")
    if (subject is not None) != (paired and by is not None):
        raise ValueError(
            "pairing the rows of a long table takes paired, by and subject together; row order is not used"
        )
    _check_order(order, by)
    if not equal_var and (paired or (y is None and by is None)):
        raise ValueError("unequal variances need two independent samples; this test has only one variance")
    if not equal_var and alternative != "two-sided":
        raise ValueError(f"with unequal variances the test is two-sided, so alternative cannot be {alternative!r}")
    if y is None and by is None:
        if paired:
            raise ValueError("a paired test needs two samples; for differences that you have, leave out paired")
        return Comparison.of(problems.normal_mean(mu, alternative), _one(x, data), keywords)

    if paired:
        if by is None:
            pairs = read.differences(column(data, x), column(data, y), _names(x, y))
        else:
            pairs = read.matched(column(data, x), read.labelling(data, by), column(data, subject), order)
        problem = _reworded(problems.normal_mean(mu, alternative), "observations", "differences")
        return Comparison.of(
            _reworded(problem, "the mean", "the mean difference, {} minus {},".format(*pairs.labels)), pairs, keywords
        )

    problem = problems.two_sample_means(alternative) if equal_var else problems.unequal_variance_means()
    samples = _two_groups(x, y, data, by, order)
    if is_traced(mu) or np.any(mu):
        problem = replace(problem, shift=mu)
    relation = {"two-sided": "not", "greater": "above", "less": "below"}[alternative]
    wording = problem.wording._replace(null="{gap} is {value}", alternative=f"{{gap}} is {relation} {{value}}")
    problem = _reworded(
        replace(problem, wording=wording, value=mu), "{gap}", "the mean of {} minus that of {}".format(*samples.labels)
    )
    return Comparison.of(problem, samples, keywords, mu)


def anova(
    *groups: Any, data: Any = None, by: Any = None, order: Sequence[Any] | None = None, **keywords: Any
) -> Comparison:
    """One-way ANOVA with a common variance: are the group means equal?

    Give the groups one by one, or as a dict from labels to groups, or as one column with the labels in `by`.
    """
    _check_order(order, by)
    if by is not None:
        if len(groups) != 1:
            raise ValueError("with by=, give one column of values")
        samples = read.grouped(column(data, groups[0]), read.labelling(data, by), order, problems.MOST_GROUPS)
    elif len(groups) == 1 and isinstance(groups[0], Mapping):
        samples = read.separate([column(data, group) for group in groups[0].values()], list(groups[0]))
    elif len(groups) < 2:
        raise ValueError("ANOVA needs at least two groups: give them one by one, as in anova(*groups), or use by=")
    else:
        labels = [group if isinstance(group, str) else f"group {i + 1}" for i, group in enumerate(groups)]
        samples = read.separate([column(data, group) for group in groups], labels)
    return Comparison.of(problems.one_way_anova(len(samples.groups)), samples, keywords)


def variance_test(x: Any, sigma0: Any, *, data: Any = None, **keywords: Any) -> Comparison:
    """Is the standard deviation of normal data at most `sigma0`, or above it?"""
    return Comparison.of(problems.normal_variance(sigma0), _one(x, data), keywords)


def equal_variance_test(
    x: Any, y: Any = None, *, data: Any = None, by: Any = None, order: Sequence[Any] | None = None, **keywords: Any
) -> Comparison:
    """Do two normal samples have the same variance? Their means are free. `by` and `order` are as in `ttest`."""
    if (y is None) == (by is None):
        raise ValueError("this test needs two samples: give either a second sample y, or group labels by=")
    _check_order(order, by)
    return VarianceComparison.of(problems.equal_variances(), _two_groups(x, y, data, by, order), keywords)


def cauchy_test(x: Any, theta0: Any = 0.0, *, data: Any = None, **keywords: Any) -> Comparison:
    """Is the location `theta0`? The data are taken to be Cauchy, so outliers have little pull."""
    return Comparison.of(problems.cauchy_location(theta0), _one(x, data), keywords)


def exponential_test(x: Any, theta0: Any, *, data: Any = None, **keywords: Any) -> Comparison:
    """Is the mean of exponential data below `theta0`, or above it?"""
    return Comparison.of(problems.exponential_mean(theta0), _one(x, data), keywords)
