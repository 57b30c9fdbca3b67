"""The tests by name. Each also takes `constraint=` and the keywords of `bayes_factor`.

A sample is a list, an array, a pandas or polars column, a `Summary` where that suffices, or a column's name in the
table `data`. Missing values are dropped, and counted.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ipjax import problems
from ipjax.core.problem import Problem
from ipjax.everyday import samples as read
from ipjax.everyday import wide
from ipjax.everyday.means import IntervalComparison, MeanComparison
from ipjax.everyday.result import Comparison, VarianceComparison
from ipjax.everyday.samples import Samples, column
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import as_finite, as_real, is_traced
from ipjax.wording import Wording, literal

_DIFFERENCE = "the difference of the means"


def _one(x: Any, data: Any) -> Samples:
    return read.separate([column(data, x)])


def _reworded(problem: Problem, old: str, new: str) -> Problem:
    return replace(problem, wording=Wording(*(text.replace(old, literal(new)) for text in problem.wording)))


def _names(x: Any, y: Any) -> tuple[str, str]:
    """A frame's `name` would be one of its columns."""
    first, second = (
        one if isinstance(one, str) else None if hasattr(one, "columns") else getattr(one, "name", None)
        for one in (x, y)
    )
    return (str(first), str(second)) if first and second and first != second else ("x", "y")


def _check_order(order: Sequence[Any] | None, by: Any) -> None:
    if order is not None and by is None:
        raise ValueError("order= chooses among the labels of by=, which is missing")


def _two_groups(given: wide.Given, labels: tuple[str, str], order: Sequence[Any] | None) -> Samples:
    if given.by is None:
        return given.row_by_row(read.separate(given.samples, labels))
    return given.row_by_row(read.grouped(given.samples[0], given.by, order, most=2))


def _pairs(given: wide.Given, labels: tuple[str, str], order: Sequence[Any] | None) -> Samples:
    if given.by is None:
        return given.row_by_row(read.differences(given.samples[0], given.samples[1], labels))
    return given.row_by_row(read.matched(given.samples[0], given.by, given.subject, order))


def _check_interval(interval: Any, mu: Any, alternative: str, equal_var: bool) -> None:
    if isinstance(interval, str | Mapping | set) or not isinstance(interval, Collection) or len(interval) != 2:
        raise ValueError(f"interval must be a pair (low, high), not {interval!r}")
    if any(not is_traced(end) and np.isinf(as_real(end, "the interval's ends")).any() for end in interval):
        raise ValueError(
            'the interval must be finite; for a mean at most mu against above it, use alternative="directional"'
        )
    if is_traced(mu) or np.any(mu):
        raise ValueError("the null is either the value mu or the interval, not both; give the interval's own ends")
    if alternative != "two-sided":
        raise ValueError(f"with an interval, H1 lies on both sides of it, so alternative cannot be {alternative!r}")
    if not equal_var:
        raise ValueError("the test of an interval assumes a common variance; there is none for unequal variances")


def ttest(
    x: Any,
    y: Any = None,
    *,
    mu: Any = 0.0,
    interval: tuple[Any, Any] | None = None,
    paired: bool = False,
    alternative: str = "two-sided",
    equal_var: bool = True,
    data: Any = None,
    by: Any = None,
    subject: Any = None,
    order: Sequence[Any] | None = None,
    axis: int | None = None,
    **keywords: Any,
) -> MeanComparison:
    """Test a normal mean, a mean of paired differences, or the difference of two means.

    Args:
        x, y: the samples. The difference is x minus y. A data frame, a dict of columns or a list of names in `data`
            gives one test for each column, and two frames are matched by their columns' names.
        mu: the mean, or the difference, under the null. A list or an array gives one test for each value.
        interval: (low, high), to test equivalence instead: H0 is that the mean, or the difference, lies within it,
            and H1 that it lies outside. The ends are in the data's units.
        paired: whether x and y, or the two groups of `by`, are pairs.
        alternative: "two-sided", "greater" or "less"; for one sample or pairs, also "directional", which compares
            mean ≤ mu with mean > mu.
        equal_var: whether two independent samples are taken to have a common variance. If not, the test is
            two-sided, and its constraint is a `SpreadBox`.
        data: a pandas or polars frame, or a dict, in which the other arguments may name columns.
        by: group labels that split x in two. The difference is the first label minus the second, in sorted order.
        order: the two labels to compare, first and second.
        subject: with `by` and `paired`, the labels that say which rows form a pair.
        axis: of an array's observations; by default its last. With 1, each row of a pandas frame is tested.
        keywords: `constraint=` and those of `bayes_factor`.

    >>> y = [49, -67, 8, 16, 6, 23, 28, 41, 14, 29, 56, 24, 75, 60, -48]
    >>> print(f"{ipjax.ttest(y).bf10:.1f}")
    1.3
    >>> ipjax.ttest(pd.DataFrame({"height": y, "shifted": np.subtract(y, 21)})).bf10.round(1).tolist()
    [1.3, 0.2]
    """
    if isinstance(mu, tuple) and len(mu) == 2:
        raise ValueError(
            f"mu={mu} looks like an interval: give interval={mu} or, for one test of each value, mu={list(mu)}"
        )
    mu = as_finite(mu, "mu")
    if interval is not None:
        _check_interval(interval, mu, alternative, equal_var)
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
    if paired and y is None and by is None:
        raise ValueError("a paired test needs two samples; for differences that you have, leave out paired")

    given = wide.given([x] if y is None else [x, y], data, axis, by, subject, paired)
    kind = MeanComparison if interval is None else IntervalComparison
    if paired or (y is None and by is None):
        problem = (
            problems.normal_mean(mu, alternative) if interval is None else problems.normal_mean_interval(*interval)
        )
        if not paired:
            return kind.of(problem, given.row_by_row(read.separate(given.samples)), keywords)
        pairs, problem = _pairs(given, _names(x, y), order), _reworded(problem, "observations", "differences")
        subject = "the mean difference, {} minus {},".format(*pairs.labels)
        return kind.of(_reworded(problem, "the mean", subject), pairs, keywords)

    problem = _two_means(mu, alternative, equal_var) if interval is None else problems.two_sample_interval(*interval)
    samples = _two_groups(given, _names(x, y), order)
    problem = _reworded(problem, _DIFFERENCE, "the mean of {} minus that of {}".format(*samples.labels))
    return kind.of(problem, samples, keywords, problem.value)


def _two_means(mu: Any, alternative: str, equal_var: bool) -> Problem:
    problem = problems.two_sample_means(alternative) if equal_var else problems.unequal_variance_means()
    relation = {"two-sided": "not", "greater": "above", "less": "below"}[alternative]
    null, other = (f"{_DIFFERENCE} is {word}{{value}}" for word in ("", f"{relation} "))
    wording = problem.wording._replace(null=null, alternative=other)
    return replace(problem, wording=wording, value=mu, shift=mu if is_traced(mu) or np.any(mu) else None)


def anova(
    *groups: Any,
    data: Any = None,
    by: Any = None,
    order: Sequence[Any] | None = None,
    axis: int | None = None,
    **keywords: Any,
) -> MeanComparison:
    """One-way ANOVA with a common variance: are the group means equal?

    Args:
        groups: the samples one by one, or a dict from labels to samples; or, with `by`, the values. Data frames, or
            several names with `by`, give one test for each column.
        by: a group label for each value.
        order: the labels of the groups to compare; by default, all of them.
        data, axis, keywords: as in `ttest`.

    >>> result = ipjax.anova([4.2, 5.6, 5.2, 6.1], [4.8, 4.2, 4.4, 3.6], [6.3, 5.1, 5.5, 5.5])
    >>> result.labels, float(result.n)
    (('group 1', 'group 2', 'group 3'), 12.0)
    """
    _check_order(order, by)
    labels = [group if isinstance(group, str) else f"group {i + 1}" for i, group in enumerate(groups)]
    if by is not None:
        if len(groups) != 1 and not (groups and all(isinstance(group, str) for group in groups)):
            raise ValueError("with by=, give one column of values, or a table, or the names of several columns")
        given = wide.given(groups if len(groups) == 1 else [groups], data, axis, by)
        samples = read.grouped(given.samples[0], given.by, order, problems.MOST_GROUPS)
    else:
        if len(groups) == 1 and isinstance(groups[0], Mapping):
            labels, groups = list(groups[0]), tuple(groups[0].values())
        elif len(groups) < 2:
            raise ValueError("ANOVA needs at least two groups: give them one by one, as in anova(*groups), or use by=")
        given = wide.given(groups, data, axis)
        samples = read.separate(given.samples, labels)
    return MeanComparison.of(problems.one_way_anova(len(samples.groups)), given.row_by_row(samples), keywords)


def variance_test(x: Any, sigma0: Any, *, data: Any = None, **keywords: Any) -> Comparison:
    """Is the standard deviation of normal data at most `sigma0`, or above it?

    Args:
        x: the sample.
        sigma0: the boundary between the hypotheses.
        data, keywords: as in `ttest`.

    >>> bool(ipjax.variance_test(ipjax.Summary(15, 20.9, 37.7), sigma0=20).bf10 > 100)
    True
    """
    return Comparison.of(problems.normal_variance(sigma0), _one(x, data), keywords)


def equal_variance_test(
    x: Any, y: Any = None, *, data: Any = None, by: Any = None, order: Sequence[Any] | None = None, **keywords: Any
) -> Comparison:
    """Do two normal samples have the same variance? Their means are free.

    Args:
        x, y, data, by, order, keywords: as in `ttest`.

    >>> bool(ipjax.equal_variance_test(ipjax.Summary(30, 0, 1.0), ipjax.Summary(30, 0, 3.0), target_se=0.02).bf10 > 100)
    True
    """
    if (y is None) == (by is None):
        raise ValueError("this test needs two samples: give either a second sample y, or group labels by=")
    _check_order(order, by)
    given = wide.given([x] if y is None else [x, y], data, None, by)
    return VarianceComparison.of(problems.equal_variances(), _two_groups(given, _names(x, y), order), keywords)


def cauchy_test(x: Any, theta0: Any = 0.0, *, data: Any = None, **keywords: Any) -> Comparison:
    """Is the location `theta0`? The data are taken to be Cauchy, so outliers have little pull.

    Args:
        x: the observations; a `Summary` is not enough.
        theta0: the location under the null.
        data, keywords: as in `ttest`.

    >>> bool(ipjax.cauchy_test([1.9, 2.7, 1.4, 2.2, 2.1, -30.0, 2.6, 1.8]).bf10 > 10)
    True
    """
    return Comparison.of(problems.cauchy_location(theta0), _one(x, data), keywords)


def exponential_test(x: Any, theta0: Any, *, data: Any = None, **keywords: Any) -> Comparison:
    """Is the mean of exponential data below `theta0`, or above it?

    Args:
        x: the sample.
        theta0: the boundary between the hypotheses.
        data, keywords: as in `ttest`.

    >>> bool(ipjax.exponential_test([3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487], theta0=50).bf10 > 100)
    True
    """
    return Comparison.of(problems.exponential_mean(theta0), _one(x, data), keywords)
