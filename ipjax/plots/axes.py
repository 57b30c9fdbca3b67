"""What the plots share: panels, titles, legends and the scale of evidence."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ipjax.wording import Wording, format_from_log, strength

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_THRESHOLDS = 3, 10, 30, 100  # of the grades of evidence
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # for text that may hold a user's labels
GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 1}


def one_panel(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def two_panels(axes: "Sequence[Axes] | None") -> "tuple[Axes, Axes]":
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(2, sharex=True, figsize=(6.4, 6.4), height_ratios=(3, 2), layout="constrained")[1]
    if np.shape(axes) != (2,):  # type: ignore[arg-type]
        raise ValueError("this plot has two panels, so axes must be a pair of matplotlib axes")
    return axes[0], axes[1]


def require(given: Any, kind: type, source: str) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"this plot takes the result of {source}, not a {type(given).__name__}")


def set_title(ax: "Axes", *lines: str) -> None:
    ax.set_title("\n".join(textwrap.fill(line, 60) for line in lines), loc="left", fontsize="medium", **AS_TYPED)


def add_legend(ax: "Axes", loc: Any = "best") -> None:
    count = len(ax.get_legend_handles_labels()[0])
    for text in ax.legend(
        loc=loc, fontsize="small" if count < 10 else "xx-small", ncols=1 + (count > 4) + count // 20
    ).get_texts():
        text.set(**AS_TYPED)


def hypotheses(wording: Wording) -> tuple[str, str]:
    return f"H0: {wording.null}", f"H1: {wording.alternative}"


def _round_factors(low: float, high: float) -> np.ndarray:
    """The logs of round Bayes factors between two logs."""
    from matplotlib.ticker import MaxNLocator

    first, last = low / math.log(10), high / math.log(10)
    if last - first > 4:
        return np.asarray(MaxNLocator(6, integer=True).tick_values(first, last)) * math.log(10)
    decades = np.arange(math.floor(max(first, -last, 0)), max(last, -first))[:, None] * math.log(10)
    logs = (decades + np.log([1, 3] if last - first > 1.5 else [1, 2, 3, 5])).ravel()
    return np.union1d(logs, -logs)


def _factor_label(log_bf10: float) -> str:
    """Evidence for H0 reads as 1/3 or 1/10, as its grades do."""
    if -9 < log_bf10 < 0:
        return f"1/{_factor_label(-log_bf10)}"
    mantissa, e, exponent = format_from_log(log_bf10).partition("e")
    return f"{float(mantissa):.2g}{e}{exponent}" if e else mantissa


def _name_grades(ax: "Axes", low: float, high: float) -> None:
    """In a strip of their own, to the right of the curve."""
    ax.set_xlim(ax.get_xlim())
    ax.set_xlim(right=(ax.transScale + ax.transLimits).inverted().transform((1.15, 0))[0])
    edges = np.append(np.log([1, *_THRESHOLDS]), np.inf)
    for sign, side in (1, "H1"), (-1, "H0"):
        for bottom, top in np.clip(np.sort(sign * np.c_[edges[:-1], edges[1:]]), low, high):
            if top - bottom > (high - low) / 14:
                middle, place = (bottom + top) / 2, ax.get_yaxis_transform()
                words = f"{strength(middle)}\nfor {side}"
                ax.text(0.99, middle, words, transform=place, ha="right", va="center", color="0.5", size="x-small")


def evidence_scale(ax: "Axes", threshold: float = 3.0) -> None:
    """Call it last. It shows at least a factor of `threshold` squared, so that noise cannot look like structure."""
    (low, high), least = ax.get_ylim(), 2.2 * math.log(threshold)
    if high - low < least:  # as near to even odds as the curve allows, if that brings in a threshold
        middle = (low + high) / 2
        wanted = 0 if abs(middle) < math.log(max(threshold, *_THRESHOLDS)) + least else middle
        low = float(np.clip(wanted - least / 2, high + least / 20 - least, low - least / 20))
        high = low + least
    ax.axhline(0, **GUIDE)
    if high - low < 40:  # beyond that they would overlap
        for factor in {threshold, *_THRESHOLDS}:
            for level in {math.log(factor), -math.log(factor)}:
                ax.axhline(level, linestyle=":", **GUIDE)
    if high - low < 15:
        _name_grades(ax, low, high)
    ax.set(ylim=(low, high), ylabel="log BF10 (natural log)")
    ax.ticklabel_format(axis="y", useOffset=False)
    ticks, right = _round_factors(*sorted((low, high))), ax.secondary_yaxis("right")
    right.set_ticks(ticks, [_factor_label(tick) for tick in ticks])
    right.set_ylabel("BF10")
