"""Plots of a selection."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ipjax.numerics.tracing import whole_number
from ipjax.selection.result import Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SHOWN = 30  # terms or models; more would not be legible
_LONGEST_LABEL = 40


def _prepared(found: Selection, ax: "Axes | None", title: str) -> "tuple[Axes, Any]":
    """Axes with a row for each term, and those terms' inclusion. Of many terms, the most probable are shown."""
    if not isinstance(found, Selection):
        raise TypeError(f"this plot takes the result of ipjax.select, not a {type(found).__name__}")
    shown = found.inclusion.sort_values("probability", ascending=False, kind="stable").head(MOST_SHOWN)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, height_for(found)), layout="constrained")[1]
    labels = [term if len(term) <= _LONGEST_LABEL else term[: _LONGEST_LABEL - 1] + "…" for term in shown.index]
    ax.set_yticks(range(len(shown)), labels, parse_math=False, usetex=False)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    if len(shown) < len(found.terms):
        ax.set_ylabel(f"the {len(shown)} most probable of {len(found.terms)} terms")
    ax.set_title(title + " (unreliable)" * (not found.reliable), loc="left", fontsize="medium")
    return ax, shown


def height_for(found: Selection) -> float:
    """In inches, so that the terms' labels do not touch."""
    return max(2.0 + 0.22 * min(len(found.terms), MOST_SHOWN), 3.2)


def _legend_below(ax: "Axes", **keywords: Any) -> None:
    from matplotlib.transforms import ScaledTranslation

    below = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
    ax.legend(
        **keywords,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=3,
        frameon=False,
        fontsize=8,
    )


def inclusion(found: Selection, ax: "Axes | None" = None) -> "Axes":
    """Each term's posterior probability of inclusion, beside its prior probability.

    Terms beyond the dotted line at 1/2 form the median-probability model.

    Args:
        found: from `ipjax.select`.
        ax: the matplotlib axes to draw on.

    >>> ax = ipjax.plots.inclusion(ipjax.select("y ~ .", pd.read_csv("data/cement.csv")))
    """
    ax, shown = _prepared(found, ax, "Inclusion probabilities")
    rows = np.arange(len(shown))
    ax.barh(rows, shown.probability, 0.7, xerr=2 * shown.probability_se, label="posterior ± 2 standard errors")
    ax.plot(shown.prior, rows, "D", color="C1", markersize=4, label="prior")
    ax.axvline(0.5, color="0.4", linewidth=0.8, linestyle=":")
    ax.set(xlim=(0, 1), xlabel="probability that the term is in the model")
    _legend_below(ax)
    return ax


def best_models(found: Selection, ax: "Axes | None" = None, *, count: int = 12) -> "Axes":
    """The terms of the `count` most probable models, with each model's posterior probability.

    Args:
        found: from `ipjax.select`.
        ax: the matplotlib axes to draw on.
        count: at most 30.

    >>> ax = ipjax.plots.best_models(ipjax.select("y ~ .", pd.read_csv("data/cement.csv")), count=5)
    """
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    count = whole_number(count, "count", 1, MOST_SHOWN)
    ax, shown = _prepared(found, ax, "The best models")
    best, colors = found.top(count), ("0.93", "C0")
    held = np.array([[term in terms for terms in best.terms] for term in shown.index], float)
    ranks = np.arange(1, len(best) + 1)
    ax.pcolormesh(
        np.append(0, ranks) + 0.5,
        np.arange(len(shown) + 1) - 0.5,
        held,
        cmap=ListedColormap(colors),
        vmin=0,
        vmax=1,
        edgecolors="white",
    )
    ax.set_xticks(ranks)
    ax.set_xlabel("rank of the model")
    if best.probability.notna().all():
        top = ax.secondary_xaxis("top")
        top.set_ticks(ranks, [f"{chance:.2g}" for chance in best.probability], rotation=90, fontsize="small")
        top.set_xlabel("posterior probability")
    _legend_below(ax, handles=[Patch(color=colors[1], label="in the model"), Patch(color=colors[0], label="left out")])
    return ax
