"""Plots of results. Each draws on the matplotlib axes given, or on a new figure, and returns the axes.

Evidence is drawn as log BF10, which cannot overflow, with a scale of Bayes factors on the right.
"""

import contextlib
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ipjax import inference
from ipjax.core.constraint import Constraint
from ipjax.design import DesignAnalysis
from ipjax.everyday.accumulation import accumulate, in_step
from ipjax.everyday.densities import densities
from ipjax.everyday.result import Comparison
from ipjax.quality import OutsideBoxWarning, UnreliableWarning
from ipjax.results import Result
from ipjax.selection.plots import best_models, inclusion
from ipjax.sensitivity import Report, curves
from ipjax.wording import Wording, format_from_log

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["best_models", "design", "inclusion", "prior_posterior", "robustness", "sensitivity", "sequential"]

_PLOT_SE = 0.01
_ROBUSTNESS_POINTS = 32
_COSTLY_POINTS = 8
_FIXED_WORK = {"chains": 2048, "steps": 320}
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # for text that may hold a user's labels
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 1}


def _one(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _two(axes: "Sequence[Axes] | None") -> "tuple[Axes, Axes]":
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(2, sharex=True, figsize=(6.4, 6.4), height_ratios=(3, 2), layout="constrained")[1]
    if np.shape(axes) != (2,):  # type: ignore[arg-type]
        raise ValueError("this plot has two panels, so axes must be a pair of matplotlib axes")
    return axes[0], axes[1]


def _check(given: Any, kind: type, source: str) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"this plot takes the result of {source}, not a {type(given).__name__}")


def _title(ax: "Axes", *lines: str) -> None:
    ax.set_title("\n".join(textwrap.fill(line, 60) for line in lines), loc="left", fontsize="medium", **_AS_TYPED)


def _hypotheses(wording: Wording) -> tuple[str, str]:
    return f"H0: {wording.null}", f"H1: {wording.alternative}"


def _legend(ax: "Axes") -> None:
    count = len(ax.get_legend_handles_labels()[0])
    for text in ax.legend(
        fontsize="small" if count < 10 else "xx-small", ncols=1 + (count > 4) + count // 20
    ).get_texts():
        text.set(**_AS_TYPED)


def _round_factors(low: float, high: float) -> np.ndarray:
    """The logs of round Bayes factors between two logs."""
    from matplotlib.ticker import MaxNLocator

    first, last = low / math.log(10), high / math.log(10)
    if last - first > 4:
        return np.asarray(MaxNLocator(6, integer=True).tick_values(first, last)) * math.log(10)
    if last - first > 1.2:
        return (np.arange(math.floor(first), last + 1)[:, None] * math.log(10) + np.log([1, 3])).ravel()
    decade = math.floor(first)
    mantissas = np.asarray(MaxNLocator(5).tick_values(10 ** (first - decade), 10 ** (last - decade)))
    return decade * math.log(10) + np.log(mantissas[mantissas > 0])


def _factor_label(log_bf10: float) -> str:
    mantissa, e, exponent = format_from_log(log_bf10).partition("e")
    return f"{float(mantissa):g}{e}{exponent}"


def _evidence_scale(ax: "Axes", threshold: float = 3.0) -> None:
    """Call it last: the guides at 1 and at the thresholds must not stretch the limits."""
    low, high = ax.get_ylim()
    for level, style in (0, "-"), (math.log(threshold), ":"), (-math.log(threshold), ":"):
        ax.axhline(level, linestyle=style, **_GUIDE)
    ax.set(ylim=(low, high), ylabel="log BF10 (natural log)")
    ax.ticklabel_format(axis="y", useOffset=False)
    ticks, right = _round_factors(*sorted((low, high))), ax.secondary_yaxis("right")
    right.set_ticks(ticks, [_factor_label(tick) for tick in ticks])
    right.set_ylabel("BF10")


def _band(ax: "Axes", x: np.ndarray, y: np.ndarray, se: np.ndarray, reliable: np.ndarray, marker: str = "") -> None:
    (line,) = ax.plot(x, y, marker=marker, label="estimate ± 2 standard errors")
    ax.fill_between(x, y - 2 * se, y + 2 * se, color=line.get_color(), alpha=0.25, linewidth=0)
    if (doubtful := ~reliable & np.isfinite(y)).any():
        ax.plot(x[doubtful], y[doubtful], "x", color="C3", label="unreliable")


def _mark(ax: "Axes", x: float, y: float, reliable: bool, label: str) -> None:
    ax.axvline(x, linestyle="--", **_GUIDE)
    ax.plot([x], [y], "o" if reliable else "X", color="C1", label=label + ("" if reliable else " (unreliable)"))


def _b_label(constraint: Constraint) -> str:
    return f"{constraint.measure} b of the {constraint.name}"


def _log_scale(ax: "Axes", label: str) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    ax.set_xscale("log")
    ax.set_xlabel(label, **_AS_TYPED)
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
    _evidence_scale(ax, threshold)
    _title(ax, *_hypotheses(own.wording))
    _legend(ax)


def _is_costly(result: Comparison) -> bool:
    """Each point then needs its own long chains, so a plot fixes the work and marks what falls short."""
    return result.estimator == "bridge" and (result.problem.pair.relayed or result.problem.needs == "spread")


@contextlib.contextmanager
def _repeating(result: Comparison, keywords: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The keywords for running a test again. It does not warn again, and the plot marks what is unreliable."""
    _check(result, Comparison, "a test such as ipjax.ttest")
    result.require_single("this plot")
    with warnings.catch_warnings():
        for category in UnreliableWarning, OutsideBoxWarning:
            warnings.simplefilter("ignore", category)
        effort = _FIXED_WORK if _is_costly(result) else {"target_se": _PLOT_SE}
        yield {"key": result.key_data, **({} if keywords.keys() & {"chains", "target_se"} else effort), **keywords}


def prior_posterior(result: Comparison, ax: "Axes | None" = None, *, parameter: str | None = None) -> "Axes":
    """The effect's integral prior and posterior under the alternative, with the 95% credible interval shaded.

    ANOVA shows each group's mean, two families the alternative's location, and a linear model the first coefficient
    that the null lacks. `parameter` names another of the alternative's parameters, such as "sigma" or "scale".
    """
    _check(result, Comparison, "a test such as ipjax.ttest")
    found, ax = densities(result, parameter), _one(ax)
    several = len(found.posteriors) > 1
    for name, (x, density) in found.posteriors.items():
        (line,) = ax.plot(x, density, label=name if several else "posterior, with its 95% interval")
        inside = np.linspace(found.intervals[name].low, found.intervals[name].high, 100)
        ax.fill_between(inside, np.interp(inside, x, density), color=line.get_color(), alpha=0.2, linewidth=0)
    if found.prior is None:
        ax.plot([], [], " ", label="the prior is improper, and is not drawn")
    else:
        ax.plot(*found.prior, "k--", linewidth=1.2, label="integral prior" + " of each" * several)
    if found.null_value is not None:
        beyond = "" if found.window[0] <= found.null_value <= found.window[1] else " (off the scale)"
        ax.axvline(found.null_value, label=f"null value {found.null_value:.15g}{beyond}", **_GUIDE)
    ax.set(xlim=found.window, ylim=(0, (1.4 if several else 1.25) * ax.get_ylim()[1]), ylabel="density under H1")
    ax.set_xlabel("group mean (95% intervals shaded)" if several else next(iter(found.posteriors)), **_AS_TYPED)
    evidence = f"BF10 = {format_from_log(result.log_bf10)}" + ("" if result.reliable else " (unreliable)")
    _title(ax, _hypotheses(result.wording)[1], evidence)
    _legend(ax)
    return ax


def sequential(result: Comparison, ax: "Axes | None" = None, **keywords: Any) -> "Axes":
    """The evidence from the first n observations, at up to 40 values of n; NaN where it is undefined.

    A table's rows arrive in their order. Groups given separately, or in a table sorted by group, arrive in step.
    The keywords are those of `bayes_factor`.
    """
    with _repeating(result, keywords) as keywords:
        path = accumulate(result, **keywords)
    ax, first = _one(ax), path.n[np.isfinite(path.log_bf10).argmax()]
    _band(ax, *path, marker=".")
    if first > 1:
        ax.axvspan(0, first - 0.5, color="0.93", zorder=0, label="undefined")
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    counted = "pairs" if result.paired else "observations" + ", taken from the groups in step" * in_step(result)
    ax.set(xlim=(0, 1.03 * path.n[-1]), xlabel=f"number of {counted}")
    ax.locator_params(axis="x", integer=True)
    _evidence_scale(ax)
    _title(ax, *_hypotheses(result.wording))
    _legend(ax)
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
        vary: "b", or "floor" for the floor of a `SpreadBox`. By default "b", unless `floor_range` is given.
        b_range: (low, high), as in `sensitivity.report`.
        floor_range: (low, high). By default, from a tenth of the floor to ten times it.

    The keywords are those of `bayes_factor`.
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
            points = _COSTLY_POINTS if _is_costly(result) else _ROBUSTNESS_POINTS
            sets = result.constraint.with_values(**{vary: np.geomspace(bounds[0], bounds[1], points)})
            sweep, ax = inference.bayes_factor(result.problem, result.data, sets, **keywords), _one(ax)
            _against(ax, vary, sweep, result, f"{'chosen' if result.chosen_box else 'default'} {vary}")
            return ax
    ax = _one(ax)
    _band(ax, np.arange(2), np.full(2, result.log_bf10), np.full(2, result.se), np.full(2, result.reliable))
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    ax.set(xticks=[], xlabel="no box is used, so the evidence does not depend on one")
    _evidence_scale(ax)
    _title(ax, *_hypotheses(result.wording))
    _legend(ax)
    return ax


def sensitivity(report: Report, axes: "Sequence[Axes] | None" = None) -> "tuple[Axes, Axes]":
    """The Bayes factor against b with its error band and the default or chosen b, and its derivative beneath."""
    _check(report, Report, "ipjax.sensitivity.report")
    (top, bottom), sweep, own = _two(axes), report.sweep, report.at_default
    _against(top, "b", sweep, own, "b", report.threshold)
    _band(bottom, sweep.constraint.b, sweep.dlog_bf10_dlog_b, sweep.derivative_se, sweep.reliable)
    _mark(bottom, own.constraint.b, own.dlog_bf10_dlog_b, own.reliable, "b")
    bottom.axhline(0, **_GUIDE)
    bottom.set_ylabel("d log BF10 / d log b")
    _log_scale(bottom, _b_label(own.constraint))
    top.set_xlabel("")
    return top, bottom


def design(analysis: DesignAnalysis, axes: "Sequence[Axes] | None" = None) -> "tuple[Axes, Axes]":
    """The distribution of the Bayes factor at each sample size, and the chances of decisive and misleading evidence."""
    _check(analysis, DesignAnalysis, "ipjax.design_analysis")
    (top, bottom), order = _two(axes), np.argsort(analysis.n)
    n, quantiles = analysis.n[order], analysis.quantiles()[order].T
    top.plot(n, quantiles[2], "o-", color="C0", label="median")
    top.vlines(n, quantiles[1], quantiles[3], color="C0", linewidth=7, alpha=0.4, label="middle 50% of studies")
    top.vlines(n, quantiles[0], quantiles[4], color="C0", linewidth=1, label="middle 90%")
    if (doubtful := ~analysis.reliable[order].all(-1)).any():
        top.plot(n[doubtful], quantiles[2, doubtful], "x", color="C3", markersize=10, label="some are unreliable")
    _evidence_scale(top, analysis.threshold)
    truth = _hypotheses(analysis.wording)[0 if analysis.null_is_true else 1]
    _title(top, f"If the effect is {analysis.effect.tolist()}, so that the truth is", truth)
    for name, color in ("decisive", "C2"), ("misleading", "C3"):
        chance, se = getattr(analysis, name)[order], getattr(analysis, f"{name}_se")[order]
        bottom.errorbar(n, chance, 2 * se, marker=".", color=color, label=name)
    bottom.set(ylim=(-0.03, 1.03), xlabel="sample size n", ylabel=f"chance of a factor of {analysis.threshold:g}")
    _legend(top)
    _legend(bottom)
    return top, bottom
