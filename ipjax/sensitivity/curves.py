"""Features of the Bayes factor as a function of the set: its extremes, its crossings, and where it levels off.

Each takes one data set, a range of half-widths, and the keywords of `bayes_factor`. A `constraint` supplies what is
not varied: the shape, the centre, and a `SpreadBox`'s floor.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import inference
from ipjax.core.constraint import Constraint
from ipjax.core.problem import Problem
from ipjax.numerics import splines
from ipjax.numerics.tracing import Array, as_finite, precisely
from ipjax.options import key_data
from ipjax.results import Result
from ipjax.sensitivity.derivatives import require_box, require_floor

CURVE_POINTS = 200
_GRID = 48, 13  # half-widths, and centres
_STARTS = 12, 3


class Extremes(NamedTuple):
    """Fresh estimates at the boxes where the Bayes factor was found smallest and largest.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> smallest, largest = ipjax.sensitivity.extremes(problem, data)
    >>> bool(smallest.bf10 < largest.bf10)
    True
    """

    smallest: Result
    largest: Result


class Crossing(NamedTuple):
    """A b at which BF10 passes `bf10`; `rising` says in which direction.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> ipjax.sensitivity.crossings(problem, data, threshold=1.25, b_range=(120, 600))[0].rising
    True
    """

    b: float
    se: float  # of b; large where the curve is flat, and then the crossing may be noise
    bf10: float
    rising: bool


class Plateau(NamedTuple):
    """From `b` to the end of the range, log BF10 stays within the tolerance of its last value.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> ipjax.sensitivity.plateau(problem, data).reached
    True
    """

    b: float
    se: float  # of b
    reached: bool  # False if that is so only over less than a doubling of b, so that the curve may still be moving
    limit: Result  # at the end of the range


def _pair(bounds: Any, name: str, positive: bool) -> np.ndarray:
    bounds = as_finite(bounds, name, positive=positive)
    if np.shape(bounds) != (2,) or not bounds[0] < bounds[1]:
        raise ValueError(f"{name} must be two increasing numbers, (low, high)")
    return bounds


def box_and_range(
    problem: Problem, data: Any, b_range: Any, constraint: Constraint | None
) -> tuple[Constraint, np.ndarray]:
    """The chosen or default box, and the range of b: by default from where it just holds the data to 20 times it."""
    require_box(problem, constraint)
    observed = problem.observe(data)
    box = problem.complete(constraint, observed)
    if box.shape or problem.shape or any(np.ndim(part) for part in observed.spread):
        raise ValueError("this needs one data set and one constraint set; for a batch, use derivative or bayes_factor")
    if b_range is not None:
        return box, _pair(b_range, "b_range", positive=True)
    reach = box.reach(observed.spread)
    floor = 0 if box.least_spread is None else 2 * box.least_spread
    return box, np.array([min(box.b, max(reach, 0.4 * box.b, floor)), box.widest_sweep * box.b])


def floor_range_of(constraint: Constraint, floor_range: Any) -> np.ndarray:
    """By default, from a tenth of the floor to ten times it, but no further than half of b."""
    require_floor(constraint)
    if floor_range is not None:
        return _pair(floor_range, "floor_range", positive=True)
    floor = constraint.columns()["floor"]
    return np.array([floor / 10, max(floor, min(10 * floor, constraint.b / 2))])


def boxes_like(box: Constraint, b: Array, center: Array = None) -> Constraint:
    return box.with_values(b=b, center=box.center if center is None else center)


def _sweep(problem: Problem, data: Any, b_range: Any, constraint: Constraint | None, keywords: dict) -> Result:
    box, bounds = box_and_range(problem, data, b_range, constraint)
    return inference.bayes_factor(
        problem, data, boxes_like(box, np.geomspace(bounds[0], bounds[1], CURVE_POINTS)), **keywords
    )


def _meeting(sweep: Result, index: int, level: float, se: float) -> tuple[float, float]:
    """The b between two neighbours at which the curve is at `level`, and its standard error."""
    log_b, values = np.log(sweep.constraint.b[index : index + 2]), sweep.log_bf10[index : index + 2]
    run = (log_b[1] - log_b[0]) / (values[1] - values[0])
    b = math.exp(log_b[0] + (level - values[0]) * run)
    return b, float(b * abs(run) * se)


def crossings_of(sweep: Result, threshold: Any) -> list[Crossing]:
    found = []
    for bf10 in np.ravel(as_finite(threshold, "threshold", positive=True)):
        above = sweep.log_bf10 > math.log(bf10)
        for index in np.flatnonzero((above[1:] != above[:-1]) & np.isfinite(np.diff(sweep.log_bf10))).tolist():
            found.append(
                Crossing(*_meeting(sweep, index, math.log(bf10), sweep.se[index]), float(bf10), bool(above[index + 1]))
            )
    return sorted(found)


def crossings(
    problem: Problem,
    data: Any,
    threshold: Any = 3.0,
    b_range: Any = None,
    *,
    constraint: Constraint | None = None,
    **keywords: Any,
) -> list[Crossing]:
    """Every b in the range at which BF10 crosses a threshold, or any of several.

    Args:
        problem, data, keywords: as in `bayes_factor`, with one data set.
        b_range: (low, high). By default, from about where the set just holds the data to 20 times its b.
        threshold: a Bayes factor, or a list of them.
        constraint: supplies what is not varied: the shape, the centre and any floor.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> ipjax.sensitivity.crossings(problem, data, threshold=[1 / 3, 3])
    []
    """
    as_finite(threshold, "threshold", positive=True)
    return crossings_of(_sweep(problem, data, b_range, constraint, keywords), threshold)


def plateau_of(sweep: Result, tolerance: float) -> Plateau:
    b, gaps = sweep.constraint.b, sweep.log_bf10 - sweep.log_bf10[-1]
    beyond, start, se = np.flatnonzero(~(np.abs(gaps[:-1]) <= tolerance)), float(b[0]), 0.0
    if len(beyond):
        index = beyond[-1]
        level = sweep.log_bf10[-1] + math.copysign(tolerance, gaps[index])
        start, se = _meeting(sweep, index, level, sweep.difference(index, -1).se)
    return Plateau(start, se, bool(2 * start <= b[-1]), sweep[-1])


def plateau(
    problem: Problem,
    data: Any,
    tolerance: float = 0.01,
    b_range: Any = None,
    *,
    constraint: Constraint | None = None,
    **keywords: Any,
) -> Plateau:
    """The b beyond which log BF10 stops changing, to within `tolerance`.

    Args:
        problem, data, keywords: as in `bayes_factor`, with one data set.
        b_range: (low, high). By default, from about where the set just holds the data to 20 times its b.
        tolerance: in natural log BF10.
        constraint: supplies what is not varied: the shape, the centre and any floor.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> print(f"{ipjax.sensitivity.plateau(problem, data).limit.bf10:.1f}")
    1.3
    """
    tolerance = float(as_finite(tolerance, "tolerance", positive=True))
    if tolerance < 0.01 and not keywords.keys() & {"target_se", "chains"}:
        keywords["target_se"] = tolerance / 5
    return plateau_of(_sweep(problem, data, b_range, constraint, keywords), tolerance)


@jax.jit
def _climb(surface: Array, starts: Array) -> Array:
    """The highest point of the spline through a grid, in grid units, by projected gradient ascent from each start."""
    import optax

    rows, columns = surface.shape
    coefficients = splines.interpolation_matrix(rows) @ surface @ splines.interpolation_matrix(columns).T
    solver = optax.adam(optax.cosine_decay_schedule(0.5, 200), eps=1e-12)

    def height(at: Array) -> Array:
        return splines.combine(lambda i: splines.combine(lambda j: coefficients[i, j], at[1], columns), at[0], rows)

    def climb(carry: tuple, _: None) -> tuple[tuple, None]:
        at, state = carry
        update, state = solver.update(-jax.vmap(jax.grad(height))(at), state)
        return (optax.projections.projection_box(at + update, 0, jnp.array([rows - 1, columns - 1])), state), None

    ends = jax.lax.scan(climb, (starts, solver.init(starts)), length=200)[0][0]
    return ends[jnp.argmax(jax.vmap(height)(ends))]


def extremes(
    problem: Problem,
    data: Any,
    b_range: Any = None,
    center_range: Any = None,
    *,
    constraint: Constraint | None = None,
    **keywords: Any,
) -> Extremes:
    """The smallest and largest Bayes factor over a range of half-widths and, optionally, of centres.

    The curve is not monotone, so optax climbs a spline through one sweep from many starts. The search favours
    boxes where the noise helps it, so the two that it finds are estimated afresh with a new key.

    Args:
        problem, data, keywords: as in `bayes_factor`, with one data set.
        b_range: (low, high). By default, from about where the set just holds the data to 20 times its b.
        center_range: (low, high). By default the centre stays fixed.
        constraint: supplies what is not varied: the shape, the centre and any floor.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> print(f"{ipjax.sensitivity.extremes(problem, data).largest.bf10:.1f}")
    1.3
    """
    box, bounds = box_and_range(problem, data, b_range, constraint)
    centers = np.full(2, box.center) if center_range is None else _pair(center_range, "center_range", positive=False)

    def box_at(row: Array, column: Array) -> Constraint:
        b = np.clip(bounds[0] * (bounds[1] / bounds[0]) ** (row / (_GRID[0] - 1)), *bounds)
        return boxes_like(box, b, centers[0] + np.ptp(centers) * column / (_GRID[1] - 1))

    columns = np.arange(1 if center_range is None else _GRID[1])
    sweep = inference.bayes_factor(problem, data, box_at(np.arange(_GRID[0])[:, None], columns), **keywords)
    if not np.isfinite(sweep.log_bf10).all():
        raise ValueError("the Bayes factor could not be computed over the whole range; try a narrower one")
    surface = np.broadcast_to(sweep.log_bf10 - sweep.log_bf10.mean(), _GRID)
    spread = np.meshgrid(*(np.linspace(0, size - 1, count) for size, count in zip(_GRID, _STARTS, strict=True)))
    fresh = {**keywords, "key": key_data(keywords.get("key")) ^ np.uint32(0x9E3779B9), "checkpoint": None}
    found = []
    for signed in -surface, surface:
        starts = np.vstack([np.stack(spread, -1).reshape(-1, 2), np.unravel_index(signed.argmax(), _GRID)])
        found.append(inference.bayes_factor(problem, data, box_at(*precisely(_climb, signed, starts)), **fresh))
    return Extremes(*found)
