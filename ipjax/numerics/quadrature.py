"""Double-exponential quadrature rules, which cope with kinks and peaks at the ends of an interval.

They are not cached: JAX remembers the precision in which it first traced an array, and both precisions use them.
"""

from typing import NamedTuple

import numpy as np


class Rule(NamedTuple):
    nodes: np.ndarray
    weights: np.ndarray


def tanh_sinh(count: int, reach: float = 2.9) -> Rule:
    """On (0, 1). With an odd count, every other node is the same rule at half the resolution."""
    t, step = np.linspace(-reach, reach, count, retstep=True)
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    return Rule(nodes, step * np.pi * np.cosh(t) * nodes * nodes[::-1])


def exp_sinh(count: int) -> Rule:
    """On (0, ∞), for an integrand whose width is within a few orders of magnitude of 1."""
    t, step = np.linspace(-3.3, 3.3, count, retstep=True)
    nodes = np.exp(np.pi / 2 * np.sinh(t))
    return Rule(nodes, step * np.pi / 2 * np.cosh(t) * nodes)
