"""An effect's prior and posterior."""

from typing import TYPE_CHECKING

import numpy as np

from ipjax.everyday.densities import Densities, averaged_densities, densities
from ipjax.everyday.means import IntervalComparison
from ipjax.everyday.result import Comparison
from ipjax.plots.axes import AS_TYPED, GUIDE, add_legend, hypotheses, one_panel, require, set_title
from ipjax.wording import format_from_log

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _mark_null(ax: "Axes", found: Densities) -> None:
    """With a dot on each curve, where their ratio is the Bayes factor and large enough to see."""
    if (value := found.null_value) is None:
        return
    beyond = "" if found.window[0] <= value <= found.window[1] else " (off the scale)"
    caution = "" if beyond or found.ratio_is_factor or not found.prior else " (the heights there do not give BF10)"
    ax.axvline(value, label=f"null value {value:.15g}{beyond}{caution}", **GUIDE)
    (posterior,) = found.posteriors.values()
    if found.prior and found.ratio_is_factor and not beyond and posterior.at(value) > 0.003 * posterior.density.max():
        heights = [found.prior.at(value), posterior.at(value)]
        ax.plot([value] * 2, heights, "o", color="0.3", zorder=3, label="heights there: prior / posterior ≈ BF10")


def prior_posterior(result: Comparison, ax: "Axes | None" = None, *, parameter: str | None = None) -> "Axes":
    """The effect's integral prior and posterior under the alternative, with the 95% credible interval shaded.

    The prior is taken at the data's scale. Where the null fixes the effect at a point, it is weighted so that its
    height there, over the posterior's, is BF10. A test of an interval shows both hypotheses, at even prior odds.

    Args:
        result: of one test. ANOVA shows each group's mean, two families the alternative's location, and a linear
            model the first coefficient that the null lacks.
        ax: the matplotlib axes to draw on.
        parameter: another of the alternative's parameters, such as "sigma" or "scale".

    >>> ipjax.plots.prior_posterior(ipjax.ttest([0.9, 1.7, -0.4, 2.2, 1.1, 0.3])).get_xlabel()
    'mean'
    """
    require(result, Comparison, "a test such as ipjax.ttest")
    both = result if isinstance(result, IntervalComparison) and parameter is None else None
    result.require_single("this plot")
    found, ax = densities(result, parameter) if both is None else averaged_densities(both), one_panel(ax)
    several = len(found.posteriors) > 1
    for name, (x, density) in found.posteriors.items():
        (line,) = ax.plot(
            x, density, label=name if several else "posterior" + ", with its 95% interval" * (both is None)
        )
        if interval := found.intervals.get(name):
            inside = np.linspace(interval.low, interval.high, 100)
            ax.fill_between(inside, np.interp(inside, x, density), color=line.get_color(), alpha=0.2, linewidth=0)
    if found.prior is None:
        ax.plot([], [], " ", label=found.about_prior)
    else:
        ax.plot(*found.prior, "k--", linewidth=1.2, label=found.about_prior.replace(", ", ",\n", several))
    _mark_null(ax, found)
    if both is not None:
        ax.axvspan(*both.interval, color="0.92", zorder=0, label=f"H0, with {both.prob_null():.1%} of the posterior")
    ax.set(xlim=found.window, ylim=(0, 1.4 * ax.get_ylim()[1]), ylabel="density" + " under H1" * (both is None))
    ax.set_xlabel("group mean (95% intervals shaded)" if several else next(iter(found.posteriors)), **AS_TYPED)
    evidence = f"BF10 = {format_from_log(result.log_bf10)}" + ("" if result.reliable else " (unreliable)")
    set_title(ax, *hypotheses(result.wording)[found.ratio_is_factor :], evidence)
    add_legend(ax)
    return ax
