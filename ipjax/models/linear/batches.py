"""Large batches of a smooth function of two numbers, by Chebyshev interpolation with a measured error."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

_DEGREE = 12
_NODES = chebyshev.chebpts2(_DEGREE + 1)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE))
_SAME = 1e-14  # a range no wider than this is rounding, as that of 5 s₀ / s₀ is
_ROWS_AT_ONCE = 2**16

Values = tuple[np.ndarray, np.ndarray]  # each (outputs, points): the values, and their errors


def interpolated(function: Callable[[np.ndarray], Values], points: np.ndarray) -> Values:
    """At points of shape (2, count). Their range is halved until a series errs no more than the function does."""
    low, width = points.min(1, keepdims=True), np.ptp(points, axis=1, keepdims=True)
    sizes = np.where(width[:, 0] > _SAME, _DEGREE + 1, 1)
    if points.shape[1] <= 3 * sizes.prod():
        return function(points)
    grid = np.array(np.meshgrid(_NODES[: sizes[0]], _NODES[: sizes[1]], indexing="ij")).reshape(2, -1)
    values, errors = function(low + width * (grid + 1) / 2)
    first, second = (_TO_SERIES if size > 1 else np.ones((1, 1)) for size in sizes)
    series, allowed = first @ values.reshape(-1, *sizes) @ second.T, errors.max(1)

    # The terms fall geometrically, so the last two in each direction bound the rest.
    last_terms = series[:, _DEGREE - 1 :], series[:, :, _DEGREE - 1 :]
    tails = np.array([abs(terms).sum((1, 2)) for terms in last_terms])
    # Every row takes the largest error of the nodes, so those must be alike too.
    if not (np.all(tails <= allowed) and np.all(allowed < 10 * errors.min(1))):
        axis = np.argmax((tails / allowed).max(1) + (sizes > 1))
        lower = points[axis] < low[axis] + width[axis] / 2
        found = np.empty((2, len(values), points.shape[1]))
        for half in lower, ~lower:
            found[..., half] = interpolated(function, points[:, half])
        return found[0], found[1]

    parts = []
    for part in np.array_split(points, points.shape[1] // _ROWS_AT_ONCE + 1, axis=1):
        scaled = 2 * (part - low) / np.maximum(width, _SAME) - 1
        across, along = map(chebyshev.chebvander, scaled, sizes - 1)
        parts.append(((across @ series) * along).sum(-1))
    return np.hstack(parts), np.repeat((allowed + tails.sum(0))[:, None], points.shape[1], 1)
