"""Quadrature on the whole line for functions with one peak, whose place and width need not be known. In NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_DEPTH = 25.0  # the nodes reach until the function's log has fallen by this much
_MOST_ROUNDS = 100


class Masses(NamedTuple):
    """Each of shape (functions, nodes)."""

    nodes: np.ndarray
    widths: np.ndarray
    log_mass: np.ndarray  # of the function times the width

    @property
    def log_total(self) -> np.ndarray:
        return np.logaddexp.reduce(self.log_mass, axis=-1)

    def draw(self, generator: np.random.Generator, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of these functions, a node in proportion to its mass, and a point in its cell."""
        shares = np.exp(self.log_mass - self.log_total[:, None]).cumsum(-1)
        picks = (shares[rows, :-1] < generator.random((*rows.shape, 1))).sum(-1)
        return picks, self.nodes[rows, picks] + self.widths[rows, picks] * generator.uniform(-0.5, 0.5, rows.shape)


def about_peak(
    log_function: Callable[[np.ndarray], np.ndarray], guess: np.ndarray, width: np.ndarray, step: float
) -> Masses:
    """The trapezoidal rule in t, where x = peak + width · sinh(t). NaN for a function that does not fall on both sides.

    Args:
        log_function: from points of shape (functions, nodes) to each function's log at its own points.
        guess, width: of each peak, to start the search. The function must be above zero near the guess.
        step: in t. The error falls exponentially in 1 / step.
    """
    peak, width, rows = guess[:, None], width[:, None], np.arange(len(guess))[:, None]
    for _ in range(_MOST_ROUNDS):
        points = peak + width * np.arange(-2, 3)
        heights = log_function(points)
        best = heights.argmax(-1, keepdims=True)
        peak, top, at_edge = points[rows, best], heights[rows, best], (best == 0) | (best == 4)
        rounding = 1e-10 * abs(top)
        too_wide = top - np.minimum(heights[rows, best - 1], heights[rows, (best + 1) % 5]) > 2 + rounding
        if not (at_edge | too_wide).any():
            break
        width = width * np.where(at_edge, 2, np.where(too_wide, 1 / 3, 1))

    blocks, count = [], round(1 / step)
    for side in -1, 1:
        for block in range(_MOST_ROUNDS):
            t = side * step * (block * count + np.arange(count) + 0.5)
            nodes, widths = peak + width * np.sinh(t), width * step * np.cosh(t)
            heights = log_function(nodes)
            blocks.append((nodes, widths, heights + np.log(widths)))
            if not (open_ended := heights[:, -1:] > top - _DEPTH - rounding).any():
                break
        blocks[-1] = nodes, widths, np.where(open_ended, np.nan, blocks[-1][2])
    return Masses(*map(np.hstack, zip(*blocks, strict=True)))
