"""Whether the conclusion depends on the set's size, in a few lines."""

import dataclasses
import math
from typing import Any

import numpy as np

from ipjax.core.constraint import Constraint
from ipjax.core.problem import Problem
from ipjax.numerics.tracing import whole_number
from ipjax.options import as_threshold
from ipjax.sensitivity import curves
from ipjax.sensitivity.derivatives import Derivative, derivative
from ipjax.wording import format_from_log, table_of

MOST_POINTS = 10_000
_TOLERANCE = 0.01


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """Print it, or pass it to `ipjax.plots.sensitivity`.

    Attributes:
        sweep, at_default: the Bayes factors and derivatives over the range, and at the default or chosen b.
        depends_on_b, crossings, plateau: what the printout says.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> ipjax.sensitivity.report(problem, data, points=50).sweep.shape
    (50,)
    """

    sweep: Derivative
    at_default: Derivative  # at the default box, or the chosen one
    threshold: float

    def _conclusion(self, log_bf10: float) -> str:
        if abs(log_bf10) < math.log(self.threshold):
            return "inconclusive"
        return f"evidence for {'H1' if log_bf10 > 0 else 'H0'}"

    @property
    def crossings(self) -> list[curves.Crossing]:
        return curves.crossings_of(self.sweep, sorted({1 / self.threshold, self.threshold}))

    @property
    def plateau(self) -> curves.Plateau:
        return curves.plateau_of(self.sweep, _TOLERANCE)

    @property
    def depends_on_b(self) -> bool:
        """Whether BF10 passes the threshold or its reciprocal somewhere in the range."""
        return bool(self.crossings)

    def __repr__(self) -> str:
        sweep, default, plateau = self.sweep, self.at_default, self.plateau
        b, values = sweep.constraint.b, sweep.log_bf10
        rule = f"taking a Bayes factor of {self.threshold:g} as evidence"
        verdict = f"does not depend on b over this range: {self._conclusion(values[0])}, {rule}"
        if self.depends_on_b:
            places = (f"{format_from_log(math.log(c.bf10))} at b = {c.b:.4g} ± {c.se:.2g}" for c in self.crossings)
            verdict = f"DEPENDS on b, {rule}: BF10 crosses {', '.join(places)}"
        elif (np.abs(np.abs(values) - math.log(self.threshold)) < 3 * sweep.se).any():
            verdict = f"may depend on b, {rule}: BF10 comes within its error of the threshold"
        if not np.isfinite(values).all():
            verdict = "undefined: some of the Bayes factors could not be computed"
        low, high = (f"{format_from_log(values[i])} at b = {b[i]:.4g}" for i in (values.argmin(), values.argmax()))
        slope = f"d log BF10 / d log b = {default.dlog_bf10_dlog_b:.3f} ± {default.derivative_se:.3f}"
        level = (
            f"beyond b = {plateau.b:.3g}, to {_TOLERANCE:g} in log BF10" if plateau.reached else "not within this range"
        )
        lines = [
            *sweep.hypotheses()[:2],
            ("Conclusion", verdict),
            ("Shape", default.constraint.name),
            (f"At b = {default.constraint.b:.4g}", f"BF10 = {format_from_log(default.log_bf10)}; {slope}"),
            (
                f"For b from {b[0]:.4g} to {b[-1]:.4g}",
                f"BF10 from {low} to {high}; standard error of log BF10 at most {sweep.se.max():.2g}",
            ),
            ("Levels off", level),
        ]
        if not (sweep.reliable.all() and default.reliable):
            also = "" if default.reliable else f", and the one at b = {default.constraint.b:.4g}"
            lines.append(("UNRELIABLE", f"{(~sweep.reliable).sum()} of {len(b)} points{also}"))
        return table_of(lines)


def report(
    problem: Problem,
    data: Any,
    b_range: Any = None,
    *,
    threshold: float = 3.0,
    points: int = curves.CURVE_POINTS,
    constraint: Constraint | None = None,
    **keywords: Any,
) -> Report:
    """Sweep b with derivatives, and say whether the conclusion changes.

    Args:
        problem, data, keywords: as in `bayes_factor`, with one data set.
        b_range: (low, high). By default, from about where the set just holds the data to 20 times its b.
        threshold: the Bayes factor that counts as evidence.
        points: how many values of b.
        constraint: supplies what is not varied: the shape, the centre and any floor.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> ipjax.sensitivity.report(problem, data).depends_on_b
    False
    """
    threshold = as_threshold(threshold)
    box, bounds = curves.box_and_range(problem, data, b_range, constraint)
    b = np.append(np.geomspace(bounds[0], bounds[1], whole_number(points, "points", 2, MOST_POINTS)), box.b)
    both = derivative(problem, data, curves.boxes_like(box, b), **keywords)
    return Report(both[:-1], both[-1], threshold)
