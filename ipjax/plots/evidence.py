"""The evidence against the sample size or the set, as log BF10, which cannot overflow."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ipjax import inference
from ipjax.core.constraint import Constraint
from ipjax.design import DesignAnalysis
from ipjax.everyday.accumulation import MOST_POINTS, accumulate, in_step
from ipjax.everyday.result import Comparison
from ipjax.plots.axes import (
    AS_TYPED,
    GUIDE,
    add_legend,
    evidence_scale,
    hypotheses,
    one_panel,
    require,
    set_title,
    two_panels,
)
from ipjax.quality import OutsideBoxWarning, UnreliableWarning
from ipjax.results import Result
from ipjax.sensitivity import Report, curves
from ipjax.wording import format_from_log

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOT_SE = 0.01
_LEAST_SLOPE = 0.25  # that the axis of the derivative shows
_ROBUSTNESS_POINTS = 32
_COSTLY_POINTS = 8
_FIXED_WORK = {"chains": 2048, "steps": 320}


def _band(ax: "Axes", x: np.ndarray, y: np.ndarray, se: np.ndarray, reliable: np.ndarray, marker: str = "") -> None:
    (line,) = ax.plot(x, y, marker=marker, label="estimate ± 2 standard errors")
    ax.fill_between(x, y - 2 * se, y + 2 * se, color=line.get_color(), alpha=0.25, linewidth=0)
    if (doubtful := ~reliable & np.isfinite(y)).any():
        ax.plot(x[doubtful], y[doubtful], "x", color="C3", label="unreliable")


def _mark(ax: "Axes", x: float, y: float, reliable: bool, label: str) -> None:
    ax.axvline(x, linestyle="--", **GUIDE)
    ax.plot([x], [y], "o" if reliable else "X", color="C1", label=label + ("" if reliable else " (unreliable)"))


def _b_label(constraint: Constraint) -> str:
    return f"{constraint.measure} b of the {constraint.name}"


def _log_scale(ax: "Axes", label: str) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    ax.set_xscale("log")
    ax.set_xlabel(label, **AS_TYPED)
    decades = np.ptp(np.log10(ax.get_xlim()))
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def _against(ax: "Axes", varied: str, sweep: Result, own: Result, name: str, threshold: float = 3.0) -> None:
    """The evidence against b or the floor."""
    _band(ax, getattr(sweep.constraint, varied), sweep.log_bf10, sweep.se, sweep.reliable)
    at = getattr(own.constraint, varied)
    _mark(ax, at, own.log_bf10, own.reliable, f"{name} = {at:.4g}: BF10 = {format_from_log(own.log_bf10)}")
    _log_scale(ax, _b_label(own.constraint) if varied == "b" else "floor under the spread of a training sample")
    evidence_scale(ax, threshold)
    set_title(ax, *hypotheses(own.wording))
    add_legend(ax)


def _is_costly(result: Comparison) -> bool:
    """Each point then needs long chains, so a plot fixes the work and marks what falls short."""
    return result.estimator == "bridge" and (result.problem.pair.relayed or result.problem.needs == "spread")


def _points(result: Comparison, usual: int) -> int:
    """Fewer where each runs its own chains."""
    return _COSTLY_POINTS if result.estimator == "bridge" else usual


@contextlib.contextmanager
def _repeating(result: Comparison, keywords: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The keywords for running a test again. It does not warn again, and the plot marks what is unreliable."""
    require(result, Comparison, "a test such as ipjax.ttest")
    result.require_single("this plot")
    with warnings.catch_warnings():
        for category in UnreliableWarning, OutsideBoxWarning:
            warnings.simplefilter("ignore", category)
        effort = _FIXED_WORK if _is_costly(result) else {"target_se": _PLOT_SE}
        yield {"key": result.key_data, **({} if keywords.keys() & {"chains", "target_se"} else effort), **keywords}


def sequential(result: Comparison, ax: "Axes | None" = None, **keywords: Any) -> "Axes":
    """The evidence from the first n observations, at up to 40 values of n; NaN where it is undefined.

    A table's rows arrive in their order. Groups given separately, or in a table sorted by group, arrive in step.

    Args:
        result: of one test, from raw data.
        ax: the matplotlib axes to draw on.
        keywords: those of `bayes_factor`.

    >>> ipjax.plots.sequential(ipjax.ttest([0.9, 1.7, -0.4, 2.2, 1.1, 0.3])).get_xlabel()
    'number of observations'
    """
    with _repeating(result, keywords) as keywords:
        path = accumulate(result, _points(result, MOST_POINTS), **keywords)
    ax, first = one_panel(ax), path.n[np.isfinite(path.log_bf10).argmax()]
    _band(ax, *path, marker=".")
    if first > 1:
        ax.axvspan(0, first - 0.5, color="0.93", zorder=0, label="undefined")
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    counted = "pairs" if result.paired else "observations" + ", taken from the groups in step" * in_step(result)
    ax.set(xlim=(0, 1.03 * path.n[-1]), xlabel=f"number of {counted}")
    ax.locator_params(axis="x", integer=True)
    evidence_scale(ax)
    set_title(ax, *hypotheses(result.wording))
    add_legend(ax)
    return ax


def robustness(
    result: Comparison,
    ax: "Axes | None" = None,
    *,
    vary: str | None = None,
    b_range: Any = None,
    floor_range: Any = None,
    **keywords: Any,
) -> "Axes":
    """The evidence against the size b of the result's set, with its own marked; a level line if there is no set.

    Args:
        result: of one test.
        ax: the matplotlib axes to draw on.
        vary: "b", or "floor" for the floor of a `SpreadBox`. By default "b", unless `floor_range` is given.
        b_range: (low, high), as in `sensitivity.report`.
        floor_range: (low, high). By default, from a tenth of the floor to ten times it.
        keywords: those of `bayes_factor`.

    >>> ipjax.plots.robustness(ipjax.ttest([0.9, 1.7, -0.4, 2.2, 1.1, 0.3]), b_range=(3, 300)).get_xlabel()
    'half-width b of the box'
    """
    vary = vary or ("b" if floor_range is None else "floor")
    if vary not in ("b", "floor") or (floor_range if vary == "b" else b_range) is not None:
        raise ValueError('this plot varies one number: vary="b" with b_range, or vary="floor" with floor_range')
    with _repeating(result, keywords) as keywords:
        if result.constraint.bounded or b_range is not None or vary == "floor":
            if vary == "b":
                bounds = curves.box_and_range(result.problem, result.data, b_range, result.constraint)[1]
            else:
                bounds = curves.floor_range_of(result.constraint, floor_range)
            points = _points(result, _ROBUSTNESS_POINTS)
            sets = result.constraint.with_values(**{vary: np.geomspace(bounds[0], bounds[1], points)})
            sweep, ax = inference.bayes_factor(result.problem, result.data, sets, **keywords), one_panel(ax)
            _against(ax, vary, sweep, result, f"{'chosen' if result.chosen_box else 'default'} {vary}")
            return ax
    ax = one_panel(ax)
    _band(ax, np.arange(2), np.full(2, result.log_bf10), np.full(2, result.se), np.full(2, result.reliable))
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    ax.set(xticks=[], xlabel="no box is used, so the evidence does not depend on one")
    evidence_scale(ax)
    set_title(ax, *hypotheses(result.wording))
    add_legend(ax)
    return ax


def sensitivity(report: Report, axes: "Sequence[Axes] | None" = None) -> "tuple[Axes, Axes]":
    """The Bayes factor against b with its error band and the default or chosen b, and its derivative beneath.

    Args:
        report: from `ipjax.sensitivity.report`.
        axes: the two matplotlib axes to draw on.

    >>> report = ipjax.sensitivity.report(ipjax.problems.normal_mean(0.0), [0.9, 1.7, -0.4, 2.2, 1.1, 0.3])
    >>> ipjax.plots.sensitivity(report)[1].get_ylabel()
    'd log BF10 / d log b'
    """
    require(report, Report, "ipjax.sensitivity.report")
    (top, bottom), sweep, own = two_panels(axes), report.sweep, report.at_default
    _against(top, "b", sweep, own, "b", report.threshold)
    _band(bottom, sweep.constraint.b, sweep.dlog_bf10_dlog_b, sweep.derivative_se, sweep.reliable)
    _mark(bottom, own.constraint.b, own.dlog_bf10_dlog_b, own.reliable, "b")
    bottom.axhline(0, **GUIDE)
    bottom.set_ylim(min(bottom.get_ylim()[0], -_LEAST_SLOPE), max(bottom.get_ylim()[1], _LEAST_SLOPE))
    bottom.set_ylabel("d log BF10 / d log b")
    _log_scale(bottom, _b_label(own.constraint))
    top.set_xlabel("")
    return top, bottom


def design(analysis: DesignAnalysis, axes: "Sequence[Axes] | None" = None) -> "tuple[Axes, Axes]":
    """The distribution of the Bayes factor at each sample size, and the chances of decisive and misleading evidence.

    Args:
        analysis: from `ipjax.design_analysis`.
        axes: the two matplotlib axes to draw on.

    >>> analysis = ipjax.design_analysis(ipjax.problems.normal_mean(0.0), effect=0.5, n=[20, 40])
    >>> ipjax.plots.design(analysis)[1].get_xlabel()
    'sample size n'
    """
    require(analysis, DesignAnalysis, "ipjax.design_analysis")
    (top, bottom), order = two_panels(axes), np.argsort(analysis.n)
    n, quantiles = analysis.n[order], analysis.quantiles()[order].T
    top.plot(n, quantiles[2], "o-", color="C0", label="median")
    top.vlines(n, quantiles[1], quantiles[3], color="C0", linewidth=7, alpha=0.4, label="middle 50% of studies")
    top.vlines(n, quantiles[0], quantiles[4], color="C0", linewidth=1, label="middle 90%")
    if (doubtful := ~analysis.reliable[order].all(-1)).any():
        top.plot(n[doubtful], quantiles[2, doubtful], "x", color="C3", markersize=10, label="some are unreliable")
    evidence_scale(top, analysis.threshold)
    truth = hypotheses(analysis.wording)[0 if analysis.null_is_true else 1]
    set_title(top, f"If the effect is {analysis.effect.tolist()}, so that the truth is", truth)
    for name, color in ("decisive", "C2"), ("misleading", "C3"):
        chance, se = getattr(analysis, name)[order], getattr(analysis, f"{name}_se")[order]
        bottom.errorbar(n, chance, 2 * se, marker=".", color=color, label=name)
    bottom.set(ylim=(-0.03, 1.03), xlabel="sample size n", ylabel=f"chance of a factor of {analysis.threshold:g}")
    add_legend(top, "upper right" if analysis.null_is_true else "upper left")  # "best" does not see the bars
    add_legend(bottom)
    return top, bottom
